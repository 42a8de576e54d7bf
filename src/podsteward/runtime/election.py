"""Leader election on a Lease. It is not a fence, so every write still carries a precondition."""

import asyncio
import socket
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress

from podsteward.core.errors import Problem
from podsteward.core.lease import BLOCKED, STUCK, Lease
from podsteward.core.objects import Json, micro_timestamp
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, Conflict
from podsteward.kube.pacing import jittered
from podsteward.kube.resources import LEASES
from podsteward.runtime import clock, metrics, stuck
from podsteward.runtime.logs import Log

log = Log(__name__)


class LeadershipLost(Exception):
    pass


class Election:
    """Election takes, renews and releases the leader's Lease."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        *,
        duration: int = 15,
        blocked: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        self._blocked = blocked
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.leading = False
        self._client = client.unthrottled()
        self._namespace, self._name = namespace, name
        self._path = LEASES.at(namespace, name)
        # At 15 s these are client-go's 10 s and 2 s.
        self._duration, self._renew_within, self._retry = duration, duration * 2 / 3, duration / 7.5
        self._seen = ("", 0.0)  # The last version, and when we first saw it.
        self._renewed = 0.0
        metrics.LEADER.labels(name).set_function(lambda: self.leading)

    async def try_acquire(self) -> bool:
        started = asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(self._renew_within / 2):
                if not await self._write():
                    return False
        except Conflict:
            return False
        except (ApiError, Problem, TimeoutError) as error:
            log.warning("cannot write the Lease", lease=self._name, error=str(error) or "timed out")
            return False
        if not self.leading:
            log.info("leading", lease=self._name, identity=self.identity)
        self.leading, self._renewed = True, started
        return True

    async def acquire(self) -> None:
        while not await self.try_acquire():
            await asyncio.sleep(jittered(self._retry / 2))

    async def hold(self) -> None:
        """Renew for ever. Raises LeadershipLost well before anybody else may take over."""
        try:
            while True:
                async with asyncio.timeout_at(self._renewed + self._renew_within):
                    await asyncio.sleep(self._retry)
                    await self.acquire()
        except TimeoutError:
            self.leading = False
            raise LeadershipLost from None

    async def release(self) -> None:
        """Let a successor start at once. Call it only when all workers have stopped."""
        self.leading = False
        with suppress(ApiError, Problem, TimeoutError):
            async with asyncio.timeout(self._retry):
                ours = {"op": "test", "path": "/spec/holderIdentity", "value": self.identity}
                await self._client.patch(
                    self._path, [ours, ours | {"op": "add", "value": ""}], "json"
                )

    async def _write(self) -> bool:
        lease = await self._client.find(self._path, Lease)
        stamp = micro_timestamp(clock.now())
        spec: Json = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self._duration,
            "renewTime": stamp,
        }
        if lease is None:
            new = LEASES.manifest({"name": self._name}, spec=spec | {"acquireTime": stamp})
            await self._client.create(LEASES.at(self._namespace), new)
            return True
        if lease.spec.holder_identity != self.identity:
            if lease.spec.holder_identity and not self._expired(lease):
                return False
            spec |= {"acquireTime": stamp, "leaseTransitions": lease.spec.lease_transitions + 1}
        notes = {STUCK: stuck.summary() or None, BLOCKED: " ".join(self._blocked()) or None}
        metadata = lease.preconditions | {"annotations": notes}
        await self._client.patch(self._path, {"metadata": metadata, "spec": spec})
        return True

    def _expired(self, lease: Lease) -> bool:
        """Return whether the Lease has lapsed, timed on our own clock so that skew cannot steal it."""
        now = asyncio.get_running_loop().time()
        if self._seen[0] != lease.metadata.resource_version:
            self._seen = (lease.metadata.resource_version, now)
        return now - self._seen[1] >= lease.spec.lease_duration_seconds
