"""Claims on devices and volumes, as an admission pass counts them."""

from collections import Counter

import pytest
from msgspec import to_builtins

from podsteward.core.devices import CLASS_PREFIX
from podsteward.core.node import Node
from podsteward.core.pod import Pod
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import PodGroup, Queue
from podsteward.kube.resources import RESOURCE_CLAIMS
from podsteward.scheduling.affinity import Neighbours, Surroundings
from podsteward.scheduling.nodes import Eligibility, numbers_in
from tests.support.claims import (
    cel,
    claim,
    claim_template,
    claiming,
    csi_node,
    device,
    device_class,
    devices,
    mounting,
    resource_slice,
    storage_class,
    volume,
    volume_claim,
    wish,
)
from tests.support.gang_world import STORES, World, put
from tests.support.objects import condition
from tests.support.random_gangs import ZONE, could_fit, random_case, with_claims

GPU = CLASS_PREFIX + "gpu"


def cluster(*by_node, slices=(), **spec):
    world = World(*(0 for _ in by_node))
    put(world, device_class("gpu", "d.io", **spec))
    put(
        world,
        *(resource_slice("d.io", f"n{n}", each, **dict(slices)) for n, each in enumerate(by_node)),
    )
    return world


def verdict(world, specs, name="g", queue="default", gpus=0):
    """Add a gang with a pod for each spec, and return its wait, or None if it is admitted."""
    world.add(world.groups, PodGroup, name, spec={"minMember": len(specs), "queue": queue})
    for spec in specs:
        world.create(world.template(name, 0, "", gpus, {keys.GROUP_NAME: name}, **spec))
    return again(world, name)


def again(world, name="g"):
    list(world.index.nodes.show())
    list(world.index.refresh())
    world._admitter()
    decision = world.decisions[name]
    return None if decision.record.phase == "Inqueue" else decision.wait


def each_with(world, spec, size, **options):
    put(world, *(claim(f"c{n}", spec) for n in range(size)))
    return verdict(world, [claiming(shared=f"c{n}") for n in range(size)], **options)


def of(count=1, model=None, **fields):
    return wish("gpu", count, model, "d.io", **fields)


A, B = device("a"), device("b")
TAINTED = device(taints=[{"key": "sick", "effect": "NoSchedule"}])
BIG = device(capacity={"memory": {"value": "80Gi"}}, attributes={"v": {"version": "8.10.0"}})
SMALL = device(capacity={"memory": {"value": "40Gi"}}, attributes={"v": {"version": "8.9.0"}})
ROOMY = "device.capacity['d.io'].memory.compareTo(quantity('50Gi')) >= 0"
RECENT = "device.attributes['d.io'].v.isGreaterThan(semver('8.9.0'))"
ALIKE = [{"matchAttribute": "d.io/model"}]


@pytest.mark.parametrize(
    ("nodes", "spec", "most"),
    [
        ([[A, A], [A, B]], devices(of()), 4),
        ([[A, A, A], [A, A, A]], devices(of(2)), 2),
        ([[A, A], [A, B]], devices(of(1, "a")), 3),
        ([[A, A], [A, A, A], []], devices(of("all")), 2),
        ([[A, A, A], [B, B]], devices(of(2, "a"), of(1, "b")), 3),
        ([[A, TAINTED]], devices(of()), 1),
        ([[A, TAINTED]], devices(of(tolerations=[{"key": "sick", "operator": "Exists"}])), 2),
        ([[BIG, SMALL, BIG]], devices(of(selectors=cel(ROOMY))), 2),
        ([[BIG, SMALL, SMALL]], devices(of(selectors=cel(RECENT))), 1),
        (
            [[A, B]],
            devices(of(selectors=cel("sets.contains(['a'], [device.attributes['d.io'].model])"))),
            1,
        ),
        ([[A, A]], devices(of(selectors=cel("!has(device.attributes['other.io'].x)"))), 2),
        ([[A, B, A, A], [A, B]], devices(of(2), constraints=ALIKE), 1),
    ],
)
def test_just_so_many_claims_fit(nodes, spec, most):
    assert each_with(cluster(*nodes), spec, most) is None
    assert each_with(cluster(*nodes), spec, most + 1).reason == "NeverFits"


@pytest.mark.parametrize(
    ("nodes", "wishes"),
    [
        ([[A, A, B, B], [TAINTED | B]], [of(1, "a"), of(2, "a")]),
        ([[A, A, TAINTED]], [of(1), of(2)]),
        ([[A, B]], [of(1, "a"), of(selectors=cel("device.attributes['d.io'].model != 'b'"))]),
        ([[A, A]], [of(2), wish("twin")]),
    ],
)
def test_different_claims_do_not_count_on_the_same_device(nodes, wishes):
    world = cluster(*nodes)
    put(
        world,
        device_class("twin", "d.io"),
        *(claim(f"c{n}", devices(w)) for n, w in enumerate(wishes)),
    )
    assert verdict(world, [claiming(shared="c0"), claiming(shared="c1")])
    assert verdict(world, [claiming(shared="c1")], "alone") is None


