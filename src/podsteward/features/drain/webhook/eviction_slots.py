"""Takes an eviction's slot before its pod is marked: in its budget, or else under our own cap."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

import msgspec

from podsteward.core import traffic
from podsteward.core.objects import Object, OwnerReference
from podsteward.core.pod import Pod
from podsteward.core.verdict import Deny, Verdict
from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.features.drain.hooks import TIMEOUT_SECONDS
from podsteward.features.drain.replacing import read_deployment, replacement_for
from podsteward.features.drain.rules.budget import eviction_cap as cap
from podsteward.features.drain.rules.budget.eviction_cap import Reservation, reservations_on
from podsteward.features.drain.rules.pod.records import Replacement, awaited, mark_of
from podsteward.features.drain.rules.pod.release import is_released
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict, Forbidden
from podsteward.kube.resources import DISRUPTION_BUDGETS, LEASES, PODS, REPLICA_SETS, resource_of
from podsteward.runtime import clock
from podsteward.runtime.scales import Scales
from podsteward.workloads.availability import eviction_cap
from podsteward.workloads.budgets import (
    DisruptionBudget,
    Reserve,
    budgets_of,
    claim_slot,
)
from podsteward.workloads.kinds import (
    REPLICA_SET,
    WorkloadName,
    custom_owner,
    kind_of,
    top_owner,
    workload_of,
)

BUSY = Deny("Busy", "too many evictions and deletions wait for their turn; retry", code=429)
_RESERVE_SECONDS = TIMEOUT_SECONDS / 2


class EvictionSlots:
    """EvictionSlots gives an eviction its place in a disruption budget, or under the cap.

    Each reservation names a version, so two replicas never give the same one.
    """

    def __init__(self, client: Client, *, home: str) -> None:
        self._client, self._home = client, home
        # `kubectl drain` evicts a whole node at once. Racing for one object would take for ever.
        self._turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._lease_turn, self._scales = asyncio.Lock(), Scales(client)

    async def reserve(
        self, pod: Pod, *, replace_first: bool | None = None, sleeps: bool = False
    ) -> Verdict | Replacement | None:
        """Take the pod's slot and return None, or return the eviction's answer.

        If the pod should wait for a replacement, return that. The leader takes its slot later. A pod
        that `sleeps` and needs none is left to the API server's own look at its budget.
        """
        try:
            async with asyncio.timeout(_RESERVE_SECONDS), self._turn_of(pod):
                while True:
                    with suppress(Conflict):
                        return await self._try(pod, replace_first, sleeps)
        except TimeoutError:
            return BUSY

    async def before_delete(self, pod: Pod, *, replace_first: bool | None) -> Replacement | None:
        """Return the replacement that a plain delete should wait for. No budget or cap binds it."""
        if replace_first is False or not (deployment := await read_deployment(self._client, pod)):
            return None
        found = await replacement_for(
            self._client, pod, deployment, None, anywhere=bool(replace_first), always=False
        )
        return found if isinstance(found, Replacement) else None

    def _turn_of(self, pod: Pod) -> asyncio.Lock:
        return self._turns.setdefault(workload_of(pod) or pod.namespace, asyncio.Lock())

    async def _try(
        self, pod: Pod, asked: bool | None, sleeps: bool
    ) -> Verdict | Replacement | None:
        listed = await self._client.list_all(DISRUPTION_BUDGETS.at(pod.namespace), DisruptionBudget)
        budgets = budgets_of(pod, listed)
        may_replace = asked is not False and len(budgets) < 2
        deployment = await read_deployment(self._client, pod) if may_replace else None

        async def wish(leaving: Collection[str]) -> Replacement | str:
            if deployment is None:
                return ""
            budget = budgets[0] if budgets else None
            return await replacement_for(
                self._client,
                pod,
                deployment,
                budget,
                leaving,
                anywhere=bool(asked),
                always=bool(asked),
            )

        if budgets:
            found = await wish(budgets[0].status.disrupted_pods)
            if not isinstance(found, Replacement):
                return None if sleeps else await self._take_slot(pod, budgets, found)
        if pod.controller is None or (
            mark_of(pod) and (traffic.closed_by_us(pod) or is_released(pod))
        ):
            return None  # It has no siblings, or this eviction begins nothing.
        if sleeps and deployment is None:
            return None
        if deployment and deployment.spec.replicas == deployment.status.available_replicas == 1:
            found = await wish(())  # Nor does it have a sibling to race with.
            return found if isinstance(found, Replacement) else None
        owners = await self._owners(pod)
        workload = WorkloadName(pod.namespace, owners[-1].kind, owners[-1].name)
        held = await self._reservations(workload)  # First: whoever is missing by now is marked.
        taken = await self._taken(workload, held) - {pod.uid}
        if not (sleeps or budgets) and len(taken) >= (limit := await self._limit(pod, owners)):
            return cap.over_the_cap(workload, limit)
        found = found if budgets else await wish(taken)
        if isinstance(found, Replacement) and taken:
            return cap.one_at_a_time(workload)
        until = clock.now() + cap.RESERVATION_LASTS
        await self._add(Reservation(workload, pod.name, pod.uid, until), held)
        return found if isinstance(found, Replacement) else None

    async def _take_slot(
        self, pod: Pod, budgets: Sequence[DisruptionBudget], no_replacement: str
    ) -> Verdict | None:
        slot = claim_slot(pod, budgets, now=clock.now())
        if isinstance(slot, Reserve):  # Only now is the list worth its cost.
            evicted = await self._being_evicted(pod.namespace)
            others = (each for each in evicted if each.uid != pod.uid and not awaited(each))
            slot = claim_slot(pod, budgets, others, now=clock.now())
        if isinstance(slot, Deny) and no_replacement:
            return replace(slot, message=f"{slot.message} ({no_replacement})")
        if not isinstance(slot, Reserve):
            return slot
        await self._client.patch(DISRUPTION_BUDGETS.at(*slot.budget.key, "status"), slot.patch)
        return None

    async def _reservations(self, workload: WorkloadName) -> list[Reservation]:
        lease = await self._client.find(LEASES.at(self._home, keys.EVICTIONS_LEASE), Object)
        return [
            each for each in reservations_on(lease, now=clock.now()) if each.workload == workload
        ]

    async def _add(self, new: Reservation, seen: Collection[Reservation]) -> None:
        """Add a reservation, unless its workload has got one that we have not `seen`."""
        async with self._lease_turn:
            path = LEASES.at(self._home, keys.EVICTIONS_LEASE)
            lease = await self._client.find(path, Object)
            held = [each for each in reservations_on(lease, now=clock.now()) if each.uid != new.uid]
            if any(each.workload == new.workload and each not in seen for each in held):
                raise Conflict("another replica has been first")
            notes = {"annotations": {keys.RESERVATIONS: msgspec.json.encode([*held, new]).decode()}}
            if lease:
                await self._client.patch(path, {"metadata": lease.preconditions | notes})
            else:
                manifest = LEASES.manifest({"name": keys.EVICTIONS_LEASE} | notes)
                await self._client.create(LEASES.at(self._home), manifest)

    async def _being_evicted(self, namespace: str) -> list[Pod]:
        query = {"labelSelector": keys.TO_DELETE}
        marked = await self._client.list_all(PODS.at(namespace), Pod, query)
        return cap.being_evicted(marked, now=clock.now())

    async def _taken(self, workload: WorkloadName, held: list[Reservation]) -> set[str]:
        """Return the UIDs of the pods that hold a place. One that is gone has given its place back."""
        evicted = await self._being_evicted(workload.namespace)
        tops = {
            owner: (await self._owners(pod))[-1]
            for owner, pod in {pod.controller: pod for pod in evicted if pod.controller}.items()
        }
        taken = {
            pod.uid
            for pod in evicted
            if pod.controller and (top := tops[pod.controller])
            if (top.kind, top.name) == (workload.kind, workload.name)
        }
        unmarked = [each for each in held if each.uid not in taken]
        paths = (PODS.at(workload.namespace, each.pod) for each in unmarked)
        found = await asyncio.gather(*(self._client.find(path, Pod) for path in paths))
        active = {each.uid for each in found if each and each.active}
        return taken | (active & {each.uid for each in unmarked})

    async def _owners(self, pod: Pod) -> list[OwnerReference]:
        """Return a pod's workload, after its ReplicaSet if that is not a Deployment's."""
        top = top_owner(pod) or OwnerReference()
        if kind_of(top) is REPLICA_SET:
            with suppress(Forbidden):  # Each ReplicaSet then has a cap of its own.
                found = await self._client.find(REPLICA_SETS.at(pod.namespace, top.name), Object)
                return [top, found.controller] if found and found.controller else [top]
        return [top]

    async def _limit(self, pod: Pod, owners: Sequence[OwnerReference]) -> int:
        kind = custom_owner(owners) or kind_of(owners[-1])
        if not (kind and kind.strategy):
            return eviction_cap(kind, None)
        if kind.custom:
            return eviction_cap(kind, await self._scales.read(pod.namespace, owners[-1]))
        path = resource_of(kind).at(pod.namespace, owners[-1].name)
        return eviction_cap(kind, await self._client.find(path, Workload))
