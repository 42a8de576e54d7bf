import pytest
from hypothesis import given
from hypothesis import strategies as st

from podsteward.core import traffic
from podsteward.core.node import Node
from podsteward.core.review import Request
from podsteward.core.verdict import Allow, Deny
from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.features.drain.rules.admission.removal import (
    Circumstances,
    Drain,
    Drained,
    admit_removal,
)
from podsteward.features.drain.rules.budget.cap import OwnerCap, owner_wants
from podsteward.features.drain.rules.plan.drain import Facts, plan_drain
from podsteward.features.drain.rules.plan.steps import Annotate, Delete, SetGate
from podsteward.features.drain.rules.pod.records import Mark
from podsteward.features.drain.settings import DrainSettings
from podsteward.workloads.availability import eviction_cap
from podsteward.workloads.budgets import DisruptionBudget, Reserve, claim_slot
from podsteward.workloads.kinds import KINDS
from tests.support.objects import NOW, at, condition, owner, pod, view

SETTINGS = DrainSettings()
SELECTED = {"metadata": {"labels": {"runs": "it"}}}
FINALIZER = [f"{keys.FINALIZER_PREFIX}/lb"]
CONTAINERS_READY = [condition("ContainersReady", "True")]


def gated(
    name="p",
    *,
    closed=None,
    opened=-100,
    unready=None,
    marked=None,
    verb="delete",
    by_owner=False,
    conditions=(),
    **metadata,
):
    """`closed`, `opened`, `unready` and `marked` are when that happened, in seconds from now."""
    labels, annotations = {keys.OPT_IN: "true"}, {}
    if marked is not None:
        labels[keys.TO_DELETE] = "1"
        annotations[keys.MARK] = Mark(
            name, at(marked), at(marked + 90), verb, by_owner=by_owner
        ).encode()
    gate = (
        ("True", opened, traffic.SERVING) if closed is None else ("False", closed, traffic.DRAINING)
    )
    ready = ("True",) if unready is None else ("False", unready)
    return pod(
        name,
        labels=labels,
        annotations=annotations,
        spec={"nodeName": "n", "readinessGates": [{"conditionType": traffic.GATE}]},
        status={
            "phase": "Running",
            "conditions": [condition(traffic.GATE, *gate), condition("Ready", *ready), *conditions],
        },
        **metadata,
    )


def answer(subject, *, evicts=False):
    request = (
        {"operation": "CREATE", "subResource": "eviction", "object": {}}
        if evicts
        else {"operation": "DELETE"}
    )
    request = view(Request, request | {"uid": "u"})
    return admit_removal(subject, request, SETTINGS, Circumstances(), now=NOW)


BEGINS, WAITS, PASSES, OVER = "begins", "waits", "passes", "over"


def kind_of(decision):
    if isinstance(decision, Drain):
        return BEGINS if decision.takes_turn else WAITS
    return {Allow: PASSES, Drained: OVER}[type(decision)]


@pytest.mark.parametrize(
    ("subject", "kind"),
    [
        (gated(), BEGINS),
        (gated(unready=-1), PASSES),
        (gated(unready=-1, finalizers=FINALIZER), BEGINS),
        (
            gated(closed=-1, unready=-1),
            BEGINS,
        ),  # Just withdrawn for a restart: traffic still comes.
        (gated(closed=-60, unready=-60), PASSES),
        (gated(opened=-1, unready=-9, conditions=CONTAINERS_READY), BEGINS),  # On its way back.
        (gated(opened=-1, unready=-9), PASSES),
        (gated(opened=-60, unready=-90, conditions=CONTAINERS_READY), PASSES),
        (
            gated(
                conditions=[condition("DisruptionTarget", "True", reason="EvictionByEvictionAPI")]
            ),
            BEGINS,
        ),
        (gated(ownerReferences=owner("Job", api_version="batch.volcano.sh/v1alpha1")), BEGINS),
        (gated(marked=-20), WAITS),
        (gated(marked=-20, closed=-20), WAITS),
        (gated(marked=-8, closed=-8, unready=-5), WAITS),  # Times are cut to seconds.
        (gated(marked=-8, closed=-8, unready=-6), OVER),
        (gated(marked=-20, closed=-20, unready=100), OVER),  # The node's clock is ahead.
        (gated(marked=-20, closed=-2, unready=-600), WAITS),  # The node's clock is behind.
        (gated(marked=-89, closed=-80, unready=-80, finalizers=FINALIZER), WAITS),
        (gated(marked=-90, finalizers=FINALIZER), OVER),
    ],
)
def test_the_answer_to_a_delete(subject, kind):
    assert kind_of(answer(subject)) == kind


