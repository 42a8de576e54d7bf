"""The fit under the scheduler's rules, and the steering that goes with it."""

import json
from collections import Counter, defaultdict
from datetime import timedelta

import msgspec
import pytest

from podsteward.core.node import Node
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.patches import group_patch
from podsteward.features.gang.rules.queue.cycle import Snapshot, admission_pass
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.affinity import Surroundings, excludes_others
from podsteward.scheduling.requests import effective_requests
from podsteward.scheduling.steering import MAX_AVOIDED, NODE_LABEL
from tests.support.objects import NOW, condition, merge, merged, pod, view
from tests.support.random_gangs import (
    GPU,
    HOST,
    REQUIRED,
    ZONE,
    Case,
    could_fit,
    endings,
    landings,
    random_case,
)


def node(name, has=None, *, spec=None, **labels):
    status = {
        "allocatable": {"pods": 99} | (has or {"gpu": 4}),
        "conditions": [condition("Ready", "True")],
    }
    metadata = {"name": name, "labels": {HOST: name} | labels}
    return view(Node, {"metadata": metadata, "spec": spec or {}, "status": status})


def group_of(size, name="g", **fields):
    stored = {"metadata": {"namespace": "ns", "name": name, "uid": name}}
    return view(PodGroup, merge(stored | {"spec": {"minMember": size}}, fields))


def one_pass(nodes, gangs, residents=(), *, after=0, **facts):
    """Return each gang's decision, and the gangs as they are once those are stored."""
    used, now = defaultdict(Counter), NOW + timedelta(seconds=after)
    residents = [*residents, *(p for _, pods in gangs for p in pods if p.spec.node_name)]
    for each in residents:
        used[each.spec.node_name] += effective_requests(each)
    surroundings = Surroundings(
        lambda namespace: [each for each in residents if each.namespace == namespace],
        lambda: [each for each in residents if excludes_others(each.spec)],
        lambda: [view(Object, {"metadata": {"name": n, "labels": {"n": n}}}) for n in ("ns", "b")],
    )
    snapshot = Snapshot([Gang(*g) for g in gangs], nodes, used, surroundings=surroundings, **facts)
    found = admission_pass(snapshot, GangSettings(), now=now).decisions
    decisions = [next(d for d in found if d.gang.group is group) for group, _ in gangs]
    return decisions, [
        (merged(group, group_patch(decision, GangSettings(), now=now) or {}), pods)
        for decision, (group, pods) in zip(decisions, gangs, strict=True)
    ]


def admit(nodes, members, residents=(), *, group=None, released=None, after=0, **facts):
    """Return why the gang waits, or else what each pod is given as its gate is lifted.

    All must be released at once, unless there is a list `released` to take the names of those that are.
    The pass that releases them comes `after` so many seconds.
    """
    gangs = [(group_of(len(members), **group or {}), members)]
    for seconds in (0, after):
        (decision,), gangs = one_pass(nodes, gangs, residents, after=seconds, **facts)
        if decision.wait:
            return decision.wait
    if released is None:
        assert len(decision.release) == len(members)
    else:
        released += [each.name for each in decision.release]
    patches = (
        (p.name, decision.steering[p.uid].patch(p.spec))
        for p in members
        if p.uid in decision.steering
    )
    return json.loads(msgspec.json.encode({name: patch for name, patch in patches if patch}))


def member(name, gpus=1, *, labels=None, ports=(), annotations=None, namespace="ns", **spec):
    container = {"resources": {"requests": {"gpu": gpus}}, "ports": ports}
    gates = [] if "nodeName" in spec else [{"name": keys.GATE}]
    spec = {"containers": [container], "schedulingGates": gates} | spec
    return pod(
        name,
        spec=spec,
        labels=labels or {"app": "a"},
        annotations=annotations or {},
        namespace=namespace,
    )


def members(*sizes, **options):
    return [member(f"p{n}", size, **options) for n, size in enumerate(sizes)]


def rule(kind, key=HOST, app="a", **fields):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}} | fields
    return {kind: {REQUIRED: [term]}}


def spread(key, **fields):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": "a"}}}
    return [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | fields]


def avoided(patch):
    terms = patch["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return {
        name
        for each in terms[0]["matchExpressions"]
        if each["key"] == HOST
        for name in each["values"]
    }


THREE = [node(name) for name in "abc"]


STARTS = {"whole", "steered", "steered needlessly", "in stages"}


