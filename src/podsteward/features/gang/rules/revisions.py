"""Which of a workload's ReplicaSets and pods an edit to its template has left behind."""

from podsteward.core.pod import Pod
from podsteward.core.text import whole_number
from podsteward.core.workload import Workload

_REVISION = "deployment.kubernetes.io/revision"
_REVISION_HASH = "controller-revision-hash"


def deployment_of(replica_set: Workload) -> str | None:
    """Return the UID of the Deployment that controls a ReplicaSet."""
    above = replica_set.controller
    return above.uid if above and above.kind == "Deployment" else None


def revision(replica_set: Workload) -> int:
    return whole_number(replica_set.annotations.get(_REVISION, "")) or 0


def is_outdated(pod: Pod, stateful_set: Workload) -> bool:
    """Return whether a StatefulSet means to replace this pod, once the pods above it are Ready."""
    strategy, status = stateful_set.spec.update_strategy, stateful_set.status
    ordinal = whole_number(pod.name.rpartition("-")[2]) or 0
    return (
        strategy.type == "RollingUpdate"
        and status.observed_generation == stateful_set.metadata.generation
        and status.update_revision not in ("", pod.labels.get(_REVISION_HASH))
        and ordinal - stateful_set.spec.ordinals.start >= strategy.rolling_update.partition
    )
