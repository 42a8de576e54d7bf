"""Where a pod stands with drain."""

from datetime import datetime

from podsteward.core import traffic
from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.status import FeatureStatus, missed
from podsteward.features.drain import keys
from podsteward.features.drain.rules.mark import Mark, mark_of, opted_in
from podsteward.features.drain.rules.plan import managed
from podsteward.features.drain.rules.progress import progress, protection_finalizers, timing
from podsteward.features.drain.settings import DrainSettings

_NO_LEADER = "if this lasts, no controller is at work: run `podsteward check`"


def status_of(pod: Pod, settings: DrainSettings, *, now: datetime) -> FeatureStatus:
    if not managed(pod):
        advice = f'to opt in, give the template the label {keys.OPT_IN}: "true"'
        return FeatureStatus("drain", "NotOptedIn", "it has not opted in", advice=advice)
    if not traffic.has_gate(pod) and opted_in(pod):
        return missed("drain", "has no readiness gate")
    if not pod.active:
        return FeatureStatus(
            "drain", "Ended", "it is terminating or finished, so nothing is left to drain"
        )
    if mark := mark_of(pod):
        return _leaving(pod, mark, settings, now)
    gate = pod.condition(traffic.GATE)
    if gate is None:
        summary = "its readiness gate is not open yet"
        return FeatureStatus(
            "drain", "GateUnset", summary, ("the controller",), pod.created, _NO_LEADER
        )
    since = gate.last_transition_time
    if gate.status == "True":
        seconds = timing(pod, settings).seconds
        summary = (
            f"in service; a delete or an eviction first takes it out of traffic for {seconds} s"
        )
        return FeatureStatus("drain", "Serving", summary)
    if claims := traffic.live_claims(pod, traffic.WITHDRAW_PREFIX, now=now):
        waits = progress(pod, settings, now=now).waiting_for or ("the restart",)
        return FeatureStatus(
            "drain", "Withdrawn", f"out of traffic for {', '.join(claims)}", waits, since
        )
    if not traffic.closed_by_us(pod):
        summary = "somebody else set its readiness gate to False, and we never overturn that"
        return FeatureStatus("drain", "ClosedByOther", summary, ("whoever closed the gate",), since)
    if keys.STAY_OFFLINE in pod.labels:
        waits, advice = (f"the label {keys.STAY_OFFLINE} to go",), "remove it to return the pod"
        return FeatureStatus(
            "drain", "Offline", "kept out of traffic by a label", waits, since, advice
        )
    summary = "its readiness gate is about to open again"
    return FeatureStatus("drain", "Returning", summary, ("the controller",), since, _NO_LEADER)


def _leaving(pod: Pod, mark: Mark, settings: DrainSettings, now: datetime) -> FeatureStatus:
    asked = "a label" if mark.verb == "label" else f"{mark.requester} ({mark.verb})"
    summary = f"leaving traffic for {asked}; it goes by {timestamp(mark.deadline)}"
    last = "the evictor's retry" if mark.verb == "evict" else "the controller's DELETE"
    waits = progress(pod, settings, now=now).waiting_for or (last,)
    advice = f"to cancel, remove the label {keys.TO_DELETE}"
    if now > mark.deadline:
        advice = "it is past its deadline, so no controller is at work: run `podsteward check`"
    elif protection_finalizers(pod):
        advice = f"the finalizer is your balancer's, so look there; {advice}"
    return FeatureStatus("drain", "Draining", summary, waits, mark.started, advice)