def judge(case):
    def decoded(each, **spec):
        name = each["metadata"]["name"]
        return view(Pod, merge(each, {"metadata": {"namespace": "ns", "uid": name}, "spec": spec}))

    found = admit(
        [node(name, has, **labels) for name, (labels, has) in case.nodes.items()],
        [decoded(each, schedulingGates=[{"name": keys.GATE}]) for each in case.members],
        [decoded(each) for each in case.residents],
        group={
            "metadata": {"annotations": {keys.TOPOLOGY_REQUIRED: ZONE} if case.topology else {}}
        },
        released=(released := []),
    )
    if not isinstance(found, dict):
        if not could_fit(case):
            return "does not fit"
        return "never" if found.reason == "NeverFits" else "turned down"
    steered = [merge(p, {"spec": found.get(p["metadata"]["name"], {})}) for p in case.members]
    if later := [each for each in case.members if each["metadata"]["name"] not in released]:
        first = [each for each in steered if each["metadata"]["name"] in released]
        for landed in landings(case, first):
            if len(landed) < len(first):
                return "partial"
            placed = [merge(first[n], {"spec": {"nodeName": node}}) for n, node in landed.items()]
            zone = {ZONE: case.nodes[landed[0]][0][ZONE]} if case.topology else {}
            rest = [merge(each, {"spec": {"nodeSelector": zone}}) for each in later]
            if judge(Case(case.nodes, case.residents + placed, rest, topology=False)) not in STARTS:
                return "partial"
        return "in stages"
    if any(endings(case, steered)):
        return "partial"
    needless = found and not case.topology and not any(endings(case, case.members))
    return "steered needlessly" if needless else "steered" if found else "whole"


def test_an_admitted_gang_is_placed_whole_whatever_the_scheduler_chooses():
    seeds = (*range(300), 681, 1016, 1030, 1457, 1468, 1513, 1938, 2562, 5199, 6685, 8748)
    verdicts = Counter(judge(random_case(seed)) for seed in seeds)
    assert (verdicts["partial"], verdicts["never"]) == (0, 0)
    assert min(verdicts[each] for each in ("whole", "steered", "in stages", "does not fit")) > 15
    assert verdicts["turned down"] <= len(seeds) / 200


@pytest.mark.parametrize("workers", [2, 3, 4])
def test_a_full_node_does_not_spoil_the_spread_of_a_gang_that_is_released_in_stages(workers):
    def one(name, gpus, labels, **spec):
        resources = {"limits": {GPU: gpus}}
        spec = {"containers": [{"name": "c", "ports": [], "resources": resources}]} | spec
        return {"metadata": {"name": name, "labels": labels}, "spec": {"nodeSelector": {}} | spec}

    nodes = {name: ({HOST: name, ZONE: name[0]}, {GPU: 8}) for name in ("x1", "x2", "y1", "y2")}
    full = [one(f"old-{name}", 8, {}, nodeName=name) for name in ("x2", "y2")]
    members = [
        one(f"m{n}", gpus, {"app": "a"}, topologySpreadConstraints=spread(ZONE))
        for n, gpus in enumerate((1, *[2] * workers))
    ]
    assert judge(Case(nodes, full, members, topology=False)) == "in stages"


def in_stages(**first):
    """Each large pod must be beside a member, or be the first. Only 6 GPUs take both kinds."""
    together = rule("podAffinity")
    large = [
        member("large0", 4, affinity=together, **first),
        member("large1", 4, affinity=together),
    ]
    return [*large, member("small", 2)]


@pytest.mark.parametrize("after", [0, 120], ids=["at-once", "after-an-outage"])
def test_a_member_that_fits_only_as_the_first_is_placed_before_the_others_are_released(after):
    nodes = [node("a", {"gpu": 4}), node("b", {"gpu": 6})]
    found = admit(nodes, in_stages(), released=(released := []), after=after)
    assert released == ["large0"] and avoided(found["large0"]) == {"b"}
    first, *rest = in_stages(nodeName="a")
    assert isinstance(admit(nodes, rest, [first]), dict)


def test_a_gang_that_has_lost_the_room_for_its_next_stage_does_not_keep_its_turn():
    nodes = [node("a", zone="z"), node("b", {"gpu": 6}, zone="z"), node("c", {"gpu": 1}, zone="y")]
    stuck = group_of(3, metadata={"annotations": {keys.TOPOLOGY_REQUIRED: "zone"}})
    _, ((stuck, _),) = one_pass(nodes, [(stuck, in_stages())])
    other = member("other", labels={"app": "b"}, nodeSelector={"zone": "y"})
    gangs = [(stuck, in_stages(nodeName="a")), (group_of(1, "other"), [other])]
    stranger = member("stranger", nodeName="b", labels={"app": "c"})
    for after in (2, 70, 71):
        decisions, gangs = one_pass(nodes, gangs, [stranger], after=after)
    assert [each.release for each in decisions] == [[], [other]]


