"""How far a pod has come on its way out of traffic. The webhook and the controller agree by it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.pod import Pod
from podsteward.core.settings import DAY
from podsteward.core.text import quoted, whole_number
from podsteward.features.drain import keys
from podsteward.features.drain.settings import DrainSettings


@dataclass(frozen=True, slots=True)
class Timing:
    seconds: int
    deadline_seconds: int
    faults: tuple[str, ...]  # Annotations that were bad, and so gave way to the default.


def timing(pod: Pod, settings: DrainSettings) -> Timing:
    faults = []

    def read(key: str, default: int, *, least: int) -> int:
        text = pod.annotations.get(key)
        if text is None:
            return default
        if (number := whole_number(text)) is not None and least <= number <= DAY:
            return number
        faults.append(
            f"annotation {key} is {quoted(text)}; expected a whole number of seconds "
            f'from {least} to {DAY}, such as "{default}"'
        )
        return default

    seconds = read(keys.SECONDS, settings.seconds, least=0)
    deadline = read(keys.DEADLINE_SECONDS, settings.deadline_seconds, least=1)
    return Timing(seconds, deadline, tuple(faults))


@dataclass(frozen=True, slots=True)
class Progress:
    waiting_for: tuple[str, ...]
    changes_at: datetime | None = None  # When time alone will shorten that list.

    @property
    def drained(self) -> bool:
        return not self.waiting_for


def protection_finalizers(pod: Pod) -> list[str]:
    return [each for each in pod.metadata.finalizers if each.startswith(keys.FINALIZER_PREFIX)]


def progress(pod: Pod, settings: DrainSettings, *, now: datetime) -> Progress:
    holds = traffic.live_claims(pod, traffic.HOLD_PREFIX, now=now)
    moments = [claim.until for claim in holds.values()]
    waits = []
    gate, ready = pod.condition(traffic.GATE), pod.condition("Ready")
    if gate is None or gate.status != "False":
        waits.append("the readiness gate to close")
    elif pod.ready:
        waits.append("the kubelet to report Ready=False")
    elif seconds := timing(pod, settings).seconds:
        # The later of the two, since a node's clock may lag. Both are cut to whole seconds,
        # and the extra second makes the wait a true minimum.
        since = max((each and each.last_transition_time) or pod.created for each in (gate, ready))
        if now < (over := since + timedelta(seconds=seconds + 1)):
            waits.append(f"{seconds} s out of traffic")
            moments.append(over)
    waits += [f"finalizer {name}" for name in protection_finalizers(pod)]
    waits += [f"hold {traffic.HOLD_PREFIX}{name}" for name in holds]
    return Progress(tuple(waits), min(moments, default=None))
