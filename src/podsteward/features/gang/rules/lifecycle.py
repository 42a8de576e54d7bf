"""What becomes of a group once it is admitted: placed, rolled back, or finished."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.gang import keys
from podsteward.features.gang.rules.gang import Gang, Owner, owned_by
from podsteward.features.gang.rules.membership import gated
from podsteward.features.gang.rules.min_member import Wait
from podsteward.features.gang.rules.objects import Admission
from podsteward.features.gang.settings import GangSettings

MAX_BACKOFF_SECONDS = 3600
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
    wake_at: datetime | None = None


def advance(
    gang: Gang, record: Admission, settings: GangSettings, *, now: datetime
) -> GroupDecision:
    """Move a group on. A decision that is Pending with no `wait` is a candidate for admission."""
    if record.phase in ("Running", "Completed"):
        return _after_start(gang, record)
    if record.rolling_back or (record.retry_at and now < record.retry_at):
        return _backing_off(gang, record, now)
    if gang.placed >= gang.group.min_member and not gang.idle:
        note = f"{gang.placed} members are placed, of the {gang.group.min_member} needed"
        return GroupDecision(
            gang, Admission(record.uid, "Running", record.attempt), None, Notice("Placed", note)
        )
    if record.phase == "Inqueue":
        return _placing(gang, record, settings, now)
    return GroupDecision(gang, record, Wait("NotEnoughTasks", _IDLE) if gang.idle else None)


def requeue(gang: Gang, record: Admission, why: str) -> GroupDecision:
    pending = Admission(record.uid, attempt=record.attempt)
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
    owners = [owner.workload for owner in gang.owners if owner.kind != "DaemonSet"]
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


def _after_start(gang: Gang, record: Admission) -> GroupDecision:
    if gang.idle:
        return requeue(gang, record, _IDLE)
    if gang.empty:
        done = replace(record, phase="Completed")
        return GroupDecision(gang, done, notice=Notice("Completed", "Every member has ended"))
    wait = None
    # Members that are merely finishing are no loss. Deleting survivors could take a service down.
    if gang.placed < gang.group.min_member and (gang.active or gang.lacking):
        message = (
            f"needs {gang.group.min_member} members, {gang.placed} are placed; the rest run on"
        )
        wait = Wait("MembersLost", message, needs_a_person=True)
    note = "New pods passed this finished group unchecked; give each run a group of its own"
    reused = Notice("GroupReused", note, warning=True) if record.phase == "Completed" else None
    return GroupDecision(gang, replace(record, phase="Running"), wait, reused, release=gang.held)


def _placing(gang: Gang, record: Admission, settings: GangSettings, now: datetime) -> GroupDecision:
    if not (gang.active or gang.lacking or (gang.assumed and not record.released)):
        if record.released and gang.pods and all(pod.finished for pod in gang.pods):
            return _after_start(gang, record)
        return requeue(gang, record, "its members are gone")
    release = [pod for pod in gang.core if gated(pod)] if record.released else []
    deadline = (record.admitted or now) + timedelta(seconds=settings.placement_seconds)
    if now < deadline:
        return GroupDecision(gang, record, release=release, wake_at=deadline)
    late = f"only {gang.placed} of {gang.group.min_member} members were placed in time"
    if not all(_may_delete(gang, pod) for pod in _loose(gang)):
        message = (
            f"{late}, and pods with no owner would never come back; delete them, "
            f'or annotate the group {keys.ROLL_BACK_BARE_PODS}: "true"'
        )
        return GroupDecision(gang, record, Wait("PartialGang", message, True), release=release)
    pause = min(
        settings.backoff_seconds << min(max(record.attempt - 1, 0), 12), MAX_BACKOFF_SECONDS
    )
    retry_at = now + timedelta(seconds=max(pause, settings.backoff_seconds))
    rolled = Admission(record.uid, attempt=record.attempt, rolling_back=True, retry_at=retry_at)
    notice = Notice("RolledBack", f"Rolling back: {late}", warning=True)
    return GroupDecision(gang, rolled, _retry_wait(rolled), notice)


def _loose(gang: Gang) -> list[Pod]:
    """List the members that hold room or may take some."""
    return [pod for pod in gang.pods if not pod.finished and not gated(pod)]


def _may_delete(gang: Gang, pod: Pod) -> bool:
    allowed = gang.group.annotations.get(keys.ROLL_BACK_BARE_PODS) == "true"
    return allowed or pod.controller is not None


def _backing_off(gang: Gang, record: Admission, now: datetime) -> GroupDecision:
    leaving = gang.held if record.refusing else _loose(gang)
    loose = [pod for pod in leaving if _may_delete(gang, pod)] if record.rolling_back else []
    # A deleted pod would count against a Job's backoffLimit. A suspension does not.
    jobs = [owner for owner in gang.owners if owner.kind == "Job" and not owner.finished]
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
    when = f" at {timestamp(record.retry_at)}" if record.retry_at else ""
    return Wait(
        "BackingOff", f"attempt {record.attempt} was not placed in time; it is tried again{when}"
    )
