"""How far a pod has come on its way out of traffic. The webhook and the controller agree by it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.pod import Pod
from podsteward.features.drain import keys
from podsteward.features.drain.rules.pod.records import (
    NOT_ASKED,
    Report,
    awaited,
    mark_of,
    report_of,
)
from podsteward.features.drain.rules.pod.sleep import seconds_before_deletion, sleeps_enough
from podsteward.features.drain.rules.pod.tuning import Timing, timing
from podsteward.features.drain.settings import DrainSettings

KUBELET_LAG = timedelta(seconds=10)


@dataclass(frozen=True, slots=True)
class Progress:
    waiting_for: tuple[str, ...]
    changes_at: datetime | None = None  # When time alone will change that list.

    @property
    def drained(self) -> bool:
        return not self.waiting_for


def only_sleeps(pod: Pod, settings: DrainSettings, *, now: datetime) -> bool:
    """Return whether the pod's sleep is all the drain that it needs, so that it may go at once."""
    times = timing(pod, settings)
    if times.quiet or times.check or not sleeps_enough(pod, times):
        return False
    return not (
        protection_finalizers(pod) or traffic.live_claims(pod, traffic.HOLD_PREFIX, now=now)
    )


def protection_finalizers(pod: Pod) -> list[str]:
    return [each for each in pod.metadata.finalizers if each.startswith(keys.FINALIZER_PREFIX)]


def progress(pod: Pod, settings: DrainSettings, *, now: datetime) -> Progress:
    gate = pod.condition(traffic.GATE)
    if gate and gate.reason == traffic.DRAINED and mark_of(pod):
        return Progress(())
    holds, times = traffic.live_claims(pod, traffic.HOLD_PREFIX, now=now), timing(pod, settings)
    moments = [claim.until for claim in holds.values()]
    waits = []
    seconds = seconds_before_deletion(pod, times)
    if gate is None or gate.status != "False":
        if traffic.has_gate(pod):
            waits.append("the readiness gate to close")
        elif not sleeps_enough(pod, times):
            waits.append("its endpoints to be withdrawn")
    elif (over := minimum_time_ends(pod, times)) is None:
        waits.append("the kubelet to report Ready=False")
    elif seconds and now < over:
        waits.append(f"{seconds} s out of traffic")
        moments.append(over)
    # Not for a restart, as a container that hangs would answer neither.
    if (times.quiet or times.check) and mark_of(pod) and not awaited(pod):
        report = report_of(pod, now=now)
        waits += _reported(report, times)
        moments += [report.until] if report else []
    waits += [f"finalizer {name}" for name in protection_finalizers(pod)]
    waits += [f"hold {traffic.HOLD_PREFIX}{name}" for name in holds]
    return Progress(tuple(waits), min(moments, default=None))


def minimum_time_ends(pod: Pod, times: Timing) -> datetime | None:
    """Return when the pod will have been out of traffic for `drain-seconds`. None if it is not out."""
    gate, gated = pod.condition(traffic.GATE), traffic.has_gate(pod)
    if gate is None or gate.status != "False" or (gated and pod.ready):
        return None
    since = gate.last_transition_time or pod.created
    if gated and (ready := pod.condition("Ready")) and ready.last_transition_time:
        # That time is by the node's clock, so it counts only as far as it is plausible.
        since = min(max(since, ready.last_transition_time), since + KUBELET_LAG)
    # Times are cut to whole seconds, and the extra second makes the wait a true minimum.
    seconds = seconds_before_deletion(pod, times)
    return since + timedelta(seconds=seconds and seconds + 1)


def _reported(report: Report | None, times: Timing) -> Iterator[str]:
    if times.quiet and report is None:
        yield "the node's agent to report on its traffic"
    elif times.quiet and report and report.traffic == "flowing":
        yield "its traffic to stop"
    if times.check and (why := report.check if report else NOT_ASKED):
        yield f"the check {times.check}, which {why}"


def returning_until(pod: Pod) -> datetime | None:
    """Return until when the pod may be unready only because the kubelet has yet to see the open gate."""
    gate = pod.condition(traffic.GATE)
    if gate is None or gate.status != "True" or pod.ready or not pod.containers_ready:
        return None
    return (gate.last_transition_time or pod.created) + KUBELET_LAG
