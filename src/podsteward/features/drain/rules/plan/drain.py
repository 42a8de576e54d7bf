"""The controller's next step for one pod. One write at a time: each is planned on fresh facts."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from msgspec import structs

from podsteward.core import traffic
from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.traffic import is_out
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.features.drain.rules.admission import callers
from podsteward.features.drain.rules.admission.creation import has_copied_gate
from podsteward.features.drain.rules.budget.order import TURN_LASTS
from podsteward.features.drain.rules.plan.gate import MESSAGES, gate_patch, keep_gate, opening
from podsteward.features.drain.rules.plan.steps import Annotate, Delete, Plan, Release, SetGate
from podsteward.features.drain.rules.pod import mark as marks
from podsteward.features.drain.rules.pod import release, retries
from podsteward.features.drain.rules.pod.node_end import NodeEnd, deletion_due
from podsteward.features.drain.rules.pod.progress import progress
from podsteward.features.drain.rules.pod.records import (
    Lapse,
    Mark,
    awaited,
    labelled,
    mark_of,
    records_of,
    retry_of,
)
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.settings import DrainSettings
from podsteward.workloads.budgets import RESERVATION_LASTS

# How long a mark that its owner seems not to want may wait untouched. It covers a cache that is
# behind, and keeps marking and unmarking from becoming a hot loop.
PATIENCE = timedelta(seconds=2)
_LOOK_AGAIN = timedelta(seconds=0.5)
_EVICTORS_PAUSE = timedelta(seconds=10)
_LONGEST_BACKOFF_SECONDS = 1000  # Of Kubernetes' own controllers.


@dataclass(frozen=True, slots=True)
class Facts:
    """Facts is what the controller knows of a pod besides the pod itself."""

    wanted: bool = True  # The owner's word on a drain that it asked for.
    excluded: bool = False
    drained_since: datetime | None = None
    label_is_new: bool = True  # We saw a to-delete label arrive.
    may_doom: bool = False  # Its ReplicaSet asked, and no policy has refused our write.
    deployment: Workload | None = None  # The one that it can be released to now.
    outlasts_siblings: bool = False  # It keeps a rollout unfinished, as other old pods are Ready.
    awaits_member: bool = False  # It was spared, and the member that went in its place is not back.
    # When this leader found it back in its Service, as its endpoints had lapsed while we were down.
    found_in_service: datetime | None = None


def managed(pod: Pod) -> bool:
    """Return whether the controller looks after this pod.

    Our gate, and a drain that has begun, stay ours even if the opt-in is taken away.
    """
    if traffic.opted_in(pod) or records_of(pod).mark or records_of(pod).turn:
        return True
    if gate := pod.condition(traffic.GATE):
        return gate.reason in MESSAGES
    # A copy that was made while the webhook was down would never be Ready.
    return has_copied_gate(pod) or (traffic.has_gate(pod) and keys.WAY in pod.annotations)


def plan_drain(pod: Pod, settings: DrainSettings, facts: Facts, *, now: datetime) -> Plan:
    """Plan the next write for one pod. One that waits for its replacement is `plan_replacement`'s."""
    if pod.finished and not pod.terminating and release.is_doomed(pod):  # Its kubelet was first.
        return Plan(Delete({"preconditions": {"uid": pod.uid}}))
    if not pod.active or not managed(pod):
        return Plan()
    mark = mark_of(pod)
    if mark is None:
        starts = settings.mode_in(pod.namespace) == "enforce" and not facts.excluded
        settles = starts or not labelled(pod)
        plan = _settle_mark(pod, settings, facts.label_is_new, now) if settles else None
        return plan or _dropping_turn(pod, keep_gate(pod, settings, now, leaving=False), facts, now)
    begun, can_return = is_out(pod), release.can_return(pod)
    if mark.by_owner and not facts.wanted and can_return:
        if begun or now >= mark.started + PATIENCE:
            return _cancel(pod, "Its owner does not need to delete this pod now")
        return Plan(wake_at=mark.started + PATIENCE)
    if facts.may_doom and now < mark.deadline and (can_return or facts.deployment):
        return Plan(Release(release.releasing(pod, facts.deployment, deadline=mark.deadline)))
    lapsed = mark.verb == "evict" and now >= mark.started + RESERVATION_LASTS
    if lapsed and pod.ready and not begun and can_return:
        return _cancel(pod, "The eviction's slot in the disruption budget lapsed; evict it again")
    if facts.found_in_service and begun:
        renewed = mark.started >= facts.found_in_service
        return Plan(opening(pod, now)) if renewed else _start_again(pod, mark, settings, now)
    return _leave(pod, mark, settings, facts, now)


def plan_lapse(pod: Pod, mark: Mark, *, now: datetime) -> Plan | None:
    """Plan the return to service of a pod whose caller was to delete it, and has not."""
    retry = retry_of(pod)
    if not (mark.tentative and retry and now >= retry.until and release.can_return(pod)):
        return None
    lapse = Lapse(pod.uid, now)
    notice = Notice("DrainCancelled", f"{mark.requester} no longer waits for the deletion")
    if retry.allowed:
        lapse = Lapse(pod.uid, now, mark.verb, mark.requester)
        note = f"The drain is cancelled: another webhook refused the request of {mark.requester}"
        notice = Notice("DeleteRefused", note, warning=True)
    patch = marks.unmarking(pod, {keys.LAPSE: lapse.encode()})
    return Plan(Annotate(patch), notice, dismisses=True)


