"""How soon the running admitter decides after one pod ends, and how long it holds the event loop.

The controller is the real one. Its caches are filled by hand, and its writes go straight to them.
"""

import asyncio
import gc
import random
import statistics
import time
from datetime import timedelta

import msgspec

from benchmarks.admitter import GPU, NODES, cluster, waiting_group
from podsteward.core.pod import Pod
from podsteward.features.gang import keys
from podsteward.features.gang.controller.autoscalers import Autoscalers
from podsteward.features.gang.controller.capacity import Capacity
from podsteward.features.gang.controller.loop import GangController
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.rules.group.api import Admission, PodGroup
from podsteward.features.gang.settings import GangSettings
from podsteward.features.gang.tenants import Tenants
from podsteward.features.gang.volcano import VolcanoDetector
from podsteward.kube.resources import PODS
from podsteward.runtime import clock
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.process import running
from podsteward.runtime.workloads import Workloads
from podsteward.sandbox.lab import until
from tests.support.objects import NOW, merge, pod, view

GROUPS, ROUNDS = 1000, 20


class Writes:
    """Stands in for the client and the Events, and notes when each group is admitted."""

    def __init__(self, stores):
        self.stores, self.admitted, self.count = stores, {}, 0

    def within(self, _):
        return self

    def record(self, *_, **__):
        pass

    async def patched(self, path, body, _="merge", **__):
        *_, namespace, plural, name = path.split("/")
        if body.get("status", {}).get("phase") == "Inqueue":
            self.admitted.setdefault(name, time.perf_counter())
        await asyncio.sleep(0.002)
        store, self.count = self.stores[plural], self.count + 1
        if (old := store.get((namespace, name))) is None:
            return pod()
        new = merge(msgspec.to_builtins(old), msgspec.to_builtins(body))
        new["metadata"]["resourceVersion"] = str(self.count + 1)
        store.put(old.key, after := view(type(old), new))
        return after

    patch = patched

    async def list_all(self, *_):
        return []

    async def create(self, *_):
        pass


def asking(name, gpus, **spec):
    containers = [{"resources": {"requests": {GPU: gpus, "cpu": 1}}}]
    return {"name": name, "spec": {"containers": containers} | spec}


async def _measure(*, timed):
    chance, caches, settings = random.Random(1), Cluster(), GangSettings(admitter="on")
    pods, groups = caches.store(PODS, Pod), caches.store(POD_GROUPS, PodGroup)
    capacity, writes = Capacity.of(caches), Writes({"pods": pods, "podgroups": groups})

    def put(store, *objects):
        for each in objects:
            store.put(each.key, each)

    put(capacity.nodes, *cluster(chance)[0])
    for number, node in enumerate(capacity.nodes):
        name = f"runs{number // 20}"
        for n, gpus in enumerate((4, 3, 1)):
            member = {keys.GROUP_NAME: name} if timed and gpus == 4 else {}
            put(
                pods,
                pod(**asking(f"{node.name}-{n}", gpus, nodeName=node.name), annotations=member),
            )
        if timed:
            ends = clock.now() + timedelta(hours=1, minutes=number)
            record = Admission(
                name, "Running", 1, clock.now(), ends=ends, room={"pods": 20, GPU: 80}
            ).encode()
            metadata = {
                "name": name,
                "namespace": "ns",
                "uid": name,
                "annotations": {keys.ADMISSION: record},
            }
            put(
                groups,
                view(
                    PodGroup,
                    {
                        "metadata": metadata,
                        "spec": {"minMember": 20},
                        "status": {"phase": "Running"},
                    },
                ),
            )
    for group, members in (waiting_group(number, chance) for number in range(GROUPS)):
        put(groups, group)
        put(pods, *members)
    controller = GangController(
        settings,
        client=writes,
        events=writes,
        pods=pods,
        groups=groups,
        workloads=Workloads(caches),
        capacity=capacity,
        tenants=Tenants(settings, caches),
        autoscalers=Autoscalers.of(caches, "home"),
        volcano=VolcanoDetector(settings, caches),
        exempt=(),
    )
    delays, holds = [], []

    async def watch_the_loop():
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.001)
            holds.append(time.perf_counter() - before - 0.001)

    async with running(controller.run, watch_the_loop):
        await until("every reason", lambda: all(g.unschedulable for g in groups if g.waiting))
        for number in range(ROUNDS):
            # The youngest, so the whole line is ahead of it.
            name = f"last{number}"
            metadata = {"name": name, "namespace": "ns", "uid": name, "creationTimestamp": NOW}
            put(groups, view(PodGroup, {"metadata": metadata, "spec": {"minMember": 1}}))
            waits = asking(name, 1, schedulingGates=[{"name": keys.GATE}])
            limit = {keys.MAX_RUNTIME: "600"} if timed else {}
            put(pods, pod(**waits, annotations={keys.GROUP_NAME: name} | limit))
            await until("its reason", lambda name=name: groups.get(("ns", name)).unschedulable)
            await asyncio.sleep(0.5)
            ended = time.perf_counter()
            pods.put(("ns", f"n{number}-2"), None)
            delays.append(await until("admission", lambda n=name: writes.admitted.get(n)) - ended)
            bound = asking(name, 1, nodeName=f"n{number}")
            put(pods, pod(**bound, annotations={keys.GROUP_NAME: name}, resourceVersion="bound"))
    return delays, holds


def after_one_pod_ends():
    gc.freeze()  # As the roles do, before they fill their caches.
    for timed in (False, True):  # Then 100 gangs with time limits hold half of each node.
        delays, holds = asyncio.run(_measure(timed=timed))
        print(
            f"  {GROUPS:,} groups on {NODES:,} nodes, {'with' if timed else 'no'} time limits: admitted "
            f"after {1e3 * statistics.median(delays):.0f} ms, at most {1e3 * max(delays):.0f} ms; "
            f"the loop was held for at most {1e3 * max(holds):.0f} ms"
        )
