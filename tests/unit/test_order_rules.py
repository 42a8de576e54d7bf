"""The order of stopping, the ends of nodes, and strategies that we do not know."""

import pytest

from podsteward.core.node import Node
from podsteward.core.selector import parse_selector
from podsteward.core.workload import Workload
from podsteward.features.drain.rules.admission.turns import members_turn
from podsteward.features.drain.rules.budget import order
from podsteward.features.drain.rules.budget.cap import owner_wants
from podsteward.features.drain.rules.pod import mark as marks
from podsteward.features.drain.rules.pod.node_end import deletion_due, end_of
from tests.support.objects import NOW, at, condition, merged, owner, pod, view

READY = {"conditions": [condition("Ready", "True", -5)]}


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("role=primary", True),
        (" role == primary , tier ", True),
        ("role!=primary", False),
        ("role in (master, primary),!gone", True),
        ("role notin (primary)", False),
        ("cnpg.io/instanceRole=primary", False),
        ("tier=", True),
    ],
)
def test_a_selector_is_read_as_kubectl_reads_it(text, matches):
    assert parse_selector(text).matches({"role": "primary", "tier": ""}) is matches


@pytest.mark.parametrize("text", ["role: primary", "a=b,", ",", "a in b", "a=b=c", " ", "a" * 5000])
def test_what_is_no_selector(text):
    assert parse_selector(text) is None


def test_only_the_surplus_is_chosen_and_every_review_chooses_the_same():
    pods = [pod(f"p{n}", status=READY, creationTimestamp=at(n)) for n in range(5)]
    replica_set = view(Workload, {"spec": {"replicas": 3}})
    chosen = order.stand_ins(replica_set, pods, {"p4"})
    assert [each.name for each in chosen] == ["p3", "p2"]
    pods[0] = merged(pods[0], order.choosing(pods[0], pods[4], now=NOW))
    assert [each.name for each in order.stand_ins(replica_set, pods, {"p4"})] == ["p0", "p3"]
    assert order.choosing(pods[0], pods[4], now=NOW) is None
    assert (order.is_chosen(pods[0], now=at(1)), order.is_chosen(pods[0], now=at(9))) == (
        True,
        False,
    )
    assert marks.own_deletion_cost(pods[0]) is None
    assert merged(pods[0], marks.without_turn(pods[0])).annotations == {}


def members(strategy, **spec):
    spec |= {"replicas": 3, "updateStrategy": strategy}
    return view(Workload, {"spec": spec, "status": {"updateRevision": "new"}})


def member(number, revision="old", status=READY):
    labels = {"controller-revision-hash": revision}
    return pod(f"db-{number}", labels=labels, status=status, ownerReferences=owner("StatefulSet"))


def test_the_leader_waits_for_ever_for_a_follower_that_its_update_has_broken():
    updating = members({"rollingUpdate": {"partition": 0}}, minReadySeconds=10)

    def waits(*others, now=NOW):
        return order.awaits_a_member(member(2), updating, others, led=True, now=now)

    assert waits(member(0), member(1, "new", {}), now=at(9999))
    assert waits(member(0), member(1, "new")) and waits(member(0))
    assert not waits(member(0), member(1, "new"), now=at(5))
    assert not waits(member(0, status={}), member(1))


def test_a_parallel_sets_leader_notes_the_counts_until_its_turn_is_dropped():
    pods = [member(0, "new"), member(1, status={}), member(2)]
    assert order.sparing(pods[2], members({}), pods, now=NOW) is None
    parallel = merged(
        members({}, podManagementPolicy="Parallel"),
        {"metadata": {"generation": 7}, "status": {"currentRevision": "old"}},
    )
    spared = merged(pods[2], order.sparing(pods[2], parallel, pods, now=NOW))
    assert spared.labels["podsteward.io/spared"] == "7.3.1.2"
    assert merged(spared, marks.without_turn(spared)).labels == pods[2].labels


@pytest.mark.parametrize("strategy", ["Recreate", "OfALaterKubernetes"])
@pytest.mark.parametrize("number", [1, 5])
def test_a_strategy_that_we_do_not_know_is_not_blocked(strategy, number):
    unknown, leaving = members({"type": strategy}), member(number)
    assert members_turn(leaving, unknown, [], now=NOW) is None
    assert owner_wants(leaving, unknown, [leaving], closing=(), node_of=None, now=NOW)


@pytest.mark.parametrize(
    ("taint", "note", "due"),
    [
        ({"key": "aws-node-termination-handler/spot-itn"}, None, 85),
        (
            {"key": "ToBeDeletedByClusterAutoscaler", "value": str(int(at(-20).timestamp()))},
            None,
            65,
        ),
        ({"key": "ToBeDeletedByClusterAutoscaler", "value": "9" * 19}, None, 85),
        ({"key": "karpenter.sh/disrupted"}, "2030-01-01T01:00:00Z", 3565),
        ({"key": "karpenter.sh/disrupted"}, "0001-01-01T00:00:00Z", None),
        ({"key": "karpenter.sh/disrupted"}, "soon", None),
        ({"key": "node.kubernetes.io/unschedulable"}, None, None),
    ],
)
def test_by_when_a_pod_must_be_deleted(taint, note, due):
    claim = pod(annotations={"karpenter.sh/nodeclaim-termination-timestamp": note} if note else {})
    end = end_of(view(Node, {"spec": {"taints": [taint]}}), claim, noticed=lambda _: NOW)
    assert (end and deletion_due(pod(), end)) == (due and at(due))
