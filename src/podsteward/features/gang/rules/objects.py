"""Views of the objects that only gang reads."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from podsteward.core.objects import Object, Record, Time, View
from podsteward.core.pod import Amounts
from podsteward.core.selector import NodeSelector
from podsteward.features.gang import keys


class Admission(Record, frozen=True):
    """Admission is our record on a PodGroup.

    It is written together with the phase, and names that phase.
    """

    phase: str = "Pending"
    attempt: int = 0  # Admissions so far.
    admitted: Time | None = None
    released: Time | None = None  # When minMember pods existed, and their gates began to open.
    rolling_back: bool = False
    retry_at: Time | None = None
    refusing: bool = False  # Its owners' pods are refused, as under `hold: deny`, to spare quota.
    claimed: Time | None = None  # When it last chose victims.
    victims: dict[str, int] = {}  # Their groups' UIDs, each with the attempt that is to give way.
    preempted_by: str = ""  # To whom it gave way, in words.
    short_since: Time | None = None  # Kept only where a recovery time applies.
    never_started: bool = False  # It is Completed, but ended as it waited. New pods are held.
    preemptions: int = 0  # How many of its attempts ended so. They lengthen no back-off.

    def next(self, phase: str = "Pending", **fields: Any) -> "Admission":
        """Return a record for another phase, which keeps only the counts."""
        return replace(
            Admission(self.uid, phase, self.attempt, preemptions=self.preemptions), **fields
        )


class GroupCondition(View, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None  # Text, as the CRD does not check it.

    @property
    def since(self) -> datetime | None:
        try:
            return datetime.fromisoformat(self.last_transition_time or "").astimezone(UTC)
        except (ValueError, OverflowError):
            return None


class GroupSpec(View, frozen=True):
    min_member: int = 0
    min_resources: Amounts | None = None
    queue: str = ""
    priority_class_name: str = ""
    min_task_member: dict[str, int] | None = None


class GroupStatus(View, frozen=True):
    phase: str = ""
    conditions: tuple[GroupCondition, ...] = ()
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class PodGroup(Object, frozen=True):
    spec: GroupSpec = GroupSpec()
    status: GroupStatus = GroupStatus()

    @property
    def min_member(self) -> int:
        return max(1, self.spec.min_member, sum(self.min_task_member.values()))

    @property
    def min_task_member(self) -> dict[str, int]:
        return {task: n for task, n in (self.spec.min_task_member or {}).items() if n > 0}

    @property
    def queue(self) -> str:
        return self.spec.queue or "default"

    @property
    def waiting(self) -> bool:
        return self.status.phase in ("", "Pending")

    @property
    def completed(self) -> bool:
        return self.status.phase == "Completed"

    @property
    def unschedulable(self) -> GroupCondition | None:
        """Return the condition that says what the group waits for, or lacks."""
        return next((each for each in self.status.conditions if each.type == "Unschedulable"), None)

    @property
    def admission(self) -> Admission | None:
        """Read our record. None if another writer admitted the group, which is then theirs."""
        record = Admission.read(self, keys.ADMISSION) or Admission(self.uid)
        if self.status.phase in ("", record.phase):  # A PUT with no status erases the phase.
            return record
        return record.next() if self.waiting else None

    @property
    def original_admission(self) -> Admission | None:
        """Read the record of the group of which this is a copy, as after a restore from a backup."""
        try:
            record = msgspec.json.decode(self.annotations.get(keys.ADMISSION, ""), type=Admission)
        except (msgspec.DecodeError, RecursionError):
            return None
        return record if record.uid != self.uid else None


class Guarantee(View, frozen=True):
    resource: Amounts | None = None


class QueueSpec(View, frozen=True):
    capability: Amounts | None = None
    priority: int = 0
    deserved: Amounts | None = None
    guarantee: Guarantee = Guarantee()
    weight: int = 1
    reclaimable: bool = True


class QueueStatus(View, frozen=True):
    state: str = ""
    pending: int = 0
    inqueue: int = 0
    running: int = 0
    completed: int = 0
    allocated: Amounts | None = None


class Queue(Object, frozen=True):
    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()

    @property
    def checks_nodes(self) -> bool:
        return self.annotations.get(keys.FIT) != "capability"


class QuotaSpec(View, frozen=True):
    hard: Amounts = {}
    scopes: tuple[str, ...] = ()
    scope_selector: View | None = None


class QuotaStatus(View, frozen=True):
    used: Amounts | None = None


class ResourceQuota(Object, frozen=True):
    spec: QuotaSpec = msgspec.field(default_factory=QuotaSpec)
    status: QuotaStatus = QuotaStatus()


class PriorityClass(Object, frozen=True):
    value: int = 0


class _ClaimSpec(View, frozen=True):
    volume_name: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class _VolumeAffinity(View, frozen=True):
    required: NodeSelector | None = None


class _VolumeSpec(View, frozen=True):
    node_affinity: _VolumeAffinity = _VolumeAffinity()


class PersistentVolume(Object, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()


class _DeviceClassSpec(View, frozen=True):
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: _DeviceClassSpec = _DeviceClassSpec()

    @property
    def resources(self) -> list[str]:
        """Return the extended resources by which a pod can ask for these devices."""
        names = (
            f"deviceclass.resource.kubernetes.io/{self.name}",
            self.spec.extended_resource_name,
        )
        return list(filter(None, names))
