"""How far a pod has come on its way out of traffic. The webhook and the controller agree by it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.pod import Pod
from podsteward.features.drain import keys
from podsteward.features.drain.rules.mark import mark_of
from podsteward.features.drain.rules.replacement import awaited
from podsteward.features.drain.rules.report import NOT_ASKED, Report, report_of
from podsteward.features.drain.rules.tuning import Timing as Timing
from podsteward.features.drain.rules.tuning import timing as timing
from podsteward.features.drain.settings import DrainSettings

KUBELET_LAG = timedelta(seconds=10)


@dataclass(frozen=True, slots=True)
class Progress:
    waiting_for: tuple[str, ...]
    changes_at: datetime | None = None  # When time alone will change that list.

    @property
    def drained(self) -> bool:
        return not self.waiting_for


def protection_finalizers(pod: Pod) -> list[str]:
    return [each for each in pod.metadata.finalizers if each.startswith(keys.FINALIZER_PREFIX)]


def progress(pod: Pod, settings: DrainSettings, *, now: datetime) -> Progress:
    holds, times = traffic.live_claims(pod, traffic.HOLD_PREFIX, now=now), timing(pod, settings)
    moments = [claim.until for claim in holds.values()]
    waits = []
    gate = pod.condition(traffic.GATE)
    if gate is None or gate.status != "False":
        gated = traffic.has_gate(pod)
        waits.append("the readiness gate to close" if gated else "its endpoints to be withdrawn")
    elif (over := minimum_time_ends(pod, times)) is None:
        waits.append("the kubelet to report Ready=False")
    elif times.seconds and now < over:
        waits.append(f"{times.seconds} s out of traffic")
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
    # The later of the two, since a node's clock may lag. Both are cut to whole seconds, and the
    # extra second makes the wait a true minimum.
    conditions = (gate, pod.condition("Ready")) if gated else (gate,)
    since = max((each and each.last_transition_time) or pod.created for each in conditions)
    return since + timedelta(seconds=times.seconds and times.seconds + 1)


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
