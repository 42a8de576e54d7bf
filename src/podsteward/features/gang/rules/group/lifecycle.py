"""What becomes of a group once it is admitted: placed, rolled back, or finished."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.text import counted
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import Admission, Start, Wait
from podsteward.features.gang.rules.group.gang import Gang, gang_name, remembered
from podsteward.features.gang.rules.group.membership import gated
from podsteward.features.gang.rules.group.owner import Owner, owned_by
from podsteward.features.gang.rules.group.shortfall import is_short, recovery_seconds, shortfall
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.requests import shape_of, total
from podsteward.scheduling.steering import Steering

MAX_BACKOFF_SECONDS = 3600
FIRST_POD_SECONDS = 30  # How long a group that was admitted with no pod keeps its room for them.
# A quota counts a pod before our cache has it, so a shortage is believed only once it has lasted.
QUOTA_PATIENCE = timedelta(seconds=5)

_IDLE = "its owners are scaled to 0 or suspended"


@dataclass(slots=True)
class GroupDecision:
    """GroupDecision is a group's state after this pass.

    Pods and Jobs are touched only for a record that is stored already, so a crash between the two
    leaves nothing half explained.
    """

    gang: Gang
    record: Admission
    wait: Wait | None = None
    notice: Notice | None = None  # Goes with a change of the record.
    release: list[Pod] = field(default_factory=list)
    delete: list[Pod] = field(default_factory=list)
    suspend: list[Owner] = field(default_factory=list)
    fail: list[Owner] = field(default_factory=list)  # These two have reached its time limit.
    expire: list[Pod] = field(default_factory=list)
    wake_at: datetime | None = None
    start: Start | None = None  # If it has been worked out in this pass.
    steering: Mapping[str, Steering] = field(default_factory=dict)  # For `release`, by pod UID.
    scale_down: Workload | None = None  # An old ReplicaSet, by one, to let a rollout go on.
    overdue: bool = False  # It has been short of members for longer than it may be.
    # While this is set, `wait` says only that the gang is in line. Saying why takes longer.
    explain: Callable[[], Wait] | None = None

    @property
    def has_effects(self) -> bool:
        return bool(self.release or self.delete or self.scale_down or self.fail or self.expire)

    def explained(self) -> Wait | None:
        if self.explain:
            self.wait, self.explain = self.explain(), None
        return self.wait


def advance(
    gang: Gang, record: Admission, settings: GangSettings, *, now: datetime
) -> GroupDecision:
    """Move a group on. A decision that is Pending with no `wait` is a candidate for admission."""
    if record.phase == "Completed" and (gang.active or gang.lacking):
        ended = (
            *(p for p in gang.pods if p.finished),
            *(o.workload for o in gang.owners if o.finished),
        )
        earlier = max((each.created for each in ended), default=record.earlier)
        return requeue(gang, replace(record, earlier=earlier), "it has new members")
    if record.never_started:
        return GroupDecision(gang, record)
    if record.phase in ("Running", "Completed"):
        return _after_start(gang, record, settings, now)
    if record.rolling_back or (record.retry_at and now < record.retry_at and not _ended(gang)):
        return _backing_off(gang, record, now)
    if gang.is_whole and not gang.idle:
        note = f"{gang.placed} members are placed, of the {gang.group.min_member} needed"
        return _started(gang, record, note, now)
    if record.phase == "Inqueue":
        return _placing(gang, record, settings, now)
    if takes_over(gang):
        return _started(gang, record, "It takes over, pod by pod, from a ReplicaSet that runs", now)
    if _ended(gang):
        done = record.next("Completed", never_started=True)
        return GroupDecision(gang, done, notice=Notice("Completed", "It ended while it waited"))
    return GroupDecision(gang, record, Wait("NotEnoughTasks", _IDLE) if gang.idle else None)


@remembered
def takes_over(gang: Gang) -> bool:
    """Return whether the gang is a Deployment's new ReplicaSet, while an older one runs."""
    return any(o.in_rollout and o.wants and not o.superseded for o in gang.owners)


@remembered
def _ended(gang: Gang) -> bool:
    """Return whether a waiting gang's Jobs are over, or it is a finished group's restored copy."""
    if gang.active:
        return False
    if gang.owners:
        return all(owner.finished for owner in gang.owners)
    original = gang.group.original_admission
    return original is not None and original.phase == "Completed"