def test_a_limit_on_a_class_covers_its_extended_resource():
    world = cluster([A] * 4, extendedResourceName="gpu")
    world.add(world.capacity.queues, Queue, "q", namespace="", spec={"capability": {GPU: 1}})
    assert "1 in all in Queue q" in verdict(world, [{}] * 3, queue="q", gpus=1).message


def test_partitions_draw_on_their_counters_and_the_group_says_that_they_are_counted_cautiously():
    def part(memory):
        return device(consumesCounters=[{"counterSet": "s", "counters": {"m": {"value": memory}}}])

    counters = {"sharedCounters": [{"name": "s", "counters": {"m": {"value": "80"}}}]}
    nodes = [part("40"), part("40"), part("80"), part("20")]
    assert each_with(cluster(nodes, slices=counters), devices(of()), 2) is None
    assert "cautiously" in each_with(cluster(nodes, slices=counters), devices(of()), 4).message


def test_a_device_counts_as_taken_whatever_took_it_and_is_free_again_with_its_claim():
    world = cluster([A, A])
    put(world, claim("other", devices(wish("another-class")), ("n0", "d0")))
    assert f"needs 2 {GPU}, 1 free" in each_with(world, devices(of()), 2).message
    world.capacity.claims.claims.put(("ns", "other"), None)
    assert again(world) is None


def test_only_a_pools_newest_generation_counts_and_only_when_it_is_whole():
    world = cluster([A, A])
    kind, _, fields = resource_slice(
        "d.io", "n0", [A], pool={"name": "n0", "generation": 2, "resourceSliceCount": 2}
    )
    put(world, (kind, {"name": "new"}, fields))
    assert each_with(world, devices(of()), 1)
    put(world, (kind, {"name": "rest"}, {"spec": fields["spec"] | {"devices": []}}))
    assert again(world) is None


def test_a_shared_claim_counts_once_and_keeps_its_pods_on_one_node():
    world = cluster([A], [A])
    put(world, claim("both", devices(of())))
    assert verdict(world, [claiming(shared="both")] * 3) is None
    world = cluster([A], [A])
    put(world, claim("both", devices(of())))
    assert verdict(world, [claiming(shared="both") | {"overhead": {"cpu": 5}}] * 2)


@pytest.mark.parametrize("spec", [claiming(shared="c"), mounting("c")], ids=["device", "volume"])
def test_a_member_follows_one_that_is_seen_on_its_node_before_their_claim_is(spec):
    world = cluster([device()], [device()])
    put(world, claim("c", devices(wish("gpu"))), volume_claim("c", "local"), storage_class("local"))
    put(world, *(volume(node, "local", node=node) for node in ("n0", "n1")))
    world.add(world.groups, PodGroup, "g", spec={"minMember": 2})
    for place in ({"nodeName": "n1"}, {}):
        world.create(world.template("g", 0, "", 0, {keys.GROUP_NAME: "g"}, **spec | place))
    (gang,) = world.index.gangs()
    (waiting,) = (pod for pod in gang.pods if not pod.spec.node_name)
    eligibility = Eligibility(world.index.nodes.shown())
    reach = Neighbours(eligibility, Surroundings()).reaching_claims(waiting)
    assert [eligibility.nodes[n].name for n in numbers_in(reach & eligibility.all)] == ["n1"]


def test_devices_that_all_nodes_share_are_counted_once():
    world = cluster([], [], [])
    put(world, resource_slice("d.io", "", [A, A]))
    assert "than the 2 that are free" in each_with(world, devices(of()), 3).message


def test_an_extended_resource_is_the_device_plugins_where_there_is_one_and_else_the_devices():
    for size, fits in ((6, True), (7, False)):
        world = cluster([A, A], extendedResourceName="gpu")
        put(world, resource_slice("d.io", world.add_node(4).name, [A] * 8))
        assert (verdict(world, [{}] * size, gpus=1) is None) == fits


def test_a_selector_that_fails_hurts_only_its_own_gang():
    world = cluster([A, A])
    put(world, claim("bad", devices(of(selectors=cel("device.attributes['d.io'].absent == 1")))))
    wait = verdict(world, [claiming(shared="bad")], "bad")
    assert wait.reason == "BadSelector" and "absent" in wait.message
    assert each_with(world, devices(of()), 2) is None


