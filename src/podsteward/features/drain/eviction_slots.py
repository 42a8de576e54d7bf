"""Takes an eviction's slot before its pod is marked: in its budget, or else under our own cap."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

import msgspec

from podsteward.core import traffic
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.verdict import Deny, Verdict
from podsteward.core.workload import Workload, WorkloadName, workload_of
from podsteward.features.drain import keys
from podsteward.features.drain.hooks import TIMEOUT_SECONDS
from podsteward.features.drain.replacements import replacement_for
from podsteward.features.drain.rules import eviction_cap as cap
from podsteward.features.drain.rules.disruption import (
    DisruptionBudget,
    Reserve,
    budgets_of,
    claim_slot,
)
from podsteward.features.drain.rules.eviction_cap import Reservation
from podsteward.features.drain.rules.mark import mark_of
from podsteward.features.drain.rules.release import is_released
from podsteward.features.drain.rules.replacement import Replacement
from podsteward.kube import resources
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict
from podsteward.kube.resources import DISRUPTION_BUDGETS, LEASES, PODS
from podsteward.runtime import clock

_RESERVE_SECONDS = TIMEOUT_SECONDS / 2
_ROLLING = {
    each.kind: each
    for each in (resources.DEPLOYMENTS, resources.STATEFUL_SETS, resources.DAEMON_SETS)
}


class EvictionSlots:
    """EvictionSlots gives an eviction its place in a disruption budget, or under the cap.



    Each reservation names a version, so two replicas never give the same one.
    """

    def __init__(self, client: Client, *, home: str) -> None:
        self._client, self._home = client, home
        # `kubectl drain` evicts a whole node at once. Racing for one object would take for ever.
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._lease_turn = asyncio.Lock()

    async def reserve(
        self, pod: Pod, *, replace_first: bool | None = None
    ) -> Verdict | Replacement | None:
        """Take the pod's slot and return None, or return the eviction's answer.

        If the pod should wait for a replacement, return that. The leader takes its slot later.
        """
        try:
            async with (
                asyncio.timeout(_RESERVE_SECONDS),
                self._turns.setdefault(pod.namespace, asyncio.Lock()),
            ):
                while True:
                    with suppress(Conflict):
                        return await self._try(pod, replace_first)
        except TimeoutError:
            return Deny("Busy", "too many evictions wait for their turn; retry", code=429)

    async def _try(self, pod: Pod, asked: bool | None) -> Verdict | Replacement | None:
        listed = await self._client.list_all(DISRUPTION_BUDGETS.at(pod.namespace), DisruptionBudget)
        workload = workload_of(pod)
        if not (budgets := budgets_of(pod, listed)):
            if workload is None or (
                mark_of(pod) and (traffic.closed_by_us(pod) or is_released(pod))
            ):
                return None  # It has no siblings, or this eviction begins nothing.
            return await self._take_place(pod, workload, asked)
        leaving = budgets[0].status.disrupted_pods
        wish = await replacement_for(self._client, pod, budgets, asked=asked, leaving=leaving)
        if workload and isinstance(wish, Replacement):
            return await self._take_place(pod, workload, asked, wish)
        slot = claim_slot(pod, budgets, now=clock.now())
        if not isinstance(slot, Reserve):
            return (
                replace(slot, message=f"{slot.message} ({wish})")
                if isinstance(slot, Deny) and wish
                else slot
            )
        await self._client.patch(DISRUPTION_BUDGETS.at(*slot.budget.key, "status"), slot.patch)
        return None

    async def _take_place(
        self, pod: Pod, workload: WorkloadName, asked: bool | None, wish: Replacement | None = None
    ) -> Deny | Replacement | None:
        """Take a place under the cap. A pod that waits for a replacement must have the only one."""
        async with self._lease_turn:
            # The Lease is read first: whoever is missing from it by now has been marked.
            path, now = LEASES.at(self._home, keys.EVICTIONS_LEASE), clock.now()
            lease = await self._client.find(path, Object)
            held = [
                each for each in _reservations(lease) if now < each.until and each.uid != pod.uid
            ]
            taken, limit = await asyncio.gather(self._taken(workload, held), self._limit(workload))
            taken.discard(pod.uid)
            if not wish and len(taken) >= limit:
                return cap.over_the_cap(workload, limit)
            found = wish or await replacement_for(self._client, pod, (), asked=asked, leaving=taken)
            if isinstance(found, Replacement) and taken:
                return cap.one_at_a_time(workload)
            held.append(Reservation(workload, pod.name, pod.uid, now + cap.RESERVATION_LASTS))
            notes = {"annotations": {keys.RESERVATIONS: msgspec.json.encode(held).decode()}}
            if lease:
                await self._client.patch(path, {"metadata": lease.preconditions | notes})
            else:
                new = LEASES.manifest({"name": keys.EVICTIONS_LEASE} | notes)
                await self._client.create(LEASES.at(self._home), new)
            return found if isinstance(found, Replacement) else None

    async def _taken(self, workload: WorkloadName, held: list[Reservation]) -> set[str]:
        """Return the UIDs of the pods that hold a place. One that is gone has given its place back."""
        query = {"labelSelector": keys.TO_DELETE}
        marked = await self._client.list_all(PODS.at(workload.namespace), Pod, query)
        taken = cap.being_evicted(marked, workload, now=clock.now())
        for each in held:
            if each.workload == workload and each.uid not in taken:
                found = await self._client.find(PODS.at(workload.namespace, each.pod), Pod)
                taken |= {each.uid} if found and found.uid == each.uid and found.active else set()
        return taken

    async def _limit(self, workload: WorkloadName) -> int:
        kind = _ROLLING.get(workload.kind)
        path = kind and kind.at(workload.namespace, workload.name)
        found = await self._client.find(path, Workload) if path else None
        return cap.eviction_cap(workload.kind, found)


def _reservations(lease: Object | None) -> list[Reservation]:
    text = lease.annotations.get(keys.RESERVATIONS, "") if lease else ""
    try:
        return msgspec.json.decode(text, type=list[Reservation])
    except msgspec.DecodeError:
        return []
