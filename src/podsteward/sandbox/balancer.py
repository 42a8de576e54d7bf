"""A small TCP balancer that lags, as real ones do, and the example of the finalizer protocol.

The protocol has two rules:

1. Put a finalizer with KusionStack's prefix on a pod *before* sending it traffic.
2. When the pod's gate closes, stop the traffic, let it finish, and only *then* take it off.

Given a Service, it follows the rule of AWS's and GKE's balancers instead, which read no gate: it
keeps each endpoint that is not terminating, as long as the pod's containers are ready.

To try it: python -m podsteward.sandbox.balancer NAMESPACE app=web 8080
"""

import asyncio
import itertools
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.objects import Key, Object, View
from podsteward.core.pod import Pod
from podsteward.kube.client import Client
from podsteward.kube.config import find_cluster
from podsteward.kube.resources import ENDPOINT_SLICES, PODS
from podsteward.runtime import clock
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running
from podsteward.runtime.queue import WorkQueue

FINALIZER = "prot.podopslifecycle.kusionstack.io/example-balancer"
_CONNECT_SECONDS = 3  # Long enough that a stall of our own is not blamed on a backend.


class _Target(View, frozen=True):
    uid: str = ""


class _Conditions(View, frozen=True):
    terminating: bool = False


class _Endpoint(View, frozen=True):
    target_ref: _Target = _Target()
    conditions: _Conditions = _Conditions()


class _Slice(Object, frozen=True):
    endpoints: tuple[_Endpoint, ...] | None = None

    def keeps(self, pod: Pod) -> bool:
        listed = (each for each in self.endpoints or () if each.target_ref.uid == pod.uid)
        return pod.containers_ready and any(not each.conditions.terminating for each in listed)


def _is_in_service(pod: Pod) -> bool:
    gate = pod.condition(traffic.GATE)
    return pod.active and pod.ready and (gate is None or gate.status == "True")


class Balancer:
    """Balancer spreads requests over a set of pods, and is late to drop one, as real balancers are."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        selector: str,
        port: int,
        *,
        lag: Callable[[], float],
        hold: bool,
        service: str = "",
    ) -> None:
        """`lag` gives the seconds that it takes to drop a backend. With `hold`, it says when it has."""
        self.address = ("127.0.0.1", 0)
        self.backends: dict[str, str] = {}  # Pod UID to IP.
        self.released: dict[str, datetime] = {}  # When each pod's finalizer came off.
        self._client, self._port, self._lag, self._hold = client, port, lag, hold
        self._pods = Informer(client, PODS, Pod, namespace=namespace, labels=selector)
        owned = f"kubernetes.io/service-name={service}"
        self._slices = Informer(client, ENDPOINT_SLICES, _Slice, namespace=namespace, labels=owned)
        self._service = service
        self._queue: WorkQueue[tuple[Key, str]] = WorkQueue("balancer", self._reconcile, workers=8)
        self._drop_at: dict[str, datetime] = {}
        self._connections: Counter[str] = Counter()
        self._turns = itertools.count()

    async def run(self) -> None:
        self._pods.subscribe(lambda *both: self._changed(*filter(None, both)))
        self._slices.subscribe(lambda *_: self._changed(*self._pods))
        async with await asyncio.start_server(self._forward, *self.address) as server:
            self.address = server.sockets[0].getsockname()
            async with running(self._pods.run, *([self._slices.run] if self._service else [])):
                await self._queue.run()

    def _changed(self, *versions: Pod) -> None:
        for pod in versions:
            self._queue.add((pod.key, pod.uid))

    def _wants_traffic(self, pod: Pod) -> bool:
        return (
            any(each.keeps(pod) for each in self._slices) if self._service else _is_in_service(pod)
        )

    async def _reconcile(self, which: tuple[Key, str]) -> datetime | None:
        (key, uid), now = which, clock.now()
        pod = self._pods.get(key)
        pod = pod if pod and pod.uid == uid else None
        held = pod is not None and FINALIZER in pod.metadata.finalizers
        if pod and self._wants_traffic(pod):
            self._drop_at.pop(uid, None)
            if self._hold and not held:
                await self._set_finalizers(pod, [*pod.metadata.finalizers, FINALIZER])
            self.backends[uid] = pod.status.pod_ip
            return None
        if uid in self.backends:
            if now < (due := self._drop_at.setdefault(uid, now + timedelta(seconds=self._lag()))):
                return due
            del self.backends[uid], self._drop_at[uid]
        if self._connections[uid]:
            return now + timedelta(seconds=0.05)
        if pod and held:
            await self._set_finalizers(pod, [f for f in pod.metadata.finalizers if f != FINALIZER])
            self.released[uid] = now
        return None

    async def _set_finalizers(self, pod: Pod, finalizers: list[str]) -> None:
        await self._client.patch(
            PODS.at(*pod.key), {"metadata": pod.preconditions | {"finalizers": finalizers}}
        )

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not self.backends:
            return writer.close()
        uid, ip = list(self.backends.items())[next(self._turns) % len(self.backends)]
        self._connections[uid] += 1
        try:
            with suppress(OSError):
                there = await asyncio.wait_for(
                    asyncio.open_connection(ip, self._port), _CONNECT_SECONDS
                )
                await asyncio.gather(_pipe(reader, there[1]), _pipe(there[0], writer))
        finally:
            self._connections -= Counter([uid])
            writer.close()
        return None


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()


async def _main(namespace: str, selector: str, port: str) -> None:
    async with Client(find_cluster()) as client:
        balancer = Balancer(client, namespace, selector, int(port), lag=lambda: 3, hold=True)
        balancer.address = ("127.0.0.1", int(port))
        await balancer.run()


if __name__ == "__main__":
    if len(sys.argv) != 4 or not sys.argv[3].isdigit():
        sys.exit(__doc__)
    with suppress(KeyboardInterrupt):
        asyncio.run(_main(*sys.argv[1:]))
