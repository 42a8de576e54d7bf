"""The controller's next step for one pod. One write at a time: each is planned on fresh facts."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from msgspec import structs

from podsteward.core import traffic
from podsteward.core.objects import Json, timestamp
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.features.drain.rules import callers, release
from podsteward.features.drain.rules import mark as marks
from podsteward.features.drain.rules.creation import has_copied_gate
from podsteward.features.drain.rules.disruption import RESERVATION_LASTS
from podsteward.features.drain.rules.mark import Mark
from podsteward.features.drain.rules.progress import progress, timing
from podsteward.features.drain.rules.replacement import Replacement
from podsteward.features.drain.settings import DrainSettings

# How long a mark that its owner seems not to want may wait untouched. It covers a cache that is
# behind, and keeps marking and unmarking from becoming a hot loop.
PATIENCE = timedelta(seconds=2)
_LOOK_AGAIN = timedelta(seconds=0.5)  # For a replacement. It reads only caches until one is there.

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
class Release:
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
    step: Annotate | Release | SetGate | Delete | None = None
    notice: Notice | None = None  # Recorded once the step has succeeded.
    wake_at: datetime | None = None


def managed(pod: Pod) -> bool:
    """Return whether the controller looks after this pod.

    Our gate, and a drain that has begun, stay ours even if the opt-in is taken away.
    """
    if marks.opted_in(pod) or Mark.read(pod, keys.MARK):
        return True
    gate = pod.condition(traffic.GATE)
    # A copy that was made while the webhook was down would never be Ready.
    return has_copied_gate(pod) if gate is None else gate.reason in _MESSAGES


def plan_drain(
    pod: Pod,
    settings: DrainSettings,
    *,
    wanted: bool = True,
    excluded: bool = False,
    drained_since: datetime | None = None,
    deployment: Workload | None = None,
    label_in_template: bool = False,
    now: datetime,
) -> Plan:
    """Plan the next write for one pod.

    `wanted` is the owner's word on a drain that it asked for. `deployment` is the one that the pod
    can be released to. A pod that waits for its replacement is `plan_replacement`'s.
    """
    if not pod.active or not managed(pod):
        return Plan()
    mark = marks.mark_of(pod)
    if mark is None:
        starts = settings.mode_in(pod.namespace) == "enforce" and not excluded
        settles = starts or not marks.labelled(pod)
        plan = _settle_mark(pod, settings, label_in_template, now) if settles else None
        return plan or _keep_gate(pod, settings, now, leaving=False)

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


def plan_replacement(
    pod: Pod,
    mark: Mark,
    settings: DrainSettings,
    *,
    deployment: Workload | None,
    missing: str,
    now: datetime,
) -> Plan:
    """Plan the next write for an evicted pod that waits for its replacement.

    `missing` says what it waits for. It is empty once the pod may drain, and has its budget's slot.
    """
    if not release.is_released(pod):
        if deployment is None or now >= mark.deadline:
            failure = (
                "no replacement was started, as the pod could not be released to its Deployment"
            )
            return _give_up(pod, failure, now)
        note = f"Starting a replacement before the eviction that {mark.requester} asked for"
        return Plan(Release(release.releasing(pod, deployment)), Notice("ReplacingFirst", note))
    if not missing or (now >= mark.deadline and not release.can_return(pod)):
        deadline = now + timedelta(seconds=timing(pod, settings).deadline_seconds)
        restarted = structs.replace(mark, started=now, deadline=deadline)
        return Plan(Annotate(marks.marking(pod, restarted)))
    if now < mark.deadline:
        plan = _keep_gate(pod, settings, now, leaving=False)
        return replace(plan, wake_at=min(now + _LOOK_AGAIN, mark.deadline))
    return _give_up(
        pod, f"no replacement was available by {timestamp(mark.deadline)}, as {missing}", now
    )


def _give_up(pod: Pod, failure: str, now: datetime) -> Plan:
    record = Replacement(pod.uid, failure=failure, failed=now)
    note = f"The pod stays with its ReplicaSet, and an eviction now takes its usual way: {failure}"
    patch = marks.unmarking(pod, {keys.REPLACEMENT: record.encode()})
    return Plan(Annotate(patch), Notice("ReplacementFailed", note, warning=True))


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
    plan = _keep_gate(pod, settings, now, leaving=True)
    if plan.step and not traffic.closed_by_us(pod):
        note = f"Leaving traffic before deletion, asked for by {mark.requester or 'a label'}"
        plan = replace(plan, notice=Notice("Draining", note, routine=True))
    return replace(plan, wake_at=min(state.changes_at or mark.deadline, mark.deadline))


def _settle_mark(
    pod: Pod, settings: DrainSettings, label_in_template: bool, now: datetime
) -> Plan | None:
    """Deal with half a mark: a label with no record, or a record with no label."""
    if not marks.labelled(pod):
        if Mark.read(pod, keys.MARK) is None:
            return None
        if release.can_return(pod):  # Else no ReplicaSet would ever remove it.
            return _cancel(pod, "The to-delete label was removed")
    elif _came_labelled(pod, label_in_template):
        note = (
            "A to-delete label came with the new pod and was dropped; take it out of the template"
        )
        return Plan(Annotate(marks.unmarking(pod)), Notice("CopiedMark", note, warning=True))
    deadline = now + timedelta(seconds=timing(pod, settings).deadline_seconds)
    mark = Mark(pod.uid, now, deadline, "label", deletion_cost=marks.own_deletion_cost(pod))
    return Plan(Annotate(marks.marking(pod, mark)))


def _came_labelled(pod: Pod, label_in_template: bool) -> bool:
    """Return whether the to-delete label may have come with the pod, past the webhook."""
    if pod.condition(traffic.GATE) or marks.labelled_since_creation(pod):
        return False
    if traffic.has_gate(pod):  # We have never opened it, so we see the pod for the first time.
        return True
    copied = keys.MARK in pod.annotations and Mark.read(pod, keys.MARK) is None
    return label_in_template or copied or pod.status.phase != "Running"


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
    if not (claims or leaving or traffic.has_gate(pod)):
        step = opening(pod, now) if traffic.closed_by_us(pod) else None
    elif gate is None or (gate.status, gate.reason) != (_status(reason), reason):
        step = SetGate(reason == traffic.SERVING, gate_patch(pod, reason, now))
    return Plan(step, wake_at=min(moments, default=None))


def opening(pod: Pod, now: datetime) -> SetGate:
    """Return the step that puts a pod back in service. One with no gate loses our condition."""
    if traffic.has_gate(pod):
        return SetGate(True, gate_patch(pod, traffic.SERVING, now))
    removal = {"type": traffic.GATE, "$patch": "delete"}
    return SetGate(True, {"metadata": pod.preconditions, "status": {"conditions": [removal]}})


def gate_patch(pod: Pod, reason: str, now: datetime) -> Json:
    gate, status = pod.condition(traffic.GATE), _status(reason)
    condition = {"type": traffic.GATE, "status": status, "reason": reason}
    condition["message"] = _MESSAGES[reason]
    if gate is None or gate.status != status:
        condition["lastTransitionTime"] = timestamp(now)
    return {"metadata": pod.preconditions, "status": {"conditions": [condition]}}


def _status(reason: str) -> str:
    return str(reason == traffic.SERVING)
