"""Keeps the readiness gate's condition in step with a pod's mark and claims."""

from datetime import datetime

from podsteward.core import traffic
from podsteward.core.objects import Json, timestamp
from podsteward.core.pod import Pod
from podsteward.features.drain import keys
from podsteward.features.drain.rules.plan.steps import Plan, SetGate
from podsteward.features.drain.rules.pod.progress import progress
from podsteward.features.drain.settings import DrainSettings

MESSAGES = {
    traffic.SERVING: "",
    traffic.DRAINING: "The pod is leaving traffic",
    traffic.WITHDRAWN: "The pod is out of traffic for a restart",
    traffic.DRAINED: "The pod is drained, and Ready so that its deletion can go on",
    traffic.OFFLINE: f"The pod has the label {keys.STAY_OFFLINE}",
}


def keep_gate(pod: Pod, settings: DrainSettings, now: datetime, *, leaving: bool) -> Plan:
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
    condition["message"] = MESSAGES[reason]
    if gate is None or gate.status != status:
        condition["lastTransitionTime"] = timestamp(now)
    return {"metadata": pod.preconditions, "status": {"conditions": [condition]}}


def _status(reason: str) -> str:
    return str(reason in (traffic.SERVING, traffic.DRAINED))
