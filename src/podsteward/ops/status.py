"""What is being held, drained or deferred now."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from podsteward.core.objects import EPOCH
from podsteward.core.pod import Pod
from podsteward.core.status import FeatureStatus
from podsteward.ops.coverage import Coverage
from podsteward.ops.feature_status import StatusReader
from podsteward.runtime.feature import Finding


@dataclass(frozen=True, slots=True)
class Wait:
    namespace: str
    subject: str  # As `explain` takes it.
    status: FeatureStatus
    workload: str = ""  # For a group: what its users know it by.
    in_group: bool = False  # For a pod: its group's wait stands for it too.


@dataclass(frozen=True, slots=True)
class Overview:
    """Overview is what `status` opens with."""

    switched_off: bool
    coverage: list[Coverage]
    # When the counting of actions began. None if this user may not read them.
    since: datetime | None
    no_leader: bool = False
    remarks: Sequence[Finding] = ()
    gained_most: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # By workload.


def waits(reader: StatusReader, now: datetime) -> list[Wait]:
    """List what is being held, drained or deferred, the longest wait first."""
    groups = {
        (each.status.feature, *each.object.key): each
        for each in reader.enforced_groups()
        if each.status.waiting_for
    }

    def has_group(pod: Pod, feature: str) -> bool:
        return (feature, pod.namespace, reader.explainers[feature].group_name(pod)) in groups

    found = [
        Wait(pod.namespace, f"pod/{pod.name}", status, in_group=has_group(pod, status.feature))
        for pod in reader.pods
        for status in reader.statuses(pod, now)
        if status.waiting_for
    ]
    found += [
        Wait(group.namespace, f"{kind.kind.lower()}/{group.name}", status, workload)
        for kind, group, status, workload in groups.values()
    ]
    return sorted(
        found,
        key=lambda each: (each.status.since or EPOCH, each.namespace, each.subject),
    )
