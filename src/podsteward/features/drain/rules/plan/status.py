"""Where a pod stands with drain."""

from datetime import datetime

from podsteward.core import traffic
from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.status import FeatureStatus
from podsteward.features.drain import keys
from podsteward.features.drain.rules.admission.creation import is_of_a_job
from podsteward.features.drain.rules.budget import replacement
from podsteward.features.drain.rules.plan.drain import managed
from podsteward.features.drain.rules.pod import release
from podsteward.features.drain.rules.pod.progress import (
    only_sleeps,
    progress,
    protection_finalizers,
)
from podsteward.features.drain.rules.pod.records import Mark, awaited, mark_of, report_of
from podsteward.features.drain.rules.pod.retries import RETRY_MARGIN, is_held, retry_expected_until
from podsteward.features.drain.rules.pod.sleep import sleep_seconds
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.settings import DrainSettings

_NO_LEADER = "if this lasts, no controller is at work: run `podsteward check`"


def status_of(pod: Pod, settings: DrainSettings, *, now: datetime) -> FeatureStatus:
    if not managed(pod):
        advice = f'to opt in, give its namespace or its template the label {keys.OPT_IN}: "true"'
        return FeatureStatus("drain", "NotOptedIn", "it has not opted in", advice=advice)
    if held := holding_finalizers(pod, now=now):
        return _held(pod, held)
    if pod.terminating and not pod.finished and (seconds := sleep_seconds(pod)):
        summary = (
            f"it is deleted, and its containers get SIGTERM after a preStop sleep of {seconds} s"
        )
        return FeatureStatus("drain", "Sleeping", summary)
    if not pod.active:
        return FeatureStatus(
            "drain", "Ended", "it is terminating or finished, so nothing is left to drain"
        )
    if mark := mark_of(pod):
        return _leaving(pod, mark, settings, now)
    gate = pod.condition(traffic.GATE)
    if gate is None and traffic.has_gate(pod):
        summary = "its readiness gate is not open yet"
        return FeatureStatus(
            "drain", "GateUnset", summary, ("the controller",), pod.created, _NO_LEADER
        )
    if gate is None or gate.status == "True":
        return _serving(pod, settings, now)
    since = gate.last_transition_time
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


def holding_finalizers(pod: Pod, *, now: datetime) -> list[str]:
    """List the finalizers that keep a drained pod in the API after its deadline."""
    mark = mark_of(pod) if pod.terminating else None
    return list(pod.metadata.finalizers) if mark and now > mark.deadline else []


def _held(pod: Pod, finalizers: list[str]) -> FeatureStatus:
    summary = "it is deleted and its deadline has passed, but a finalizer keeps it in the API"
    advice = (
        "podsteward removes no finalizer; mend the controller that owns it, or remove it by hand"
    )
    waits, mark = tuple(f"finalizer {name}" for name in finalizers), mark_of(pod)
    return FeatureStatus(
        "drain", "HeldByFinalizer", summary, waits, mark.deadline if mark else None, advice
    )


def _serving(pod: Pod, settings: DrainSettings, now: datetime) -> FeatureStatus:
    if is_of_a_job(pod):
        return FeatureStatus("drain", "JobPod", "a Job's pods are never drained")
    times, slept = timing(pod, settings), sleep_seconds(pod)
    parts = [
        f"in service; a delete or an eviction first takes it out of traffic for {times.seconds} s"
    ]
    parts += ["then until its traffic has stopped"] if times.quiet else []
    parts += [f"then until {times.check} answers 2xx"] if times.check else []
    summary = ", ".join(parts)
    if only_sleeps(pod, settings, now=now):
        summary = f"in service; once it is deleted, a preStop sleep keeps it running for {slept} s"
    elif slept:
        summary += f"; its preStop sleep counts for {min(slept, times.seconds)} s of that"
    elif not traffic.has_gate(pod):
        summary += "; it has no readiness gate, so that goes by its endpoints"
    if times.stop_last and times.stop_last.matches(pod.labels):
        summary += (
            f"; it is stopped after its siblings, as its labels match {times.stop_last.as_query()}"
        )
    elif times.stop_last_check:
        summary += f"; it is stopped after its siblings while {times.stop_last_check} answers 2xx"
    failure = replacement.recent_failure(pod, now=now)
    return FeatureStatus("drain", "Serving", summary, advice=failure and f"mend this: {failure}")


def _leaving(pod: Pod, mark: Mark, settings: DrainSettings, now: datetime) -> FeatureStatus:
    asked = "a label" if mark.verb == "label" else f"{mark.requester} ({mark.verb})"
    advice = f"to cancel, remove the label {keys.TO_DELETE}"
    advice = advice if release.can_return(pod) else "its ReplicaSet counts it as gone already"
    if awaited(pod):
        summary = (
            f"in service while it is replaced for {asked}, until {timestamp(mark.deadline)} at most"
        )
        return FeatureStatus(
            "drain",
            "Replacing",
            summary,
            ("its replacement to be available",),
            mark.started,
            advice,
        )
    summary = f"leaving traffic for {asked}; it goes by {timestamp(mark.deadline)}"
    if (report := report_of(pod, now=now)) and report.traffic == "quiet":
        summary += f"; its traffic stopped after {report.traffic_seconds:g} s"
    elif report and report.traffic == "unknown" and timing(pod, settings).quiet:
        summary += "; nothing watches its traffic, so it does not wait for quiet"
    retries = mark.tentative or mark.verb == "evict" or now < retry_expected_until(pod, mark)
    last = "the caller's retry" if retries else "the controller's DELETE"
    last = "the caller's own request, which is held" if is_held(pod, now=now) else last
    waits = progress(pod, settings, now=now).waiting_for or (last,)
    if now > mark.deadline + RETRY_MARGIN and not mark.tentative:
        advice = "it is past its deadline, so no controller is at work: run `podsteward check`"
    elif protection_finalizers(pod):
        advice = f"the finalizer is your balancer's, so look there; {advice}"
    return FeatureStatus("drain", "Draining", summary, waits, mark.started, advice)
