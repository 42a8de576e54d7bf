"""Creates a leaving pod's replacement, and follows it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.features.drain.rules.budget import replacement as rules
from podsteward.features.drain.rules.pod.mark import CHEAPEST
from podsteward.features.drain.rules.pod.records import Mark, Replacement, labelled
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict, Forbidden, Invalid, NotFound
from podsteward.kube.resources import (
    DISRUPTION_BUDGETS,
    PODS,
    REPLICA_SETS,
)
from podsteward.runtime import clock
from podsteward.runtime.store import Index
from podsteward.runtime.workloads import Workloads
from podsteward.workloads.budgets import DisruptionBudget, Reserve, claim_slot
from podsteward.workloads.kinds import (
    DEPLOYMENT,
    REPLICA_SET,
    is_controlled_by,
    kind_of,
)

_MAX_ATTEMPTS = 3  # With the webhook down, the ReplicaSet deletes each pod that we add.
_CACHE_LAG = timedelta(seconds=5)


@dataclass(slots=True)
class _Attempts:
    """_Attempts is the pods that this leader has created for one mark."""

    started: datetime
    count: int = 0
    next_from: datetime | None = None


class Replacements:
    """Replacements creates a leaving pod's replacement, and tells how far that has come."""

    def __init__(self, client: Client, workloads: Workloads, by_owner: Index[Pod]) -> None:
        self._client, self._workloads, self._by_owner = client, workloads, by_owner
        self._replica_sets = workloads.stores[REPLICA_SET].index(
            lambda each: owner.uid if (owner := each.controller) else None
        )
        self._attempts: dict[str, _Attempts] = {}  # By the old pod's UID.

    def forget(self, pod: Pod) -> None:
        self._attempts.pop(pod.uid, None)

    def deployment_above(self, pod: Pod) -> Workload | None:
        lineage = list(self._workloads.lineage(pod))[:2]
        found = next((each for owner, each in lineage if kind_of(owner) is DEPLOYMENT), None)
        return found if found and not found.terminating else None

    def scaler_of(self, pod: Pod) -> Workload | None:
        """Return the pod's Deployment, or else its ReplicaSet."""
        owner = self._workloads.owner(pod) if is_controlled_by(pod, REPLICA_SET) else None
        if owner and not is_controlled_by(owner, DEPLOYMENT):
            return None if owner.terminating else owner
        return self.deployment_above(pod)

    def pods_of(self, scaler: Workload) -> list[Pod]:
        """Return the pods of its ReplicaSets, or its own. That leaves out those that are released."""
        owners = self._replica_sets[scaler.uid] or [scaler]
        return [each for owner in owners for each in self._by_owner[owner.uid]]

    async def start(self, pod: Pod, mark: Mark, *, now: datetime) -> tuple[str, str]:
        """Add a pod to the ReplicaSet, if it would lack one without its marked pods.

        Return the new pod's name, or else why it was refused. Both are empty if none is due.
        """
        owner, attempts = self._workloads.owner(pod), self._attempts.get(pod.uid)
        if not (owner and is_controlled_by(pod, REPLICA_SET)):
            return "", ""
        if attempts is None or attempts.started != mark.started:
            attempts = self._attempts[pod.uid] = _Attempts(mark.started)
        staying = sum(each.active and not labelled(each) for each in self._by_owner[owner.uid])
        is_due = attempts.count < _MAX_ATTEMPTS and now >= (attempts.next_from or now)
        if not is_due or staying >= REPLICA_SET.size(owner):
            return "", ""
        whole = await self._client.get(REPLICA_SETS.at(*owner.key), Json)
        new = rules.new_pod(pod, mark, whole, attempts.count)
        try:
            with suppress(Conflict):  # An earlier leader has made it.
                await self._client.create(PODS.at(pod.namespace), new)
        except (Forbidden, Invalid) as refusal:
            attempts.count = _MAX_ATTEMPTS
            return "", str(refusal)
        attempts.count, attempts.next_from = attempts.count + 1, clock.now() + _CACHE_LAG
        return new["metadata"]["name"], ""

    async def dismiss(self, pod: Pod) -> None:
        """Have the ReplicaSet choose the replacement of a pod that stays, and not that pod."""
        for each in list(self._by_owner[pod.controller.uid if pod.controller else ""]):
            if each.active and each.annotations.get(keys.REPLACES) == pod.name:
                cost = {"uid": each.uid, "annotations": {keys.DELETION_COST: CHEAPEST}}
                with suppress(Conflict, NotFound):
                    await self._client.patch(PODS.at(*each.key), {"metadata": cost})

    async def missing(self, pod: Pod, mark: Mark, record: Replacement, *, now: datetime) -> str:
        """Say what the pod waits for. If nothing, an evicted one has been given its budget's slot."""
        deployment = self.scaler_of(pod)
        if deployment is None or not deployment.spec.replicas:
            return ""
        lack = rules.missing(record, deployment, self.pods_of(deployment), now=now)
        if lack or mark.verb != "evict" or deployment.spec.replicas <= record.others:
            return lack  # A delete needs no slot, and nor does a scale-down.
        budgets = await self._client.list_all(
            DISRUPTION_BUDGETS.at(pod.namespace), DisruptionBudget
        )
        slot = claim_slot(pod, budgets, now=now)
        if isinstance(slot, Reserve):
            await self._client.patch(DISRUPTION_BUDGETS.at(*slot.budget.key, "status"), slot.patch)
        elif slot:
            return "its disruption budget had no slot"
        return ""
