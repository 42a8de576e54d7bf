"""The controller's next step for one pod. One write at a time: each is planned on fresh facts."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.objects import Json, timestamp
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.drain import keys
from podsteward.features.drain.rules import mark as marks
from podsteward.features.drain.rules.creation import has_copied_gate
from podsteward.features.drain.rules.disruption import RESERVATION_LASTS
from podsteward.features.drain.rules.mark import Mark
from podsteward.features.drain.rules.progress import progress, timing
from podsteward.features.drain.settings import DrainSettings

# How long a mark that its owner seems not to want may wait untouched. It covers a cache that is
# behind, and keeps marking and unmarking from becoming a hot loop.
PATIENCE = timedelta(seconds=2)

_MESSAGES = {
    traffic.SERVING: "",
    traffic.DRAINING: "The pod is leaving traffic",
    traffic.WITHDRAWN: "The pod is out of traffic for a restart",
    traffic.OFFLINE: f"The pod has the label {keys.STAY_OFFLINE}",
}


@dataclass(frozen=True, slots=True)
class Annotate:
    patch: Json


@dataclass(frozen=True, slots=True)
class SetGate:
    open: bool
    patch: Json


@dataclass(frozen=True, slots=True)
class Delete:
    options: Json


@dataclass(frozen=True, slots=True)
class Plan:
    step: Annotate | SetGate | Delete | None = None
    notice: Notice | None = None  # Recorded once the step has succeeded.
    wake_at: datetime | None = None


def managed(pod: Pod) -> bool:
    """Return whether the controller looks after this pod's gate.

    Our gate stays ours to keep even if the opt-in label is taken off the live pod.
    """
    gate = pod.condition(traffic.GATE)
    if gate is None:  # A copy that was made while the webhook was down would never be Ready.
        return marks.opted_in(pod) or has_copied_gate(pod)
    return marks.opted_in(pod) or gate.reason in _MESSAGES


def plan_drain(
    pod: Pod,
    settings: DrainSettings,
    *,
    wanted: bool = True,
    excluded: bool = False,
    drained_since: datetime | None = None,
    now: datetime,
) -> Plan:
    """Plan the next write for one pod.

    `wanted` is the owner's word on a drain that it asked for.
    """
    if not pod.active or not managed(pod):
        return Plan()
    if not traffic.has_gate(pod):
        note = "The to-delete label does nothing on a pod with no readiness gate; delete the pod"
        return Plan(notice=Notice("NoGate", note, warning=True) if marks.labelled(pod) else None)
    mark = marks.mark_of(pod)
    if mark is None:
        starts = settings.mode_in(pod.namespace) == "enforce" and not excluded
        plan = _settle_mark(pod, settings, now) if starts or not marks.labelled(pod) else None
        return plan or _keep_gate(pod, settings, now, leaving=False)

    begun = traffic.closed_by_us(pod)
    if mark.by_owner and not wanted:
        if begun or now >= mark.started + PATIENCE:
            return _cancel(pod, "Its owner does not need to delete this pod now")
        return Plan(wake_at=mark.started + PATIENCE)
    if mark.verb == "evict" and pod.ready and not begun and now >= mark.started + RESERVATION_LASTS:
        return _cancel(pod, "The eviction's slot in the disruption budget lapsed; evict it again")
    return _leave(pod, mark, settings, drained_since or now, now)


def _leave(
    pod: Pod, mark: Mark, settings: DrainSettings, drained_since: datetime, now: datetime
) -> Plan:
    state = progress(pod, settings, now=now)
    delete = Delete(marks.delete_options(pod, mark))
    if state.drained:
        # An evictor retries by name. If its own retry ends the pod, it cannot hit a successor.
        hand_off = timedelta(seconds=settings.hand_off_seconds if mark.verb == "evict" else 0)
        due = min(drained_since + hand_off, mark.deadline)
        return Plan(delete) if now >= due else Plan(wake_at=due)
    if now >= mark.deadline:
        note = f"Deleted at the deadline, still waiting for {', '.join(state.waiting_for)}"
        return Plan(delete, Notice("DrainDeadlineExceeded", note, warning=True))
    plan = _keep_gate(pod, settings, now, leaving=True)
    if plan.step and not traffic.closed_by_us(pod):
        note = f"Leaving traffic before deletion, asked for by {mark.requester or 'a label'}"
        plan = replace(plan, notice=Notice("Draining", note, routine=True))
    return replace(plan, wake_at=min(state.changes_at or mark.deadline, mark.deadline))


def _settle_mark(pod: Pod, settings: DrainSettings, now: datetime) -> Plan | None:
    """Deal with half a mark: a label with no record, or a record with no label."""
    if not marks.labelled(pod):
        ours = Mark.read(pod, keys.MARK) is not None
        return _cancel(pod, "The to-delete label was removed") if ours else None
    # We have never opened this gate, so the label may have come with the pod, past the webhook.
    if pod.condition(traffic.GATE) is None and not marks.labelled_since_creation(pod):
        note = (
            "A to-delete label came with the new pod and was dropped; take it out of the template"
        )
        return Plan(Annotate(marks.unmarking(pod)), Notice("CopiedMark", note, warning=True))
    deadline = now + timedelta(seconds=timing(pod, settings).deadline_seconds)
    mark = Mark(pod.uid, now, deadline, "label", deletion_cost=marks.own_deletion_cost(pod))
    return Plan(Annotate(marks.marking(pod, mark)))


def plan_after_refusal(pod: Pod, refusal: str) -> Plan:
    """Plan the return to service of a pod that may not be deleted."""
    notice = Notice("DeleteRefused", f"The drain is cancelled: {refusal}", warning=True)
    return Plan(Annotate(marks.unmarking(pod)), notice)


def _cancel(pod: Pod, why: str) -> Plan:
    return Plan(Annotate(marks.unmarking(pod)), Notice("DrainCancelled", why))


def _keep_gate(pod: Pod, settings: DrainSettings, now: datetime, *, leaving: bool) -> Plan:
    gate = pod.condition(traffic.GATE)
    if gate and gate.status == "False" and not traffic.closed_by_us(pod):
        return Plan()  # Somebody else's word. Even our reason on it would make it look ours.
    claims = traffic.live_claims(pod, traffic.WITHDRAW_PREFIX, now=now)
    moments = [claim.until for claim in claims.values()]
    if claims:
        state = progress(pod, settings, now=now)
        moments += [state.changes_at] if state.changes_at else []
        reason = traffic.WITHDRAWN if state.drained else traffic.DRAINING
    elif leaving:
        reason = traffic.DRAINING
    else:
        reason = traffic.OFFLINE if keys.STAY_OFFLINE in pod.labels else traffic.SERVING

    step = None
    if gate is None or (gate.status, gate.reason) != (_status(reason), reason):
        step = SetGate(reason == traffic.SERVING, gate_patch(pod, reason, now))
    return Plan(step, wake_at=min(moments, default=None))


def gate_patch(pod: Pod, reason: str, now: datetime) -> Json:
    gate, status = pod.condition(traffic.GATE), _status(reason)
    condition = {"type": traffic.GATE, "status": status, "reason": reason}
    condition["message"] = _MESSAGES[reason]
    if gate is None or gate.status != status:
        condition["lastTransitionTime"] = timestamp(now)
    return {"metadata": pod.preconditions, "status": {"conditions": [condition]}}


def _status(reason: str) -> str:
    return str(reason == traffic.SERVING)
