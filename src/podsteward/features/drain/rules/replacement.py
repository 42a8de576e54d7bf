"""When an evicted pod's replacement is started first, and when the wait for it is over."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.details import DetailedSpec
from podsteward.core.objects import Object, Record, Time, View
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload, int_or_percent
from podsteward.features.drain import keys
from podsteward.features.drain.rules.disruption import DisruptionBudget
from podsteward.features.drain.rules.mark import labelled, mark_of

FAILURE_LASTS = timedelta(minutes=10)  # Then an eviction may try a replacement again.
_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}
# Volumes that one node at a time can attach, and that a pod names without a claim.
_DISKS = {
    *("awsElasticBlockStore", "azureDisk", "cinder", "fc", "gcePersistentDisk", "iscsi"),
    *("photonPersistentDisk", "portworxVolume", "rbd", "scaleIO", "storageos", "vsphereVolume"),
}


class Replacement(Record, frozen=True):
    """Replacement is the record that an evicted pod waits for another, or has waited in vain."""

    others: int = 0  # How many of the Deployment's other pods were available when it began.
    failure: str = ""
    failed: Time | None = None


class _ClaimSpec(View, frozen=True):
    access_modes: tuple[str, ...] = ()


class VolumeClaim(Object, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


def awaited(pod: Pod) -> Replacement | None:
    """Return the record of the replacement that this pod waits for, if it waits for one."""
    record = Replacement.read(pod, keys.REPLACEMENT)
    return record if record and not record.failed and mark_of(pod) else None


def recent_failure(pod: Pod, *, now: datetime) -> str:
    record = Replacement.read(pod, keys.REPLACEMENT)
    return (
        record.failure if record and record.failed and now < record.failed + FAILURE_LASTS else ""
    )


def serves(pod: Pod) -> bool:
    return pod.active and pod.ready and not labelled(pod) and not traffic.closed_by_us(pod)


def _size(budget: DisruptionBudget, deployment: Workload) -> int:
    """Return how many pods a budget covers. It may cover other workloads too."""
    return max(budget.status.expected_pods, deployment.spec.replicas or 0)


def needs_one_more(budget: DisruptionBudget, deployment: Workload) -> bool:
    """Return whether the budget can never allow an eviction as it is, and would with one more pod."""
    status = budget.status
    whole = status.desired_healthy >= _size(budget, deployment)
    return whole and status.current_healthy == status.desired_healthy


def budget_obstacle(budgets: Sequence[DisruptionBudget], deployment: Workload) -> str:
    """Say why the pod's budgets rule a replacement out. No annotation overrides them."""
    if len(budgets) > 1:
        return "several budgets cover the pod"
    for budget in budgets:
        if budget.spec.max_unavailable in (0, "0%"):
            return "its budget has maxUnavailable: 0"
        if budget.status.desired_healthy > _size(budget, deployment):
            return "one more pod would not satisfy its budget"
    return ""


def claim_names(spec: DetailedSpec) -> list[str]:
    sources = (each.get("persistentVolumeClaim") for each in spec.volumes)
    return [str(each.get("claimName")) for each in sources if isinstance(each, dict)]


def second_copy_obstacle(
    deployment: Workload, spec: DetailedSpec, claims: Mapping[str, VolumeClaim | None]
) -> str:
    """Say why two copies of a pod should not run at once. Empty if they may."""
    strategy = deployment.spec.strategy
    surge = strategy.rolling_update.max_surge
    if strategy.type == "Recreate":
        return "its Deployment's strategy is Recreate"
    if surge is not None and int_or_percent(surge, of=1) == 0:
        return "its Deployment has maxSurge: 0"
    if spec.host_network or any(
        p.host_port for each in spec.running_containers for p in each.ports
    ):
        return "it uses a port of its node"
    if any(volume.keys() & _DISKS for volume in spec.volumes):
        return "it has a disk that only one node can attach"
    for name, claim in claims.items():
        if not (claim and _SHARED_MODES.intersection(claim.spec.access_modes)):
            return f"its claim {name} is not ReadWriteMany"
    return ""


def missing(
    record: Replacement, deployment: Workload, siblings: Collection[Pod], *, now: datetime
) -> str:
    """Say what keeps the replacement from being available. Empty once it is, or is not needed."""
    settle = timedelta(seconds=deployment.spec.min_ready_seconds)

    def available(each: Pod) -> bool:
        ready = each.condition("Ready")
        since = (ready and ready.last_transition_time) or each.created
        return serves(each) and (not settle or since + settle <= now)

    if sum(map(available, siblings)) >= min(record.others + 1, deployment.spec.replicas or 0):
        return ""
    starting = (p for p in siblings if p.active and not labelled(p) and not available(p))
    if (newest := max(starting, key=lambda each: each.created, default=None)) is None:
        return "no new pod was created; see the Events of its ReplicaSet"
    if not newest.spec.node_name:
        return f"pod {newest.name} was not scheduled"
    return f"pod {newest.name} was not {'Ready for minReadySeconds' if newest.ready else 'Ready'}"
