"""Gathers the facts for starting a replacement first: the webhook's live, and the leader's from caches."""

from collections.abc import Collection, Sequence
from datetime import datetime

from podsteward.core.details import DetailedPod, DetailedWorkload
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload, workload_of
from podsteward.features.drain.rules import replacement as rules
from podsteward.features.drain.rules.disruption import DisruptionBudget, Reserve, claim_slot
from podsteward.features.drain.rules.mark import labelled
from podsteward.features.drain.rules.replacement import (
    Replacement,
    VolumeClaim,
)
from podsteward.kube.client import Client
from podsteward.kube.resources import (
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
)
from podsteward.runtime import clock
from podsteward.runtime.store import Index
from podsteward.runtime.workloads import Workloads

# A Deployment's status lags, and counts draining pods that have no gate. So few are counted afresh.
_FEW = 5


async def replacement_for(
    client: Client,
    pod: Pod,
    budgets: Sequence[DisruptionBudget],
    *,
    asked: bool | None,
    leaving: Collection[str],
) -> Replacement | str:
    """Return the replacement that an eviction should wait for, or else why not, if one would help.

    `asked` is the pod's annotation. `leaving` has the names or UIDs of pods that are being evicted.
    """
    workload = workload_of(pod)
    if workload is None or workload.kind != "Deployment" or asked is False:
        return ""
    if labelled(pod) or not pod.ready:
        return ""
    if failure := rules.recent_failure(pod, now=clock.now()):
        return failure
    deployment = await client.find(DEPLOYMENTS.at(pod.namespace, workload.name), DetailedWorkload)
    if deployment is None or deployment.terminating or not deployment.spec.replicas:
        return ""
    others = max(0, deployment.status.available_replicas - 1)
    if not (asked or any(rules.needs_one_more(each, deployment) for each in budgets)):
        if others - len(leaving) > _FEW or await _another_serves(client, pod, deployment, leaving):
            return ""
        others = 0
    obstacle = rules.budget_obstacle(budgets, deployment)
    if not (obstacle or asked):
        spec = (await client.get(PODS.at(*pod.key), DetailedPod)).spec
        claims = {
            name: await client.find(PERSISTENT_VOLUME_CLAIMS.at(pod.namespace, name), VolumeClaim)
            for name in rules.claim_names(spec)
        }
        obstacle = rules.second_copy_obstacle(deployment, spec, claims)
    return (
        f"no replacement is started first, as {obstacle}"
        if obstacle
        else Replacement(pod.uid, others)
    )


async def _another_serves(
    client: Client, pod: Pod, deployment: DetailedWorkload, leaving: Collection[str]
) -> bool:
    selector = ",".join(map("=".join, deployment.spec.selector.match_labels.items()))
    return any(
        rules.serves(each) and workload_of(each) == workload_of(pod)
        for each in await client.list_all(PODS.at(pod.namespace), Pod, {"labelSelector": selector})
        if each.uid != pod.uid and each.uid not in leaving and each.name not in leaving
    )


class Replacements:
    """Replacements tells the leader how far the replacement of an evicted pod has come."""

    def __init__(self, client: Client, workloads: Workloads, by_owner: Index[Pod]) -> None:
        self._client, self._workloads, self._by_owner = client, workloads, by_owner
        self._replica_sets = workloads.stores["ReplicaSet"].index(
            lambda each: owner.uid if (owner := each.controller) else None
        )

    def deployment_above(self, pod: Pod) -> Workload | None:
        """Return the Deployment that the pod could be released to."""
        lineage = list(self._workloads.lineage(pod))[:2]
        if [reference.kind for reference, _ in lineage] != ["ReplicaSet", "Deployment"]:
            return None
        deployment = lineage[1][1]
        return deployment if deployment and not deployment.terminating else None

    async def missing(self, pod: Pod, record: Replacement, *, now: datetime) -> str:
        """Say what a released pod waits for. If nothing, it has been given its budget's slot."""
        deployment = self._workloads.owner(pod)
        if deployment is None or deployment.terminating or not deployment.spec.replicas:
            return ""
        owners = self._replica_sets[deployment.uid]
        siblings = [each for owner in owners for each in self._by_owner[owner.uid]]
        lack = rules.missing(record, deployment, siblings, now=now)
        if lack or deployment.spec.replicas <= record.others:  # A scale-down needs no slot.
            return lack
        budgets = await self._client.list_all(
            DISRUPTION_BUDGETS.at(pod.namespace), DisruptionBudget
        )
        slot = claim_slot(pod, budgets, now=now)
        if isinstance(slot, Reserve):
            await self._client.patch(DISRUPTION_BUDGETS.at(*slot.budget.key, "status"), slot.patch)
        elif slot:
            return "its disruption budget had no slot"
        return ""
