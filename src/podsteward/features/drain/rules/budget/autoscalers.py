"""Budgets under which a node autoscaler never tries an eviction, so that no replacement starts."""

from podsteward.core.details import DetailedSpec
from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.features.drain import keys
from podsteward.workloads.budgets import DisruptionBudget

KARPENTER_LABEL = "karpenter.sh/nodepool"  # On each node that it has made.


def is_always_closed(budget: DisruptionBudget) -> bool:
    """Return whether the budget allows no disruption although all its pods are healthy."""
    status = budget.status
    return 0 < status.expected_pods <= status.desired_healthy and not status.disruptions_allowed


def is_vouched_for(pod: Pod) -> bool:
    return pod.annotations.get(keys.VOUCHED) == pod.uid


def local_volumes(spec: DetailedSpec) -> list[str]:
    """Name the volumes for whose data cluster-autoscaler keeps a node."""
    return [
        str(each.get("name"))
        for each in spec.volumes
        if "hostPath" in each or ("emptyDir" in each and each["emptyDir"].get("medium") != "Memory")
    ]


def vouching(pod: Pod, *, vouched: bool) -> Json:
    """Return the patch that tells cluster-autoscaler to try this pod's eviction, or takes that back."""
    notes: dict[str, str | None] = {keys.VOUCHED: pod.uid if vouched else None}
    if vouched or pod.annotations.get(keys.SAFE_TO_EVICT) == "true":
        notes[keys.SAFE_TO_EVICT] = "true" if vouched else None
    return {"metadata": pod.preconditions | {"annotations": notes}}
