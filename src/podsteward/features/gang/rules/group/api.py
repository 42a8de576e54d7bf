"""Views of the objects that only gang reads."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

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
    claimed: Time | None = None  # When it last chose victims.
    victims: dict[str, int] = {}  # UIDs of groups or single pods, each with its group's attempt.
    preempted_by: str = ""  # To whom it gave way, in words.
    short_since: Time | None = None  # Kept only where a deadline counts from it.
    never_started: bool = False  # It is Completed, but ended as it waited. New pods are held.
    preemptions: int = 0  # How many of its attempts ended so. They lengthen no back-off.
    room: dict[str, int] | None = None  # The pods and devices that a running gang has been given,
    succeeded: int = 0  # as of so many successes. Each success gives a pod's part back.
    leaving: tuple[str, ...] = ()  # The UIDs of members that give way, and keep no place.
    kept: Time | None = None  # Since when room is kept for it, as it starves.
    earlier: Time | None = None  # What was made by then and has ended is of an earlier run.
    asked: Time | None = None  # Since when an autoscaler is asked for nodes,
    placeholders: bool = False  # and whether by placeholder pods.
    asks: int = 0  # How often that has been in vain,
    ask_at: Time | None = None  # and when it may be done again.
    ends: Time | None = None  # When it reaches its time limit,
    warned: bool = False  # and what it has been told of that.
    stopped: bool = False
    reserved: bool = False  # It is the first in line, and has a reservation.
    avoid: tuple[str, ...] = ()  # It has passed such a gang, and must keep off these nodes.

    def next(self, phase: str = "Pending", **fields: Any) -> "Admission":
        """Return a record for another phase, which keeps only the counts."""
        return replace(
            Admission(
                self.uid, phase, self.attempt, preemptions=self.preemptions, earlier=self.earlier
            ),
            **fields,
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
    network_topology: Any = None  # These two are read only to say that they do nothing.
    sub_group_policy: Any = None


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


class _NodeGroups(View, frozen=True):
    required: tuple[str, ...] = msgspec.field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[str, ...] = msgspec.field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class QueueAffinity(View, frozen=True):
    node_group_affinity: _NodeGroups = _NodeGroups()
    node_group_anti_affinity: _NodeGroups = _NodeGroups()


class QueueSpec(View, frozen=True):
    capability: Amounts | None = None
    priority: int = 0
    deserved: Amounts | None = None
    guarantee: Guarantee = Guarantee()
    weight: int = 1
    reclaimable: bool = True
    parent: str = ""
    affinity: Any = None  # The CRD does not check it, and one bad Queue must not hide the others.
    type: str = ""  # The rest are read only to say that they do nothing.
    dequeue_strategy: str = ""
    extend_clusters: Any = None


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


class _Scope(View, frozen=True):
    scope_name: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class _Scopes(View, frozen=True):
    match_expressions: tuple[_Scope, ...] = ()


class QuotaSpec(View, frozen=True):
    hard: Amounts = {}
    scopes: tuple[str, ...] = ()
    scope_selector: _Scopes | None = None

    def governs(self, priority_class: str) -> bool:
        return "PriorityClass" in self.scopes or any(
            each.operator == "Exists" or (priority_class in each.values) == (each.operator == "In")
            for each in (self.scope_selector or _Scopes()).match_expressions
            if each.scope_name == "PriorityClass" and each.operator != "DoesNotExist"
        )


class QuotaStatus(View, frozen=True):
    used: Amounts | None = None


class ResourceQuota(Object, frozen=True):
    spec: QuotaSpec = msgspec.field(default_factory=QuotaSpec)
    status: QuotaStatus = QuotaStatus()


class PriorityClass(Object, frozen=True):
    value: int = 0
    preemption_policy: str = ""


class _Policy(View, frozen=True):
    gang: View | None = None


class _NativeSpec(View, frozen=True):
    scheduling_policy: _Policy = _Policy()


class NativeGroup(Object, frozen=True):
    """NativeGroup is Kubernetes' own PodGroup, which a pod names in its `schedulingGroup`."""

    spec: _NativeSpec = _NativeSpec()


@dataclass(frozen=True, slots=True)
class Wait:
    """Wait is what a group's condition Unschedulable says."""

    reason: str
    message: str
    needs_a_person: bool = False


@dataclass(frozen=True, slots=True)
class Start:
    """Start is when a waiting gang will have its room, or why that is not known."""

    at: datetime | None = None
    reserved: bool = False
    why_not: str = ""

    def __str__(self) -> str:
        if self.at is None:
            return self.why_not and f"not known, as {self.why_not}"
        minute = f"{(self.at + timedelta(seconds=59)).astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        return f"by {minute} at the latest" if self.reserved else f"at about {minute}"


WAITING_FOR_TURN = Wait("WaitingForTurn", "fits, and waits until the gang before it is placed")
# With these reasons a gang needs only patience.
IN_LINE = (
    "NotEnoughResources",
    "WaitingForNodes",
    "QueueFull",
    "KeptForAnother",
    WAITING_FOR_TURN.reason,
)
