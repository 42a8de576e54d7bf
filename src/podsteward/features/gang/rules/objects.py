"""Views of the objects that only gang reads."""

import msgspec

from podsteward.core.objects import Object, Record, Time, View
from podsteward.core.pod import Amounts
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


class GroupCondition(View, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None  # Text, as the CRD does not check it.


class GroupSpec(View, frozen=True):
    min_member: int = 0
    min_resources: Amounts | None = None
    queue: str = ""
    priority_class_name: str = ""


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
        return max(1, self.spec.min_member)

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
    def admission(self) -> Admission | None:
        """Read our record. None if another writer admitted the group, which is then theirs."""
        record = Admission.read(self, keys.ADMISSION) or Admission(self.uid)
        if self.status.phase in ("", record.phase):  # A PUT with no status erases the phase.
            return record
        return Admission(self.uid, attempt=record.attempt) if self.waiting else None


class QueueSpec(View, frozen=True):
    capability: Amounts | None = None
    priority: int = 0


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
