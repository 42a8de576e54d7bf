"""Nodes that belong to one test. They are tainted, so no other test's pod lands on them."""

import asyncio
import itertools
from contextlib import asynccontextmanager, suppress

from podsteward.core.node import Node
from podsteward.core.objects import micro_timestamp
from podsteward.core.pod import Pod
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import LEASES, NODES, PODS
from podsteward.runtime import clock
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running
from podsteward.runtime.queue import WorkQueue
from podsteward.sandbox.lab import idle, template, until
from tests.support.random_gangs import CASE, HOST

FLEET = "test/fleet"
TOLERATION = {"key": CASE, "operator": "Exists"}
UNPULLABLE = "test/unpullable"  # A pod with this label stays in ImagePullBackOff.
SLOW_TO_END = "test/slow-to-end"  # One with this label runs on after its deletion.


class Fleet:
    """Registers the nodes, and does a kubelet's part for the pods of the lab's namespace."""

    def __init__(self, lab):
        self.lab, self.client, self.names = lab, lab.client, []
        self.gpu = f"example.com/gpu-{lab.namespace[-4:]}"
        self.pods = Informer(lab.client, PODS, Pod, namespace=lab.namespace)
        self._numbers, self._made = itertools.count(), []
        self._queue = WorkQueue("fleet", self._report, workers=4)

    @classmethod
    @asynccontextmanager
    async def of(cls, lab):
        fleet = cls(lab)
        fleet.pods.subscribe(lambda _, new: new and fleet._queue.add(new.key))
        try:
            async with running(fleet.pods.run, fleet._queue.run, fleet._heartbeats):
                yield fleet
        finally:
            await fleet.remove(*fleet.names)
            for path in fleet._made:
                with suppress(ApiError):
                    await lab.client.delete(path)

    async def create(self, *objects):
        """Take a kind, metadata and fields for each. Those of the whole cluster go with the fleet."""
        for kind, metadata, fields in objects:
            home = self.lab.namespace if kind.namespaced else ""
            await self.client.create(kind.at(home), kind.manifest(metadata, **fields))
            self._made += [] if home else [kind.at(name=metadata["name"])]

    async def add(self, *gpus, **labels):
        """Add a node for each number of GPUs, and return their names."""
        names = [f"{self.lab.namespace[-4:]}-{next(self._numbers)}" for _ in gpus]
        nodes = zip(names, gpus, strict=True)
        await self.register({name: (labels, {self.gpu: n, "cpu": 64}) for name, n in nodes})
        return names

    async def register(self, nodes):
        """`nodes` gives, by name, each one's labels and what it has."""
        self.names += nodes
        for name, (labels, has) in nodes.items():
            has = {key: str(n) for key, n in has.items()} | {"pods": "110", "memory": "64Gi"}
            ready = [{"type": "Ready", "status": "True"}]
            node = NODES.manifest(
                {"name": name, "labels": {HOST: name, FLEET: self.lab.namespace} | labels},
                spec={"taints": [{"key": CASE, "effect": "NoSchedule"}]},
                status={"capacity": has, "allocatable": has, "conditions": ready},
            )
            await self.client.create(NODES.at(), node)
            lease = LEASES.manifest({"name": name}, spec=_renewal())
            await self.client.create(LEASES.at("kube-node-lease"), lease)

        async def usable():
            mine = {"labelSelector": f"{FLEET}={self.lab.namespace}"}
            found = await self.client.list_all(NODES.at(), Node, mine)
            return all(len(node.spec.taints) == 1 for node in found if node.name in nodes)

        await until("the new nodes to lose the taint not-ready", usable)

    async def remove(self, *names):
        for name in names:
            self.names.remove(name)
            await self.client.delete(NODES.at(name=name))
            await self.client.delete(LEASES.at("kube-node-lease", name))

    def member(self, app, gpus=1, *, annotations=None, labels=None, **spec):
        spec = {"nodeSelector": {FLEET: self.lab.namespace}, "tolerations": [TOLERATION]} | spec
        worker = idle(resources={"limits": {self.gpu: str(gpus)}})
        return template(
            worker, labels={"app": app} | (labels or {}), annotations=annotations, **spec
        )

    async def _heartbeats(self):
        while True:
            await asyncio.sleep(10)
            for name in list(self.names):
                with suppress(ApiError):
                    path = LEASES.at("kube-node-lease", name)
                    await self.client.patch(path, {"spec": _renewal()})

    async def _report(self, key):
        pod = self.pods.get(key)
        if pod is None or not pod.spec.node_name or SLOW_TO_END in pod.labels:
            return
        if pod.terminating and pod.finished:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
            await self.client.delete(PODS.at(*key), options)
        elif status := _next_status(pod):
            patch = {"metadata": pod.preconditions, "status": status}
            await self.client.patch(PODS.at(*key, "status"), patch, "strategic-merge")


def _renewal():
    return {"renewTime": micro_timestamp(clock.now()), "leaseDurationSeconds": 40}


def _next_status(pod):
    if pod.terminating:
        return {"phase": "Failed"}  # As a program ends that SIGTERM kills.
    if pod.status.phase != "Pending" or pod.status.container_statuses:
        return None
    if UNPULLABLE in pod.labels:
        waiting = {"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
        return {"containerStatuses": [waiting | {"ready": False, "restartCount": 0, "image": "x"}]}
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": micro_timestamp(clock.now())}
    return {"phase": "Running", "conditions": [ready]}
