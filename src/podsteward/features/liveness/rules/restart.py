"""What an agent and the leader say to each other, in annotations on the pod.

The agent writes a request when a container has failed its threshold. The leader answers with a
grant. The agent removes both when that container, or its replacement, passes a probe.

A user may order a restart. The agent then asks as it does for a failure, and removes the order too
once the pod is back in traffic.
"""

from datetime import datetime

from podsteward.core.objects import Object, Record, Time, View
from podsteward.core.pod import Pod
from podsteward.core.text import quoted
from podsteward.core.workload import int_or_percent
from podsteward.features.liveness import keys


class RestartRequest(Record, frozen=True):
    container_id: str
    since: Time  # Its place in the line.
    seconds: int  # What the grace period and the start-up may take.
    # Set as the stop begins. Until then an agent that died finishes the stop, and the slot counts.
    stopping_until: Time | None = None
    failure: str = ""  # What the probe said.
    period: int = 0  # Seconds between two probes.
    restarts: int = 0  # How many came before it, with no passed probe since the first.
    ordered: bool = False  # A user wants it, and nothing has failed.
    restart_count: int | None = None  # The kubelet's, for this container.

    def stopping(self, now: datetime) -> bool:
        return self.stopping_until is not None and now < self.stopping_until


class RestartGrant(Record, frozen=True):
    container_id: str
    expires: Time
    # The longest that the agent waits for the pod to leave traffic.
    drain_until: Time | None = None


class RestartOrder(Record, frozen=True):
    """RestartOrder is a user's wish that one run of a container be restarted."""

    container_id: str
    until: Time  # It is dropped unless the stop has begun by then.
    was_ready: bool = True  # If the pod was not, the restart of one container may not make it so.


class Failure(View, frozen=True):
    at: Time
    output: str


class RestartHistory(Record, frozen=True):
    """RestartHistory is the last restart of a container that we made. It stays on the pod."""

    container_id: str
    at: Time
    failures: tuple[Failure, ...] = ()  # The probe's last. None if the restart was ordered.


def failure_of(pod: Pod) -> RestartRequest | None:
    """Return the request of a container that has failed its probe, and has not passed one since."""
    requests = RestartRequest.read_all(pod, keys.REQUEST_PREFIX).values()
    failed = (each for each in requests if not each.ordered)
    return max(failed, key=lambda each: each.restarts, default=None)


def paused(holder: Object | None) -> bool:
    """Return whether this object pauses restarts.

    Whoever reaches for this switch is in a hurry, so a label or any spelling of yes will do.
    """
    if holder is None:
        return False
    value = holder.annotations.get(keys.PAUSE) or holder.labels.get(keys.PAUSE) or ""
    return value.lower() in ("true", "yes", "on", "1")


def limit_fault(pod: Pod) -> str | None:
    text = pod.annotations.get(keys.MAX_RESTARTING)
    if text is None or int_or_percent(text, of=1) is not None:
        return None
    return (
        f"annotation {keys.MAX_RESTARTING} is {quoted(text)}, so the default applies; "
        'expected a number or a percentage, such as "2" or "20%"'
    )
