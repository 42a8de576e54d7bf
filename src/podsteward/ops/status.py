"""What is being held, drained or deferred now."""

from dataclasses import dataclass
from datetime import datetime

from podsteward.core.objects import EPOCH
from podsteward.core.status import FeatureStatus
from podsteward.ops.coverage import Coverage
from podsteward.ops.feature_status import StatusReader


@dataclass(frozen=True, slots=True)
class Wait:
    namespace: str
    subject: str  # As `explain` takes it.
    status: FeatureStatus


@dataclass(frozen=True, slots=True)
class Overview:
    """Overview is what `status` opens with."""

    switched_off: bool
    coverage: list[Coverage]
    since: (
        datetime | None
    )  # When the counting of actions began. None if this user may not read them.
    no_leader: bool = False


def waits(reader: StatusReader, now: datetime) -> list[Wait]:
    """List what is being held, drained or deferred, the longest wait first."""
    found = [
        Wait(pod.namespace, f"pod/{pod.name}", status)
        for pod in reader.pods
        for status in reader.statuses(pod, now)
    ]
    found += [
        Wait(group.namespace, f"{kind.kind.lower()}/{group.name}", status)
        for kind, group, status in reader.enforced_groups()
    ]
    return sorted(
        (each for each in found if each.status.waiting_for),
        key=lambda each: (each.status.since or EPOCH, each.namespace, each.subject),
    )