def _started(gang: Gang, record: Admission, note: str, now: datetime) -> GroupDecision:
    room, succeeded = dict(gang.given), gang.succeeded
    running = record.next(
        "Running",
        admitted=record.admitted or now,
        room=room,
        succeeded=succeeded,
        ends=record.ends,
        avoid=record.avoid,
    )
    return GroupDecision(gang, running, None, Notice("Placed", note))


def requeue(gang: Gang, record: Admission, why: str) -> GroupDecision:
    pending = record.next()
    return GroupDecision(gang, pending, Wait("NotEnoughTasks", why), Notice("Requeued", why))


def yield_quota(decision: GroupDecision, *, now: datetime) -> None:
    """Have a gang give back its gated pods if the quota cannot take the rest.

    Half-created gangs can use up a quota between them, and then wait for each other for ever.

    Such a gang gives its gated pods back, and is refused new ones until it is admitted whole.
    """
    gang = decision.gang
    stated = (
        c.last_transition_time
        for c in gang.group.status.conditions
        if c.reason in ("QuotaExceeded", "NeverFits")
    )
    owners = [owner.workload for owner in gang.owners if not owner.kind.on_every_node]
    recreated = all(
        gated(pod) and any(owned_by(pod, each) for each in owners) for pod in gang.active
    )
    if not recreated or not (since := next(stated, None)):
        return
    if now < (due := datetime.fromisoformat(since).astimezone(UTC) + QUOTA_PATIENCE):
        decision.wake_at = due
    else:
        decision.record = replace(decision.record, refusing=True, rolling_back=True, retry_at=None)
        decision.notice = Notice(
            "YieldedQuota", "Its pods are refused until the quota has room for all"
        )


def _after_start(
    gang: Gang, record: Admission, settings: GangSettings, now: datetime
) -> GroupDecision:
    if gang.idle:
        return requeue(gang, record, _IDLE)
    if gang.empty:
        done = replace(record, phase="Completed", short_since=None)
        return GroupDecision(gang, done, notice=Notice("Completed", "Every member has ended"))
    if _starts_afresh(gang):
        return requeue(gang, record, "none of its members is left, so the new ones are a new gang")
    running = replace(record, phase="Running", short_since=None)
    decision = GroupDecision(gang, running)
    if not is_short(gang):
        return decision
    seconds = recovery_seconds(gang, settings)
    if seconds or not (gang.owners or gang.is_complete):
        decision.record = replace(running, short_since=(since := record.short_since or now))
        due = since + timedelta(seconds=seconds or settings.placement_seconds)
        decision.overdue = bool(seconds) and now >= due
        decision.wake_at = due if now < due else None
    decision.wait = shortfall(gang, overdue=decision.overdue)
    return decision


@remembered
def _starts_afresh(gang: Gang) -> bool:
    """Return whether a running gang has lost all its members, and needs several to go on.

    A workload's single member keeps its place, and a rollout's new pods come one by one.
    """
    if gang.admitted or not (gang.held or gang.lacking) or takes_over(gang):
        return False
    return gang.required > (1 if gang.owners else 0)


def _placing(gang: Gang, record: Admission, settings: GangSettings, now: datetime) -> GroupDecision:
    if not (gang.active or gang.lacking or (gang.assumed and not record.released)):
        if record.released and gang.pods and all(pod.finished for pod in gang.pods):
            return _after_start(gang, record, settings, now)
        return requeue(gang, record, "its members are gone")
    release = [pod for pod in gang.core if gated(pod)] if record.released else []
    seconds = min(settings.placement_seconds, FIRST_POD_SECONDS if gang.assumed else math.inf)
    deadline = (record.admitted or now) + timedelta(seconds=seconds)
    if now < deadline:
        return GroupDecision(gang, record, release=release, wake_at=deadline)
    late = f"only {gang.placed} of {gang.group.min_member} members were placed in time"
    if not can_return(gang):
        message = (
            f"{late}, and pods with no owner would never come back; delete them, "
            f'or annotate the group {keys.ROLL_BACK_BARE_PODS}: "true"'
        )
        return GroupDecision(gang, record, Wait("PartialGang", message, True), release=release)
    rolled = _rolling_back(record, settings, now)
    notice = Notice("RolledBack", f"Rolling back: {late}", warning=True)
    return GroupDecision(gang, rolled, _retry_wait(rolled), notice)


def _rolling_back(record: Admission, settings: GangSettings, now: datetime) -> Admission:
    failures = max(record.attempt - record.preemptions - 1, 0)
    pause = min(settings.backoff_seconds << min(failures, 12), MAX_BACKOFF_SECONDS)
    retry_at = now + timedelta(seconds=max(pause, settings.backoff_seconds))
    return record.next(rolling_back=True, retry_at=retry_at)


