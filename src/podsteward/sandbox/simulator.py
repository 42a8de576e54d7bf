"""Simulated nodes: they report status and finish deletions, each under its node's own identity.

Pods get loopback addresses, so that nothing which dials one can leave the machine. Kubernetes
lists no such address in a Service. A pod that nothing will dial can ask for another by LISTABLE.
"""

import asyncio
import ipaddress
import itertools
import os
import sys
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import msgspec
from grpclib.server import Server

from podsteward.core.objects import Json, Key, Object, micro_timestamp, timestamp, without_nulls
from podsteward.kube.client import Client
from podsteward.kube.config import find_cluster
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import LEASES, NODES, PODS
from podsteward.runtime import clock
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running
from podsteward.runtime.queue import WorkQueue
from podsteward.sandbox.layout import Layout
from podsteward.sandbox.simulated_runtime import CriService, SimulatedContainer

SIMULATED_LABEL = "podsteward.io/simulated"
LISTABLE = "sandbox.test/listable"
_CAPACITY = {"cpu": "8", "memory": "32Gi", "pods": "110"}
_HEARTBEAT_SECONDS = 10


class _WholePod(Object, frozen=True):
    spec: Json = {}
    status: Json = {}


class SimulatedNode:
    """SimulatedNode registers one node, and reports on its pods as a kubelet would."""

    def __init__(self, name: str, number: int, client: Client) -> None:
        self._name, self._client = name, client
        self._pods = Informer(client, PODS, _WholePod, fields=f"spec.nodeName={name}")
        self._queue: WorkQueue[Key] = WorkQueue(name, self._reconcile, workers=4)
        self._containers: dict[str, list[SimulatedContainer]] = {}
        self._ips: dict[str, str] = {}
        self._stops: dict[str, datetime] = {}
        # The process ID keeps two sandboxes' servers from meeting on one address.
        first = ipaddress.ip_address(f"127.{1 + os.getpid() % 250}.{number * 16}.1")
        self._host = str(first + 4001)  # Past every pod's.
        self._addresses = (str(first + n) for n in itertools.cycle(range(4000)))
        reserved = ipaddress.ip_address(f"198.18.{number * 16}.1")  # For tests, by RFC 2544.
        self._listable = (str(reserved + n) for n in itertools.cycle(range(4000)))

    async def run(self, socket: Path) -> None:
        socket.parent.mkdir(parents=True)
        with suppress(OSError):  # The path may be too long. Only an agent would miss the socket.
            await Server([CriService(self._containers)]).start(path=str(socket))
        await self._register()
        self._pods.subscribe(self._changed)
        async with running(self._pods.run, self._queue.run):
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                with suppress(ApiError):
                    renewal = {"spec": {"renewTime": micro_timestamp(clock.now())}}
                    await self._client.patch(LEASES.at("kube-node-lease", self._name), renewal)

    async def _register(self) -> None:
        labels = {
            "kubernetes.io/hostname": self._name,
            "kubernetes.io/os": "linux",
            SIMULATED_LABEL: "true",
        }
        ready = {"type": "Ready", "status": "True", "reason": "Simulated"}
        version = (await self._client.get("/version", Json))["gitVersion"]
        status = {
            "capacity": _CAPACITY,
            "allocatable": _CAPACITY,
            "addresses": [{"type": "InternalIP", "address": self._host}],
            "conditions": [ready | {"lastHeartbeatTime": timestamp(clock.now())}],
            "nodeInfo": {"kubeletVersion": f"{version}-simulated"},
        }
        node = NODES.manifest({"name": self._name, "labels": labels}, status=status)
        await self._client.create(NODES.at(), node)
        lease = {"holderIdentity": self._name, "leaseDurationSeconds": 4 * _HEARTBEAT_SECONDS}
        # The node controller never sees a renewal of a Lease that began without this.
        lease["renewTime"] = micro_timestamp(clock.now())
        await self._client.create(
            LEASES.at("kube-node-lease"), LEASES.manifest({"name": self._name}, spec=lease)
        )

    def _changed(self, old: _WholePod | None, new: _WholePod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._end(old.uid)
        if new:
            self._queue.add(new.key)

    def _end(self, uid: str) -> None:
        self._ips.pop(uid, None)
        self._stops.pop(uid, None)
        for container in self._containers.pop(uid, ()):
            container.task.cancel()

    def _end_of(self, pod: _WholePod) -> datetime | None:
        """Return when the pod's containers stop: after its preStop sleep, or at its deadline."""
        if pod.terminating and pod.uid in self._containers:
            hooks = (
                each.get("lifecycle", {}).get("preStop", {}) for each in pod.spec["containers"]
            )
            seconds = min(hook.get("sleep", {}).get("seconds", 0) for hook in hooks)
            return self._stops.setdefault(pod.uid, clock.now() + timedelta(seconds=seconds))
        seconds = pod.spec.get("activeDeadlineSeconds")
        return (
            clock.now() if pod.terminating else seconds and pod.created + timedelta(seconds=seconds)
        )

    async def _reconcile(self, key: Key) -> datetime | None:
        if (pod := self._pods.get(key)) is None:
            return None
        finished, end = pod.status.get("phase") in ("Succeeded", "Failed"), self._end_of(pod)
        if finished or (end and end <= clock.now()):
            self._end(pod.uid)
            if not finished:
                phase = "Succeeded" if pod.terminating else "Failed"
                await self._report(pod, {"phase": phase}, {"Ready": False})
            elif pod.terminating:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
                await self._client.delete(PODS.at(*key), options)
            return None
        if pod.uid not in self._containers:
            listable = LISTABLE in pod.annotations
            ip = self._ips[pod.uid] = next(self._listable if listable else self._addresses)
            self._containers[pod.uid] = [
                SimulatedContainer(spec, ip, lambda: self._queue.add(key))
                for spec in pod.spec["containers"]
            ]
        containers = self._containers[pod.uid]
        up = all(container.id for container in containers)
        true = {
            each["type"] for each in pod.status.get("conditions", ()) if each["status"] == "True"
        }
        gates_open = all(
            gate["conditionType"] in true for gate in pod.spec.get("readinessGates", ())
        )
        status = {
            "phase": "Running" if up else pod.status.get("phase", "Pending"),
            "podIP": self._ips[pod.uid],
            "hostIP": self._host,
            "containerStatuses": without_nulls([container.status() for container in containers]),
        }
        await self._report(pod, status, {"ContainersReady": up, "Ready": up and gates_open})
        return end

    async def _report(self, pod: _WholePod, status: Json, conditions: dict[str, bool]) -> None:
        news = {name: value for name, value in status.items() if pod.status.get(name) != value}
        known = {(each["type"], each["status"]) for each in pod.status.get("conditions", ())}
        if changed := [
            {"type": kind, "status": str(holds), "lastTransitionTime": timestamp(clock.now())}
            for kind, holds in conditions.items()
            if (kind, str(holds)) not in known
        ]:
            news["conditions"] = changed
        if news:
            patch = {"metadata": pod.preconditions, "status": news}
            await self._client.patch(PODS.at(*pod.key, "status"), patch, "strategic-merge")


async def _simulate(layout: Layout) -> None:
    async def node(number: int, name: str) -> None:
        async with Client(find_cluster(layout.kubeconfig(name)), rate=500, burst=500) as client:
            await SimulatedNode(name, number, client).run(layout.cri_socket(name))

    await asyncio.gather(*itertools.starmap(node, enumerate(layout.node_names, 1)))


if __name__ == "__main__":
    asyncio.run(_simulate(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Layout)))