def test_a_firmer_request_takes_a_mark_over_and_keeps_its_times():
    for subject, evicts, verb in (
        (gated(marked=-5, by_owner=True), True, "evict"),
        (gated(marked=-5, verb="evict"), False, "delete"),
    ):
        assert answer(subject, evicts=evicts).mark == Mark(
            "p", at(-5), at(85), verb, tentative=evicts
        )
    assert kind_of(answer(gated(marked=-5), evicts=True)) == WAITS


@pytest.mark.parametrize(
    ("subject", "facts", "step", "wake"),
    [
        (gated(), {}, None, None),
        (gated(marked=0), {}, SetGate, 90),
        (gated(marked=-3, closed=-3, unready=-2), {}, None, 4),
        (gated(marked=-9, closed=-9, unready=-9), {}, Delete, None),
        (
            gated(marked=-9, closed=-9, unready=-9, verb="evict"),
            {"drained_since": at(-3)},
            None,
            12,
        ),
        (
            gated(marked=-85, closed=-9, unready=-9, verb="evict"),
            {},
            None,
            5,
        ),  # Inside the deadline.
        (
            gated(marked=-101, verb="evict"),
            {},
            Annotate,
            None,
        ),  # Its slot in the budget has lapsed.
        (gated(marked=-1, by_owner=True), {"wanted": False}, None, 1),
        (gated(marked=-2, by_owner=True), {"wanted": False}, Annotate, None),
        (gated(marked=-9, closed=-9, unready=-9, by_owner=True), {"wanted": False}, Annotate, None),
        (gated(closed=-9), {}, SetGate, None),
    ],
)
def test_the_next_step(subject, facts, step, wake):
    plan = plan_drain(subject, SETTINGS, Facts(**facts), now=NOW)
    assert (plan.step and type(plan.step), plan.wake_at) == (step, wake and at(wake))


def wanted(kind, workload, *pods, closing=(), nodes=None):
    def node_of(each):
        return view(Node, (nodes or {}).get(each.name, SELECTED))

    pods = [
        gated(name, by_owner=facts.pop("by_owner", True), ownerReferences=owner(kind), **facts)
        for name, facts in pods
    ]
    parent = view(Workload, workload)
    return [
        p.name
        for p in pods
        if keys.MARK in p.annotations
        and owner_wants(p, parent, pods, closing=closing, node_of=node_of, now=NOW)
    ]


def test_a_replicaset_gets_only_its_surplus_and_drains_that_cannot_be_undone_count_first():
    def pods(**c):
        return ("a", {"marked": -3}), ("b", {"marked": -2}), ("c", {"marked": -1, **c}), ("d", {})

    two = {"spec": {"replicas": 2}}
    assert wanted("ReplicaSet", two, *pods()) == ["a", "b"]
    assert wanted("ReplicaSet", two, *pods(closed=0)) == ["a", "c"]
    assert wanted("ReplicaSet", two, *pods(), closing={"c"}) == ["a", "c"]
    assert wanted("ReplicaSet", two, *pods(by_owner=False)) == ["a", "c"]
    assert wanted("ReplicaSet", {"spec": {"replicas": 4}}, *pods()) == []


@pytest.mark.parametrize(
    ("rolling", "other", "expected"),
    [
        ({"maxUnavailable": 1}, {}, ["a"]),
        ({"maxUnavailable": "50%"}, {}, ["a", "b"]),
        ({"maxUnavailable": 1}, {"unready": -1}, []),
        ({"maxUnavailable": 1}, {"closed": 0}, []),
        ({"maxUnavailable": 0, "maxSurge": 2}, {}, ["a", "b"]),
    ],
)
def test_a_daemonset_stays_within_max_unavailable(rolling, other, expected):
    daemons = {
        "spec": {"updateStrategy": {"rollingUpdate": rolling}},
        "status": {"desiredNumberScheduled": 3},
    }
    pods = ("a", {"marked": -2}), ("b", {"marked": -1}), ("c", dict(other))
    assert wanted("DaemonSet", daemons, *pods) == expected