@pytest.mark.parametrize("resource", [GPU, "gpu"])
def test_a_queue_limits_devices_by_their_class_or_their_extended_resource(resource):
    world = cluster([A] * 4, extendedResourceName="gpu")
    world.add(world.capacity.queues, Queue, "q", namespace="", spec={"capability": {resource: 3}})
    wait = each_with(world, devices(of("all")), 1, queue="q")
    assert wait.message == f"needs 4 {resource}, 3 in all in Queue q"


def test_a_gang_waits_for_its_claims_and_says_which():
    world = cluster([A])
    assert "ResourceClaimTemplate t does not exist" in verdict(world, [claiming("t")]).message
    put(world, claim_template("t", devices(of())))
    assert "has not been made yet" in again(world).message
    assert "PersistentVolumeClaim v does not" in verdict(world, [mounting("v")], "h").message
    put(world, storage_class("s", volumeBindingMode="Immediate"), volume_claim("v", "s"))
    assert "is not bound" in again(world, "h").message


def test_an_unbound_claim_keeps_to_the_topology_of_its_class():
    world = World()
    for zone in "xyy":
        world.add_node(1, zone=zone)
    only = [{"matchLabelExpressions": [{"key": "zone", "values": ["x"]}]}]
    put(
        world,
        storage_class("s", "csi", allowedTopologies=only),
        volume_claim("v", "s"),
        volume_claim("w", "s"),
    )
    assert "volumes" in verdict(world, [mounting("v"), mounting("w")], gpus=1).message
    assert verdict(world, [mounting("v"), {}], "h", gpus=1) is None


def test_a_node_takes_no_more_volumes_than_it_can_attach_or_has():
    for objects in (
        [storage_class("s", "csi"), csi_node("n0", "csi", 2)],
        [storage_class("s"), *(volume(f"p{n}", "s", node=f"n{n // 2}") for n in range(4))],
    ):
        world = World(4, 0)
        put(world, *objects, *(volume_claim(name, "s") for name in "uvw"))
        assert "volumes of" in verdict(world, list(map(mounting, "uvw")), gpus=1).message
        assert verdict(world, list(map(mounting, "uv")), "h", gpus=1) is None


def test_a_read_write_once_pod_claim_serves_one_gang_at_a_time():
    world = World(1, 1)
    put(
        world,
        volume("p", ""),
        volume_claim("v", "", volumeName="p", accessModes=["ReadWriteOncePod"]),
    )
    assert verdict(world, [mounting("v")]) is None
    assert "ReadWriteOncePod" in verdict(world, [mounting("v")], "h").message


def is_admitted(case):
    """Make one pass over a random case, as `BENCH=fit` does on a real API server."""
    world = World()
    templates = world.capacity.claims.templates
    for name, (labels, has) in case.nodes.items():
        status = {"allocatable": has | {"pods": 99}, "conditions": [condition("Ready", "True")]}
        metadata = {"labels": labels}
        world.add(world.capacity.nodes, Node, name, namespace="", metadata=metadata, status=status)
    put(world, *(each for each in case.objects if each[0] in STORES))
    world.queue("q", groups=case.groups or ())
    topology = {"annotations": {keys.TOPOLOGY_REQUIRED: ZONE} if case.topology else {}}
    spec = {"minMember": len(case.members), "queue": "q"}
    world.add(world.groups, PodGroup, "g", metadata=topology, spec=spec)
    for each in case.residents:
        world.add(world.pods, Pod, each["metadata"]["name"], **each)
    for each in case.members:
        metadata = each["metadata"] | {"annotations": {keys.GROUP_NAME: "g"}}
        spec = each["spec"] | {"schedulingGates": [{"name": keys.GATE}]}
        for own in spec.get("resourceClaims", ()):
            if template := templates.get(("ns", own.get("resourceClaimTemplateName"))):
                # As the controller manager would.
                made = (RESOURCE_CLAIMS, metadata, {"spec": to_builtins(template.spec.spec)})
                put(world, made)
                spec |= claiming(shared=metadata["name"])
        world.add(world.pods, Pod, metadata["name"], metadata=metadata, spec=spec)
    return again(world) is None


def test_random_gangs_with_claims_are_admitted_just_when_they_can_fit():
    # The last three share a claim and have pod affinity too.
    cases = [with_claims(random_case(seed), seed, "ns") for seed in (*range(400), 1365, 1722, 2141)]
    verdicts = Counter((is_admitted(case), could_fit(case)) for case in cases)
    assert verdicts[True, False] == 0 and verdicts[False, True] <= len(cases) / 200
    assert verdicts[True, True] > 100
