"""What an agent and the leader say to each other, in annotations on the pod.

The agent writes a request when a container has failed its threshold. The leader answers with a
grant. The agent removes both when that container, or its replacement, passes a probe.
"""

from datetime import datetime

from podsteward.core.objects import Object, Record, Time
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

    def stopping(self, now: datetime) -> bool:
        return self.stopping_until is not None and now < self.stopping_until


class RestartGrant(Record, frozen=True):
    container_id: str
    expires: Time
    # The longest that the agent waits for the pod to leave traffic.
    drain_until: Time | None = None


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
