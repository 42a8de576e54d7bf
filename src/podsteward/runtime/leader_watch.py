"""Tells a webhook replica whether a controller leads."""

import asyncio

from podsteward.core.lease import BLOCKED, LEADER_LEASE, Lease
from podsteward.core.objects import EPOCH
from podsteward.kube.client import Client
from podsteward.kube.resources import LEASES
from podsteward.runtime import clock
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.fresh import SharedRead

HANDOVER_SECONDS = 5  # A standby takes a released Lease within about a second.
ABSENCE_SECONDS = 30  # A takeover, or a restart of the only controller, is over by then.
_WAIT_SECONDS = 2  # A review has three.


class LeaderWatch:
    """LeaderWatch tells from the leader's Lease whether one of its controllers is at work.

    It times each renewal on our own clock, so that skew does not matter.
    """

    def __init__(self, cluster: Cluster, client: Client, *, home: str, controller: str) -> None:
        self._controller = controller
        self._client = client.unthrottled().within(_WAIT_SECONDS)
        self._path = LEASES.at(home, LEADER_LEASE)
        self._seen: Lease | None = None
        self._alive_until = self._handover_until = self._renewed = float("-inf")
        self._read = SharedRead(self._read_live, interval=0.1)
        leases = cluster.store(
            LEASES, Lease, namespace=home, fields=f"metadata.name={LEADER_LEASE}"
        )
        leases.subscribe(lambda _, new: self._observe(new))

    async def is_alive(self) -> bool:
        """Return whether one leads. A no is confirmed by a live read, and waits out a handover."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _WAIT_SECONDS
        while loop.time() >= self._alive_until:
            await self._read.wait(max(0, deadline - loop.time()))
            if loop.time() >= min(deadline, self._handover_until):
                break
        return loop.time() < self._alive_until and not self._blocked

    async def is_expected(self) -> bool:
        """Return whether one leads, or did so lately that a successor is likely."""
        lately = asyncio.get_running_loop().time() < self._renewed + ABSENCE_SECONDS
        return (lately and not self._blocked) or await self.is_alive()

    @property
    def _blocked(self) -> bool:
        return self._controller in (self._seen or Lease()).annotations.get(BLOCKED, "").split()

    async def _read_live(self) -> None:
        self._observe(await self._client.find(self._path, Lease))

    def _observe(self, lease: Lease | None) -> None:
        before, self._seen = self._seen, lease
        now = asyncio.get_running_loop().time()
        if lease and (before is None or lease.spec.renew_time != before.spec.renew_time):
            age = (clock.now() - (lease.spec.renew_time or EPOCH)).total_seconds()
            self._renewed = now if before else now - max(0, age)
        if lease is None or not lease.spec.holder_identity:
            if now < self._alive_until:
                self._handover_until = now + HANDOVER_SECONDS
            self._alive_until = float("-inf")
        elif before is None:
            left = min(clock.seconds_until(lease.expires), lease.spec.lease_duration_seconds)
            self._alive_until = now + left
        elif lease.spec != before.spec:
            self._alive_until = now + lease.spec.lease_duration_seconds