@pytest.mark.parametrize("karpenter", [True, False])
@pytest.mark.parametrize("pods", [in_stages(), members(2, 2, 1, affinity=rule("podAffinity"))])
def test_one_node_of_very_many_is_named_unless_karpenter_runs(pods, karpenter):
    sizes = {f"a{n}": 4 for n in range(MAX_AVOIDED + 2)} | {"b": 6}
    nodes = [
        node(name, {"gpu": size}, **{NODE_LABEL: name} if karpenter else {})
        for name, size in sizes.items()
    ]
    patches = json.dumps(admit(nodes, pods, released=[]))
    assert (HOST in patches, NODE_LABEL in patches) == (not karpenter, karpenter)


def test_a_gang_that_fits_one_way_is_kept_off_the_wrong_nodes_and_pinned_to_none():
    found = admit(THREE, members(1, 1, 1, 4, 4))
    assert [avoided(found[f"p{n}"]) for n in range(5)] == [{"a", "b"}] * 3 + [{"c"}] * 2
    assert "nodeSelector" not in json.dumps(found).replace("nodeSelectorTerms", "")


@pytest.mark.parametrize(
    "gang",
    [
        members(4, 4, 4),
        members(1, 1, 4),
        members(0, 4, 4, 4),  # A launcher beside its workers.
        members(1, 1, 1, affinity=rule("podAntiAffinity")),
        members(1, 1, 1, 1, topologySpreadConstraints=spread(HOST)),
        members(2, 2, affinity=rule("podAffinity")),
    ],
)
def test_a_gang_that_the_scheduler_cannot_get_wrong_is_not_steered(gang):
    assert admit(THREE, gang) == {}


