"""How long a gang may run, when it will have ended, and what becomes of it at its limit."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.text import duration, whole_number
from podsteward.core.verdict import Notice
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.gang import Gang, remembered
from podsteward.features.gang.rules.group.lifecycle import GroupDecision, stop_for_now
from podsteward.features.gang.rules.group.owner import Owner, owned_by
from podsteward.features.gang.settings import GangSettings

LONGEST_SECONDS = 366 * 86400
_NOTICE = timedelta(minutes=10)  # Or a fifth of the limit, if that is less.


def seconds_in(text: str) -> int | None:
    number = whole_number(text.strip())
    return number if number and number <= LONGEST_SECONDS else None


@remembered
def asked_limit(gang: Gang) -> str:
    """Return the limit as it is written, by our annotation or by Kueue's label. Empty if there is none."""
    holders = (*(each.workload for each in gang.owners), *gang.active[:1])
    labels = (each.labels.get(keys.KUEUE_MAX_RUNTIME, "") for each in holders)
    on_owners = (each.workload.annotations.get(keys.MAX_RUNTIME, "") for each in gang.owners)
    return next(filter(None, (gang.annotation(keys.MAX_RUNTIME), *on_owners, *labels)), "")


def is_timed(gang: Gang) -> bool:
    return bool(gang.record and gang.record.ends) or _has_deadline(gang)


@remembered
def _has_deadline(gang: Gang) -> bool:
    specs = (
        *(each.workload.spec.template.spec for each in gang.owners),
        *(p.spec for p in gang.active),
    )
    on_jobs = any(each.workload.spec.active_deadline_seconds for each in gang.owners)
    return on_jobs or any(each.active_deadline_seconds for each in specs)


@remembered
def _grace(gang: Gang) -> timedelta:
    specs = (*(pod.spec for pod in gang.active), *(each.template.spec for each in gang.owners))
    longest = max((each.termination_grace_period_seconds for each in specs), default=0)
    return timedelta(seconds=min(longest, LONGEST_SECONDS))


def ends_by(gang: Gang, start: datetime, limit: int | None = None) -> datetime | None:
    """Return when a gang's pods will have gone, if those that wait are admitted at `start`.

    `limit` is the time that it will be given, if it has not been admitted yet.
    """
    ends = [gang.record.ends if gang.record else None, _after(start, limit)]
    if _has_deadline(gang) and None not in (own := list(_deadlines(gang, start))):
        ends.append(max(filter(None, own), default=None))
    end = min(filter(None, ends), default=None)
    return end and end + _grace(gang)


def may_outlast_its_end(gang: Gang) -> bool:
    """Return whether only its pods' own deadlines end it. Those start afresh with each replacement."""
    on_jobs = any(each.workload.spec.active_deadline_seconds for each in gang.owners)
    return _has_deadline(gang) and not (on_jobs or (gang.record and gang.record.ends))


def _deadlines(gang: Gang, start: datetime) -> Iterator[datetime | None]:
    """Yield when `activeDeadlineSeconds` ends each pod, and those still to be made."""

    def of_job(owner: Owner | None) -> datetime | None:
        if owner is None:
            return None
        job = owner.workload  # Its time starts afresh when it is resumed.
        began = None if job.spec.suspend or gang.group.waiting else job.status.start_time
        return _after(began or start, job.spec.active_deadline_seconds)

    def of_pod(pod: Pod, owner: Owner | None) -> datetime | None:
        placed = pod.condition("PodScheduled") if pod.spec.node_name else None
        own = _after(
            (placed and placed.last_transition_time) or start, pod.spec.active_deadline_seconds
        )
        return min(filter(None, (own, of_job(owner))), default=None)

    for pod in gang.active:
        yield of_pod(pod, next((o for o in gang.owners if owned_by(pod, o.workload)), None))
    yield from (of_pod(owner.template, owner) for owner, _ in gang.lacking)


def _after(start: datetime, seconds: int | None) -> datetime | None:
    return start + timedelta(seconds=seconds) if seconds and seconds <= LONGEST_SECONDS else None


def enforce(decision: GroupDecision, settings: GangSettings, *, now: datetime) -> None:
    """Warn a running gang of its limit, and stop it there."""
    gang, record = decision.gang, decision.record
    if not (record.phase in ("Inqueue", "Running") and record.ends and record.admitted):
        return
    limit = f"its time limit of {duration((record.ends - record.admitted).total_seconds())}"
    warns_at = record.ends - min(_NOTICE, (record.ends - record.admitted) / 5)
    if now < record.ends:
        due = warns_at if now < warns_at else record.ends
        decision.wake_at = min(due, decision.wake_at or due)
        if now >= warns_at and not (record.warned or decision.notice):
            decision.record = replace(record, warned=True)
            note = f"It is stopped at {timestamp(record.ends)}, by {limit}"
            decision.notice = Notice("TimeLimitNear", note, warning=True)
        return
    if any(not owner.kind.ends for owner in gang.owners):  # It would only make its pods again.
        stop_for_now(decision, settings, now=now)
    else:
        decision.record, decision.wait, decision.overdue = (
            replace(record, stopped=True),
            None,
            False,
        )
        decision.release = []
        decision.fail = [each for each in gang.owners if not each.finished]
        jobs = [each.workload for each in gang.owners]
        others = (pod for pod in gang.active if not any(owned_by(pod, job) for job in jobs))
        decision.expire = [
            p for p in others if p.spec.node_name and p.spec.active_deadline_seconds != 1
        ]
    decision.notice = Notice(
        "TimeLimitExceeded", f"It has reached {limit}, and is stopped", warning=True
    )


def stop_clocks(decision: GroupDecision) -> None:
    """Suspend a waiting gang's Jobs that have a deadline. That runs while they wait, unless they are."""
    gang, wait = decision.gang, decision.wait
    if not (decision.record.phase == "Pending" and wait and _has_deadline(gang)):
        return
    is_brief = wait.reason == "WaitingForTurn" or (wait.reason == "NotEnoughTasks" and gang.lacking)
    for owner in gang.owners:
        spec = owner.workload.spec
        may = spec.active_deadline_seconds and owner.wants and not owner.resumed_by_another
        if (
            may
            and owner not in decision.suspend
            and (spec.suspend or not (is_brief or gang.on_nodes))
        ):
            decision.suspend.append(owner)