def give_up(
    decision: GroupDecision, waiter: Gang, settings: GangSettings, *, now: datetime
) -> None:
    """Roll back a gang that is short of members. It backs off, or it would take its room again."""
    rolled = _rolling_back(decision.record, settings, now)
    why = f"{gang_name(waiter, seen_from=decision.gang)} waits"
    note = f"It is short of members, and {'fits elsewhere' if waiter is decision.gang else why}"
    _leave(decision, replace(rolled, short_since=decision.record.short_since))
    decision.notice = Notice("GaveUpRoom", f"{note}; it returns to the line", warning=True)


def stop_for_now(decision: GroupDecision, settings: GangSettings, *, now: datetime) -> None:
    """Roll back a service's gang at its time limit. That is no failure, and lengthens no back-off."""
    record = replace(decision.record, preemptions=decision.record.attempt)
    _leave(decision, replace(_rolling_back(record, settings, now), stopped=True))


def give_way(decision: GroupDecision, claimant: Gang) -> None:
    """Roll back a victim of preemption. It is in line again as soon as its pods are gone."""
    record, name = decision.record, gang_name(claimant, seen_from=decision.gang)
    _leave(
        decision,
        record.next(rolling_back=True, preempted_by=name, preemptions=record.preemptions + 1),
    )
    note = f"It gives its room to {name}, of Queue {claimant.group.queue}, and returns to the line"
    decision.notice = Notice("Preempted", note, warning=True)


def shrink(decision: GroupDecision, pods: Sequence[Pod], claimant: Gang) -> None:
    """Have members beyond the minimum give way. Their replacements wait in line."""
    record, name = decision.record, gang_name(claimant, seen_from=decision.gang)
    if pods := [pod for pod in pods if pod.active and pod.uid not in record.leaving]:
        room = Counter(record.room or decision.gang.given) - total(Counter(map(shape_of, pods)))
        leaving = (*record.leaving, *(pod.uid for pod in pods))
        decision.record = replace(record, room=dict(room), leaving=leaving)
        note = f"It gives {counted(len(pods), 'pod')} to {name}, of Queue {claimant.queue}"
        decision.notice = Notice("Shrunk", note, warning=True)


def _leave(decision: GroupDecision, record: Admission) -> None:
    decision.record, decision.wait, decision.release = record, _retry_wait(record), []
    decision.explain = None


@remembered
def can_return(gang: Gang) -> bool:
    """Return whether the gang's pods may be deleted, as something would make them again."""
    return all(may_delete(gang, pod) for pod in _loose(gang))


def _loose(gang: Gang) -> list[Pod]:
    """List the members that hold room or may take some."""
    return [pod for pod in gang.pods if not pod.finished and not gated(pod)]


def may_delete(gang: Gang, pod: Pod) -> bool:
    allowed = gang.group.annotations.get(keys.ROLL_BACK_BARE_PODS) == "true"
    return allowed or pod.controller is not None


def _backing_off(gang: Gang, record: Admission, now: datetime) -> GroupDecision:
    leaving = gang.held if record.refusing else _loose(gang)
    loose = [pod for pod in leaving if may_delete(gang, pod)] if record.rolling_back else []
    # A suspension fails no pod. A Job that somebody would resume has its pods deleted instead.
    jobs = [o for o in gang.owners if o.kind.ends and not (o.finished or o.resumed_by_another)]
    ours = [job for job in jobs if job.suspended_by_us or not job.workload.spec.suspend]
    delete = [p for p in loose if p.active and not any(owned_by(p, job.workload) for job in jobs)]
    return GroupDecision(
        gang,
        replace(record, rolling_back=bool(loose)),
        _retry_wait(record),
        delete=delete,
        suspend=ours,
        wake_at=record.retry_at if record.retry_at and now < record.retry_at else None,
    )


def _retry_wait(record: Admission) -> Wait:
    if record.refusing:
        return Wait("QuotaExceeded", "gives its gated pods back, since the quota cannot take all")
    if record.preempted_by:
        return Wait("Preempted", f"gives its room to {record.preempted_by}, and then waits in line")
    when = f" at {timestamp(record.retry_at)}" if record.retry_at else ""
    fault = "was short of members" if record.short_since else "was not placed in time"
    fault = "reached its time limit" if record.stopped else fault
    return Wait("BackingOff", f"attempt {record.attempt} {fault}; it is tried again{when}")