def test_steering_narrows_each_term_of_a_pods_own_affinity_but_an_empty_one():
    own = {"matchExpressions": [{"key": HOST, "operator": "Exists", "values": []}]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [own, {}]}}}
    patch = admit(THREE, members(1, 1, 1, 4, 4, affinity=affinity))["p4"]
    first, second = patch["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert first["matchExpressions"][:1] == own["matchExpressions"] and avoided(patch) == {"c"}
    assert not any(second.values())


def port(**fields):
    return [{"hostPort": 80} | fields]


def on(name, **options):
    return member(f"on-{name}", 0, nodeName=name, **{"labels": {"app": "b"}} | options)


@pytest.mark.parametrize(
    ("gang", "residents", "reason", "words"),
    [
        (
            members(1, 1, 1, 1, affinity=rule("podAntiAffinity")),
            [],
            "NeverFits",
            f"pod anti-affinity by {HOST}, only 3 of its 4 pods can be placed",
        ),
        (members(1, 1, 1, 1, ports=port()), [], "NeverFits", "host port 80"),
        (
            members(1, 1, 1, ports=port(hostIP="10.0.0.1")),
            [on("a", ports=port())],
            "NotEnoughResources",
            "host port 80",
        ),
        (
            members(4, 4, 4),
            [on("a", affinity=rule("podAntiAffinity"))],
            "NotEnoughResources",
            "the anti-affinity of other pods",
        ),
        (
            members(4, 4, affinity=rule("podAffinity", app="b")),
            [on("a")],
            "NotEnoughResources",
            "pod affinity",
        ),
        (
            members(1, affinity=rule("podAffinity", app="b")),
            [on("a", namespace="b")],
            "NotEnoughResources",
            "no pod can be placed",
        ),
        (
            members(1, topologySpreadConstraints=spread("absent")),
            [],
            "NotEnoughResources",
            "topology spread by absent",
        ),
        (
            members(1, 1, 1, 1, topologySpreadConstraints=spread(HOST, minDomains=4)),
            [],
            "NotEnoughResources",
            "3 of its 4 pods",
        ),
        (members(5), [], "NeverFits", "needs 5 gpu on one node, and no node has that much"),
        (members(3, 3, 3, 3), [], "NeverFits", "split over nodes; the largest needs 3 gpu"),
    ],
)
def test_a_gang_that_cannot_be_placed_waits_and_is_told_why(gang, residents, reason, words):
    wait = admit(THREE, gang, residents)
    assert wait.reason == reason and words in wait.message


@pytest.mark.parametrize(
    ("gang", "residents"),
    [
        (members(1, 1, 1, ports=port(protocol="UDP")), [on("a", ports=port())]),
        (members(1, 1, 1, ports=port(hostIP="10.0.0.1")), [on("a", ports=port(hostIP="10.0.0.2"))]),
        (members(4, 4, 4), [on("a", affinity=rule("podAntiAffinity"), namespace="b")]),
        (
            members(1, affinity=rule("podAffinity", app="b", namespaceSelector={})),
            [on("a", namespace="b")],
        ),
        (members(1, 1, 1, 1, affinity=rule("podAntiAffinity", "absent")), []),
        (
            members(
                1, topologySpreadConstraints=spread("absent", whenUnsatisfiable="ScheduleAnyway")
            ),
            [],
        ),
        (
            members(
                4,
                4,
                4,
                labels={"app": "b", "run": "2"},
                affinity=rule("podAntiAffinity", app="b", matchLabelKeys=["run"]),
            ),
            [on("a")],
        ),
    ],
)
def test_a_rule_that_does_not_apply_holds_nobody(gang, residents):
    assert admit(THREE, gang, residents) == {}


def test_a_cordoned_node_takes_no_pod_and_still_counts_as_a_domain():
    nodes = [*THREE, node("d", spec={"unschedulable": True})]
    assert (
        "3 of its 4"
        in admit(nodes, members(1, 1, 1, 1, topologySpreadConstraints=spread(HOST))).message
    )


def test_a_bound_volume_keeps_its_pod_to_its_nodes():
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": ["a"]}]}
    there = {"-confined": [{"nodeSelectorTerms": [term]}]}
    assert "volumes" in admit(THREE, members(4, 4, **there)).message
    found = admit(THREE, [member("free", 4), member("tied", 4, **there)])
    assert list(found) == ["free"] and avoided(found["free"]) == {"a"}


RACKS = [
    node(f"{rack}{n}", rack=rack)
    for rack, size in (("a", 3), ("b", 2), ("c", 1))
    for n in range(size)
]


@pytest.mark.parametrize("key", [keys.TOPOLOGY_REQUIRED, keys.TOPOLOGY_PREFERRED])
@pytest.mark.parametrize(("sizes", "rack"), [((4,), "c"), ((4, 4), "b"), ((3, 3, 2), "a")])
def test_a_gang_takes_the_tightest_domain_that_fits(key, sizes, rack):
    found = admit(RACKS, members(*sizes, annotations={key: "rack"}))
    assert [each["nodeSelector"] for each in found.values()] == [{"rack": rack}] * len(sizes)


def test_with_no_domain_that_fits_only_a_preference_gives_way():
    assert admit(RACKS, members(4, 4, 4, 4, annotations={keys.TOPOLOGY_PREFERRED: "rack"})) == {}
    wait = admit(RACKS, members(4, 4, 4, 4, annotations={keys.TOPOLOGY_REQUIRED: "rack"}))
    assert (wait.reason, "within one rack" in wait.message) == ("NeverFits", True)
    assert (
        "no node has" in admit(RACKS, members(1, annotations={keys.TOPOLOGY_REQUIRED: "x"})).message
    )


def test_what_we_cannot_count_is_not_said_never_to_fit():
    claimed = [
        pod(
            spec={
                "containers": [{"resources": {"limits": {"a.io/tpu": 1}}}],
                "schedulingGates": [{"name": keys.GATE}],
            }
        )
    ]
    assert admit(THREE, claimed).reason == "NotEnoughResources"
    tainted = [node("a", spec={"taints": [{"key": "sla", "value": "900", "effect": "NoSchedule"}]})]
    assert (
        admit(tainted, members(1, tolerations=[{"key": "sla", "operator": "Gt", "value": "800"}]))
        == {}
    )


def test_a_large_gang_is_planned_without_a_deep_stack():
    nodes = [node(f"n{n}") for n in range(1200)]
    assert admit(nodes, members(*[1] * 1200, affinity=rule("podAntiAffinity"))) == {}


def test_steering_uses_no_key_for_which_karpenter_ignores_a_pod():
    nodes = [node(name, **{"podsteward.io/node": f"uid-{name}"}) for name in "abc"]
    text = json.dumps(admit(nodes, members(1, 1, 1, 4, 4)))
    assert "uid-c" in text and HOST not in text and "metadata.name" not in text
