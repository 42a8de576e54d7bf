"""One admission pass, from nothing, on a cluster so full that every group has to be turned down."""

import gc
import random
import statistics
import time
from collections import Counter

from podsteward.core.node import Node
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.patches import group_patch
from podsteward.features.gang.rules.queue.cycle import Snapshot, admission_pass
from podsteward.features.gang.settings import GangSettings
from tests.support.claims import (
    claim,
    claiming,
    device,
    device_class,
    devices,
    resource_slice,
    wish,
)
from tests.support.gang_world import World, put
from tests.support.objects import NOW, at, condition, pod, view

NODES, ROUNDS = 2000, 5
GPU = "example.com/gpu"


def cluster(chance):
    status = {
        "conditions": [condition("Ready", "True")],
        "allocatable": {"cpu": 64, "memory": "256Gi", GPU: 8, "pods": 110},
    }
    labels = (
        {"zone": f"z{n % 5}", "rack": f"r{n % 100}", "kubernetes.io/hostname": f"n{n}"}
        for n in range(NODES)
    )
    nodes = [
        view(Node, {"metadata": {"name": f"n{n}", "labels": each}, "status": status})
        for n, each in enumerate(labels)
    ]
    used = {
        node.name: Counter(
            {
                "cpu": chance.randint(0, 60_000),
                "memory": chance.randint(0, 200 << 30),
                GPU: chance.randint(7, 8),
            }
        )
        for node in nodes
    }
    return nodes, used


def waiting_group(number, chance):
    """Groups differ in size, requests and selector, so that no answer can be reused."""
    size = chance.randint(2, 8)
    requests = {
        "cpu": f"{chance.randint(100, 8000)}m",
        "memory": f"{chance.randint(1, 9999)}Mi",
        GPU: chance.randint(2, 8),
    }
    selector = chance.choice([None, {"zone": f"z{number % 5}"}, {"rack": f"r{number % 100}"}])
    spec = {
        "containers": [{"resources": {"requests": requests}}],
        "nodeSelector": selector,
        "schedulingGates": [{"name": keys.GATE}],
    }
    metadata = {
        "name": f"g{number}",
        "namespace": "ns",
        "uid": f"g{number}",
        "creationTimestamp": at(-chance.randint(0, 1200)),
    }
    return view(PodGroup, {"metadata": metadata, "spec": {"minMember": size}}), [
        pod(f"g{number}-{n}", spec=spec, annotations={keys.GROUP_NAME: f"g{number}"})
        for n in range(size)
    ]


def seconds(groups, nodes, used):
    settings = GangSettings()
    gc.collect()
    started = time.process_time()
    snapshot = Snapshot([Gang(*each) for each in groups], nodes, used, used)
    decisions = admission_pass(snapshot, settings, now=NOW).decisions
    patches = [group_patch(decision, settings, now=NOW) for decision in decisions]
    spent = time.process_time() - started
    assert all(patches) and {decision.wait.reason for decision in decisions} == {
        "NotEnoughResources"
    }
    return spent


def one_pass():
    chance = random.Random(1)
    nodes, used = cluster(chance)
    groups = [waiting_group(number, chance) for number in range(10_000)]
    rounds = [
        (seconds(groups[:1000], nodes, used), seconds(groups, nodes, used)) for _ in range(ROUNDS)
    ]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"  {NODES} nodes: 1,000 groups {small:.2f} s of CPU, "
        f"10,000 groups {large:.2f} s ({large / small:.1f} times)"
    )


def _world(*, claims):
    """Each node has 8 GPUs, of which 7 are taken, and 1,000 gangs wait for more than is left."""
    world, chance = World(), random.Random(1)
    put(world, device_class("gpu", "d.io"))
    world.add(world.groups, PodGroup, "runs", spec={"minMember": 1})

    def pod_with(name, count, model=None, node=None, **options):
        own, spec = f"claim-{len(world.pods)}", {"nodeName": node} if node else {}
        if claims:
            taken = [(node, f"d{n}") for n in range(count)] if node else ()
            put(world, claim(own, devices(wish("gpu", count, model, "d.io")), *taken))
            spec |= claiming(shared=own)
        elif model:
            spec["nodeSelector"] = {"model": model}
        world.create(world.template(name, 0, "", 0 if claims else count, **options, **spec))

    for number in range(NODES):
        model = "ab"[number % 2]
        node = world.add_node(0 if claims else 8, model=model).name
        put(world, *[resource_slice("d.io", node, [device(model)] * 8)] * claims)
        pod_with("runs", 7, node=node)
    for number in range(1000):
        size, count, model = (
            chance.randint(2, 8),
            chance.randint(2, 8),
            chance.choice([None, "a", "b"]),
        )
        world.add(world.groups, PodGroup, f"g{number}", spec={"minMember": size})
        for _ in range(size):
            pod_with(f"g{number}", count, model, annotations={keys.GROUP_NAME: f"g{number}"})
    return world


def _passes(world):
    """Return the CPU for a leader's first pass, and the median for the next, after one pod has changed."""
    spent = []
    for each in list(world.pods)[: ROUNDS + 1]:
        gc.collect()
        started = time.process_time()
        world.pods.put(each.key, None)
        list(world.index.refresh())
        list(world.index.nodes.refresh())
        outcome = admission_pass(world.snapshots.take(volcano_runs=False), world.settings, now=NOW)
        world.snapshots.previous = outcome.ledger.room
        spent.append(time.process_time() - started)
        assert len(outcome.waiters) >= 990
    return spent[0], statistics.median(spent[1:])


def with_devices():
    plain, claimed = (_passes(_world(claims=each)) for each in (False, True))
    for name, one, other in zip(("the first pass", "each later one"), plain, claimed, strict=True):
        print(
            f"  {name}: {one:.2f} s of CPU with a device plugin, "
            f"{other:.2f} s with claims ({other / one:.1f} times)"
        )
