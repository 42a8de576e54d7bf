"""The controller's next step for one pod. One write at a time: each is planned on fresh facts."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.features.drain.rules import callers, release
from podsteward.features.drain.rules import mark as marks
from podsteward.features.drain.rules.creation import has_copied_gate
from podsteward.features.drain.rules.disruption import RESERVATION_LASTS
from podsteward.features.drain.rules.gate import MESSAGES, keep_gate
from podsteward.features.drain.rules.gate import gate_patch as gate_patch
from podsteward.features.drain.rules.mark import Mark
from podsteward.features.drain.rules.progress import progress, timing
from podsteward.features.drain.rules.steps import Annotate as Annotate
from podsteward.features.drain.rules.steps import Delete as Delete
from podsteward.features.drain.rules.steps import Plan as Plan
from podsteward.features.drain.rules.steps import Release
from podsteward.features.drain.rules.steps import SetGate as SetGate
from podsteward.features.drain.settings import DrainSettings

# How long a mark that its owner seems not to want may wait untouched. It covers a cache that is
# behind, and keeps marking and unmarking from becoming a hot loop.
PATIENCE = timedelta(seconds=2)


def managed(pod: Pod) -> bool:
    """Return whether the controller looks after this pod.

    Our gate, and a drain that has begun, stay ours even if the opt-in is taken away.
    """
    if marks.opted_in(pod) or Mark.read(pod, keys.MARK):
        return True
    gate = pod.condition(traffic.GATE)
    # A copy that was made while the webhook was down would never be Ready.
    return has_copied_gate(pod) if gate is None else gate.reason in MESSAGES


def plan_drain(
    pod: Pod,
    settings: DrainSettings,
    *,
    wanted: bool = True,
    excluded: bool = False,
    drained_since: datetime | None = None,
    deployment: Workload | None = None,
    label_is_new: bool = True,
    now: datetime,
) -> Plan:
    """Plan the next write for one pod.

    `wanted` is the owner's word on a drain that it asked for. `deployment` is the one that the pod
    can be released to. `label_is_new` says that we saw a to-delete label
    arrive. A pod that waits for its replacement is `plan_replacement`'s.
    """
    if not pod.active or not managed(pod):
        return Plan()
    mark = marks.mark_of(pod)
    if mark is None:
        starts = settings.mode_in(pod.namespace) == "enforce" and not excluded
        settles = starts or not marks.labelled(pod)
        plan = _settle_mark(pod, settings, label_is_new, now) if settles else None
        return plan or keep_gate(pod, settings, now, leaving=False)

    begun = traffic.closed_by_us(pod)
    if mark.by_owner and not wanted:
        if begun or now >= mark.started + PATIENCE:
            return _cancel(pod, "Its owner does not need to delete this pod now")
        return Plan(wake_at=mark.started + PATIENCE)
    # kube-proxy keeps sending to a Service's last pod, which so turns quiet only once it is replaced.
    releases = (mark.by_owner or timing(pod, settings).quiet) and now < mark.deadline
    if releases and deployment and deployment.spec.strategy.type != "Recreate":
        return Plan(Release(release.releasing(pod, deployment)))
    lapsed = mark.verb == "evict" and now >= mark.started + RESERVATION_LASTS
    if lapsed and pod.ready and not begun and release.can_return(pod):
        return _cancel(pod, "The eviction's slot in the disruption budget lapsed; evict it again")
    return _leave(pod, mark, settings, drained_since or now, now)


def deadline_notice(waiting_for: Iterable[str]) -> Notice:
    note = f"Deleted at the deadline, still waiting for {', '.join(waiting_for)}"
    return Notice("DrainDeadlineExceeded", note, warning=True)


def _leave(
    pod: Pod, mark: Mark, settings: DrainSettings, drained_since: datetime, now: datetime
) -> Plan:
    state = progress(pod, settings, now=now)
    delete = Delete(marks.delete_options(pod, mark))
    retry = callers.retry_expected_until(pod, mark)
    if state.drained:
        # An evictor retries by name. If its own retry ends the pod, it cannot hit a successor.
        hand_off = timedelta(seconds=settings.hand_off_seconds if mark.verb == "evict" else 0)
        due = max(min(drained_since + hand_off, mark.deadline), retry)
        return Plan(delete) if now >= due else Plan(wake_at=due)
    if now >= mark.deadline:
        return (
            Plan(delete, deadline_notice(state.waiting_for))
            if now >= retry
            else Plan(wake_at=retry)
        )
    plan = keep_gate(pod, settings, now, leaving=True)
    if plan.step and not traffic.closed_by_us(pod):
        note = f"Leaving traffic before deletion, asked for by {mark.requester or 'a label'}"
        plan = replace(plan, notice=Notice("Draining", note, routine=True))
    return replace(plan, wake_at=min(state.changes_at or mark.deadline, mark.deadline))


def _settle_mark(
    pod: Pod, settings: DrainSettings, label_is_new: bool, now: datetime
) -> Plan | None:
    """Deal with half a mark: a label with no record, or a record with no label."""
    if not marks.labelled(pod):
        if Mark.read(pod, keys.MARK) is None:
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
