"""A workload that makes a gang's pods."""

from dataclasses import dataclass

from msgspec.structs import replace

from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.gang import keys


@dataclass(frozen=True, slots=True)
class Owner:
    """Owner is a Job, ReplicaSet, StatefulSet or DaemonSet whose template names a group."""

    kind: str
    workload: Workload
    admitted: Pod | None = None  # Its template as admission leaves it, once a dry run has shown.
    in_rollout: bool = False  # Another ReplicaSet of its Deployment runs.
    superseded: bool = False  # Its Deployment has a newer ReplicaSet.

    @property
    def template(self) -> Pod:
        template = self.workload.spec.template
        metadata = replace(template.metadata, namespace=self.workload.namespace)
        return self.admitted or Pod(metadata, template.spec)

    @property
    def finished(self) -> bool:
        return self.workload.terminating or self.workload.reports(
            "Complete", "Failed", "FailureTarget"
        )

    @property
    def wants(self) -> int:
        """Return how many pods it would keep active now."""
        spec, status = self.workload.spec, self.workload.status
        if self.finished or (spec.suspend and not self.suspended_by_us):
            return 0
        if self.kind == "Job":
            if spec.completions is None:
                return 0 if status.succeeded else spec.parallelism
            return max(0, min(spec.parallelism, spec.completions - status.succeeded))
        return status.desired_number_scheduled if self.kind == "DaemonSet" else spec.replicas or 0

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
        return self.kind == "StatefulSet" and self.workload.spec.pod_management_policy != "Parallel"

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