@pytest.mark.parametrize(
    "astray", [{"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}} | SELECTED, {}]
)
def test_a_daemon_on_a_node_that_is_not_desired_is_neither_counted_nor_held(astray):
    daemons = {
        "spec": {"template": {"spec": {"nodeSelector": {"runs": "it"}}}},
        "status": {"desiredNumberScheduled": 2},
    }
    pods = ("a", {"marked": -3}), ("b", {"marked": -2}), ("c", {"marked": -1})
    assert wanted("DaemonSet", daemons, *pods, nodes={"c": astray}) == ["a", "c"]


def budget(selector=None, generation=0, **status):
    spec = {"selector": {"matchLabels": selector or {}}}
    return view(
        DisruptionBudget, {"metadata": {"generation": generation}, "spec": spec, "status": status}
    )


@pytest.mark.parametrize(
    ("subject", "budgets", "kind"),
    [
        (gated(), [budget({"other": "app"}), DisruptionBudget()], type(None)),
        (gated(), [budget(disruptionsAllowed=1)], Reserve),
        (gated(), [budget()], Deny),
        (gated(), [budget(generation=2, observedGeneration=1, disruptionsAllowed=1)], Deny),
        (gated(), [budget(disruptedPods={"p": "earlier"})], Reserve),
        (
            gated(),
            [budget(disruptedPods={"p": "earlier"}, currentHealthy=1, desiredHealthy=2)],
            Deny,
        ),
        (gated(), [budget(disruptionsAllowed=1)] * 2, Allow),
        (gated(unready=-1), [budget(currentHealthy=2, desiredHealthy=2)], type(None)),
        (gated(unready=-1), [budget(currentHealthy=1, desiredHealthy=2)], Deny),
    ],
)
def test_the_slot_in_a_disruption_budget(subject, budgets, kind):
    assert type(claim_slot(subject, budgets, now=NOW)) is kind


@pytest.mark.parametrize(("partition", "expected"), [(0, ["db-0", "db-2"]), (2, ["db-2"])])
def test_a_statefulset_wants_no_update_below_its_partition(partition, expected):
    spec = {"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": partition}}}
    pods = ("db-0", {"marked": -1}), ("db-1", {}), ("db-2", {"marked": -1})
    rolling = {"spec": spec, "status": {"updateRevision": "new"}}
    assert wanted("StatefulSet", rolling, *pods) == expected


STATES = [None, {}, {"marked": -2}, {"marked": -1}, {"marked": -1, "closed": 0}, {"unready": -1}]


@given(
    st.sampled_from(["ReplicaSet", "DaemonSet"]),
    st.lists(st.tuples(st.sampled_from("abcdefgh"), st.sampled_from(STATES)), min_size=20),
)
def test_a_cap_that_follows_changes_agrees_with_a_fresh_one_and_names_whom_they_affect(
    kind, changes
):
    def node_of(_):
        return view(Node, SELECTED)

    def answers():
        return {p.name: cap.allows(p, now=NOW) for p in pods.values() if keys.MARK in p.annotations}

    parent = view(Workload, {"spec": {"replicas": 3}, "status": {"desiredNumberScheduled": 3}})
    cap, pods = OwnerCap(KINDS["apps", kind], parent, node_of), {}
    for name, state in changes:
        before = answers()
        if old := pods.pop(name, None):
            cap.remove(old)
        if state is not None:
            pods[name] = gated(name, by_owner=True, ownerReferences=owner(kind), **state)
            cap.update(pods[name], closing=False, now=NOW)
        for other, allowed in answers().items():
            facts = {"closing": (), "node_of": node_of, "now": NOW}
            assert allowed == owner_wants(pods[other], parent, pods.values(), **facts)
            assert other == name or allowed == before[other] or other in cap.at_the_limit()


@pytest.mark.parametrize(
    ("kind", "spec", "cap"),
    [
        (
            "Deployment",
            {"replicas": 7, "strategy": {"rollingUpdate": {"maxUnavailable": "25%"}}},
            1,
        ),
        (
            "Deployment",
            {"replicas": 8, "strategy": {"rollingUpdate": {"maxUnavailable": "25%"}}},
            2,
        ),
        ("Deployment", {"replicas": 8, "strategy": {"rollingUpdate": {"maxUnavailable": 0}}}, 1),
        ("Deployment", {"replicas": 8, "strategy": {"type": "Recreate"}}, 1),
        (
            "StatefulSet",
            {"replicas": 8, "updateStrategy": {"rollingUpdate": {"maxUnavailable": 3}}},
            3,
        ),
        ("DaemonSet", {"updateStrategy": {"rollingUpdate": {"maxUnavailable": "25%"}}}, 2),
        ("CloneSet", None, 1),
    ],
)
def test_the_cap_on_evictions_is_what_a_rollout_may_take(kind, spec, cap):
    workload = spec and view(Workload, {"spec": spec, "status": {"desiredNumberScheduled": 5}})
    assert eviction_cap(KINDS.get(("apps", kind)), workload) == cap