def plan_node_end(
    pod: Pod, mark: Mark, end: NodeEnd, settings: DrainSettings, *, now: datetime
) -> Plan | None:
    """Plan an earlier deadline for a pod whose node will not wait for its own."""
    due = deletion_due(pod, end)
    if awaited(pod):  # Its drain is still to come, and an evictor may have to ask again first.
        due -= timedelta(seconds=timing(pod, settings).seconds) + _EVICTORS_PAUSE
    if mark.deadline <= (due := max(due, mark.started)):
        return None
    note = f"The pod goes by {timestamp(max(due, now))}, as its node will not wait: {end.why}"
    patch = marks.marking(pod, structs.replace(mark, deadline=due))
    return Plan(Annotate(patch), Notice("NodeEnding", note))


def _dropping_turn(pod: Pod, plan: Plan, facts: Facts, now: datetime) -> Plan:
    """Add to an idle plan the removal of a place in the order of stopping that was not used."""
    if plan.step or not (turn := records_of(pod).turn):
        return plan
    if now >= (end := (now if facts.awaits_member else turn.at) + TURN_LASTS):
        return Plan(Annotate(marks.without_turn(pod)))
    return replace(plan, wake_at=min(end, plan.wake_at or end))


def deadline_notice(waiting_for: Iterable[str]) -> Notice:
    note = f"Deleted at the deadline, still waiting for {', '.join(waiting_for)}"
    return Notice("DrainDeadlineExceeded", note, warning=True)


def _start_again(pod: Pod, mark: Mark, settings: DrainSettings, now: datetime) -> Plan:
    """Give a pod that has had traffic again a new deadline. Its wait then starts afresh too."""
    deadline = now + timedelta(seconds=timing(pod, settings).deadline_seconds)
    return Plan(Annotate(marks.marking(pod, structs.replace(mark, started=now, deadline=deadline))))


def _leave(pod: Pod, mark: Mark, settings: DrainSettings, facts: Facts, now: datetime) -> Plan:
    state = progress(pod, settings, now=now)
    if not state.drained and now < mark.deadline:
        plan = keep_gate(pod, settings, now, leaving=True)
        if plan.step and not traffic.closed_by_us(pod):
            note = f"Leaving traffic before deletion, asked for by {mark.requester or 'a label'}"
            plan = replace(plan, notice=Notice("Draining", note, routine=True))
        return replace(plan, wake_at=min(state.changes_at or mark.deadline, mark.deadline))
    if mark.tentative and release.can_return(pod):
        return _leave_to_caller(pod, mark, settings, now)
    due = retries.retry_expected_until(pod, mark)
    if state.drained and mark.verb == "evict":
        # An evictor retries by name. If its own retry ends the pod, it cannot hit a successor.
        hand_off = (facts.drained_since or now) + timedelta(seconds=settings.hand_off_seconds)
        due = max(due, min(hand_off, mark.deadline))
    if facts.outlasts_siblings and now < mark.deadline:
        due = max(due, now + _LOOK_AGAIN)
    if now < due:
        return _readying(pod, mark, now) or Plan(wake_at=due)
    notice = None if state.drained else deadline_notice(state.waiting_for)
    return Plan(Delete(marks.delete_options(pod, mark)), notice)


def _leave_to_caller(pod: Pod, mark: Mark, settings: DrainSettings, now: datetime) -> Plan:
    if plan := _readying(pod, mark, now):
        return plan
    if retry_of(pod):
        return Plan()
    # An owner asks again when one of its pods changes, as by this write. The garbage collector
    # keeps to its back-off, and a StatefulSet first waits for its `minReadySeconds`.
    seconds = settings.hand_off_seconds + (now - mark.started).total_seconds()
    seconds = (
        _LONGEST_BACKOFF_SECONDS
        if mark.ready_again or callers.may_collect_garbage(mark.requester)
        else seconds
    )
    return Plan(Annotate(marks.marking(pod, mark, retries.expecting(pod, seconds, now=now))))


def _readying(pod: Pod, mark: Mark, now: datetime) -> Plan | None:
    if mark.ready_again and traffic.closed_by_us(pod):
        return Plan(SetGate(True, gate_patch(pod, traffic.DRAINED, now)))
    return None


def _settle_mark(
    pod: Pod, settings: DrainSettings, label_is_new: bool, now: datetime
) -> Plan | None:
    """Deal with half a mark: a label with no record, or a record with no label."""
    if not labelled(pod):
        if records_of(pod).mark is None:
            return None
        if release.can_return(pod):  # Else no ReplicaSet would ever remove it.
            return _cancel(pod, "The to-delete label was removed")
    elif not (traffic.has_gate(pod) or label_is_new):
        note = "A to-delete label was older than the opt-in or the leader, and was dropped"
        return Plan(Annotate(marks.unmarking(pod)), Notice("CopiedMark", note, warning=True))
    elif _came_labelled(pod):
        note = (
            "A to-delete label came with the new pod and was dropped; take it out of the template"
        )
        return Plan(Annotate(marks.unmarking(pod)), Notice("CopiedMark", note, warning=True))
    deadline = now + timedelta(seconds=timing(pod, settings).deadline_seconds)
    mark = Mark(pod.uid, now, deadline, "label", deletion_cost=marks.own_deletion_cost(pod))
    return Plan(Annotate(marks.marking(pod, mark)))


def _came_labelled(pod: Pod) -> bool:
    """Return whether the to-delete label may have come with a gated pod, past the webhook."""
    never_opened = traffic.has_gate(pod) and pod.condition(traffic.GATE) is None
    return never_opened and not marks.labelled_since_creation(pod)


def plan_after_refusal(pod: Pod, refusal: str) -> Plan:
    """Plan the return to service of a pod that may not be deleted."""
    notice = Notice("DeleteRefused", f"The drain is cancelled: {refusal}", warning=True)
    return Plan(Annotate(marks.unmarking(pod)), notice)


def _cancel(pod: Pod, why: str) -> Plan:
    return Plan(Annotate(marks.unmarking(pod)), Notice("DrainCancelled", why))
