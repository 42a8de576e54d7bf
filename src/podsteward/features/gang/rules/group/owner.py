"""A workload that makes a gang's pods."""

from dataclasses import dataclass

from msgspec.structs import replace

from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.text import whole_number
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.workloads.kinds import DEPLOYMENT, Kind, kind_of


@dataclass(frozen=True, slots=True)
class Owner:
    """Owner is a Job, ReplicaSet, StatefulSet or DaemonSet whose template names a group."""

    kind: Kind
    workload: Workload
    admitted: Pod | None = None  # Its template as admission leaves it, once a dry run has shown.
    in_rollout: bool = False  # Another ReplicaSet of its Deployment runs.
    superseded: bool = False  # Its Deployment has a newer ReplicaSet.
    paused: bool = False  # Its Deployment is, and undoes any change to its size.
    shown: Pod | None = None  # Its template with what its claims and its queue add.

    @property
    def template(self) -> Pod:
        template = self.workload.spec.template
        metadata = replace(template.metadata, namespace=self.workload.namespace)
        return self.shown or self.admitted or Pod(metadata, template.spec)

    @property
    def finished(self) -> bool:
        return self.workload.terminating or self.workload.reports(
            "Complete", "Failed", "FailureTarget"
        )

    @property
    def wants(self) -> int:
        """Return how many pods it would keep active now."""
        rests = self.finished or (self.workload.spec.suspend and not self.suspended_by_us)
        return 0 if rests else self.kind.size(self.workload)

    @property
    def winding_down(self) -> bool:
        """Return whether it is a Job that lets its pods finish, and will never make another.

        A Job with no `completions` does so once any of its pods has succeeded.
        """
        spec, status = self.workload.spec, self.workload.status
        stopped = self.finished or spec.suspend
        return spec.completions is None and status.succeeded > 0 and not stopped

    @property
    def one_at_a_time(self) -> bool:
        return self.kind.numbered and self.workload.spec.pod_management_policy != "Parallel"

    @property
    def suspended_by_us(self) -> bool:
        return self.workload.annotations.get(keys.SUSPENDED) == self.workload.uid

    @property
    def resumed_by_another(self) -> bool:
        """Return whether somebody has undone a suspension of ours, now or before."""
        noted = self.workload.annotations.get(keys.RESUMED) == self.workload.uid
        return noted or (self.suspended_by_us and not self.workload.spec.suspend)


def owned_by(pod: Pod, owner: Object) -> bool:
    return pod.controller is not None and pod.controller.uid == owner.uid


_DESIRED = "deployment.kubernetes.io/desired-replicas"
_REVISION = "deployment.kubernetes.io/revision"


def deployment_of(replica_set: Workload) -> str | None:
    """Return the UID of the Deployment that controls a ReplicaSet."""
    above = replica_set.controller
    return above.uid if above and kind_of(above) is DEPLOYMENT else None


def revision(replica_set: Workload) -> int:
    return whole_number(replica_set.annotations.get(_REVISION, "")) or 0


def desired_replicas(replica_set: Workload) -> int:
    """Return the size of its Deployment, which Kubernetes notes on each ReplicaSet that has pods."""
    return whole_number(replica_set.annotations.get(_DESIRED, "")) or 0
