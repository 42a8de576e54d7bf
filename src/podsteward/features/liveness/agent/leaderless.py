"""Decides when an agent may restart a container without a grant."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from podsteward.core.errors import Problem
from podsteward.core.lease import LEADER_LEASE, Lease
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.features.liveness.rules.restart import paused
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError
from podsteward.kube.pacing import jittered
from podsteward.kube.resources import LEASES
from podsteward.runtime.store import Store

_READ_SECONDS = 5


@dataclass(slots=True)
class _Waiter:
    since: float
    patience: float
    in_line_until: float = float("-inf")  # Whoever came later lets it go first.


class LeaderlessFallback:
    """LeaderlessFallback lets an agent restart containers one at a time while no leader answers.

    A leader that renews its Lease has seen every stored request: its silence means "wait".
    """

    def __init__(
        self,
        settings: LivenessSettings,
        client: Client,
        home: str,
        paused_namespaces: Store[Object],
    ) -> None:
        self._settings, self._client, self._home = settings, client.unthrottled(), home
        self._waiters: dict[object, _Waiter] = {}
        self._paused = paused_namespaces  # As last seen: an outage does not unpause.
        self._lease_version: str | None = None
        self._leader_seen = float("-inf")
        self._turn: tuple[object, float] | None = None  # Who restarted alone, and until when.

    async def run(self) -> None:
        while True:
            await asyncio.sleep(jittered(self._settings.alone_after_seconds / 10))
            if self._waiters:
                await self._look()

    def forget(self, who: object) -> None:
        self._waiters.pop(who, None)

    def release(self, who: object) -> None:
        """End a container's turn, as it is healthy or gone."""
        self.forget(who)
        if self._turn and self._turn[0] is who:
            self._turn = None

    async def take_turn(
        self, who: object, pod: Pod, *, heard: bool, period: float, seconds: float
    ) -> bool:
        """Return whether this container may restart now without a grant.

        A failing container asks once in each `period`, and its turn would last `seconds`.

        `heard` is whether the request reached the API, where a leader would see it.
        """
        if not self._is_next(who, pod, heard=heard, period=period):
            return False
        await self._look()
        if not self._is_next(who, pod, heard=heard, period=period):
            return False
        self._turn = (who, asyncio.get_running_loop().time() + seconds)
        return True

    def _is_next(self, who: object, pod: Pod, *, heard: bool, period: float) -> bool:
        """Return whether it is this container's turn.

        The longest wait goes first, or two containers with quick probes could starve a third.
        """
        now = asyncio.get_running_loop().time()
        # The jitter keeps the nodes of a cluster from all restarting in the same second.
        patience = jittered(self._settings.alone_after_seconds)
        waiter = self._waiters.setdefault(who, _Waiter(now, patience))
        silent_since = max(waiter.since, self._leader_seen) if heard else waiter.since
        if now - silent_since < waiter.patience or self._is_paused(pod):
            waiter.in_line_until = now
            return False
        # A place lapses, as a container whose probe has begun to err asks no more.
        waiter.in_line_until = now + period + self._settings.slot_seconds
        return not (self._turn and now < self._turn[1]) and not any(
            other.since < waiter.since and now < other.in_line_until
            for other in self._waiters.values()
        )

    def _is_paused(self, pod: Pod) -> bool:
        namespaces = (self._paused.get(("", name)) for name in (pod.namespace, self._home))
        return self._settings.paused or paused(pod) or any(namespaces)

    async def _look(self) -> None:
        with suppress(ApiError, Problem, TimeoutError):
            async with asyncio.timeout(_READ_SECONDS):
                lease = await self._client.find(LEASES.at(self._home, LEADER_LEASE), Lease)
                version = lease.metadata.resource_version if lease else ""
                if self._lease_version not in (None, version):
                    self._leader_seen = asyncio.get_running_loop().time()
                self._lease_version = version
