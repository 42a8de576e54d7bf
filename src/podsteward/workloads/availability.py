"""The one count of which pods of a workload are out, and why."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import Enum

from podsteward.core import traffic
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.workloads.kinds import Kind

# A pod that has not started or stopped in this time is taken for one that never will.
_ON_ITS_WAY = timedelta(seconds=90)


class State(Enum):
    SERVING = "serving"
    DRAINING = "draining"  # Marked for deletion. With no gate it still looks Ready.
    WITHDRAWN = "withdrawn"  # Out of traffic for a restart, or by a label.
    ON_ITS_WAY = "on its way"  # Starting, or terminating and yet to be replaced.
    FAILED = "failed"  # Unready or terminating for longer than that takes.
    GONE = "gone"


def state_of(pod: Pod, *, now: datetime) -> State:
    if pod.finished:
        return State.GONE
    if pod.active and traffic.is_marked(pod):
        return State.DRAINING
    if pod.active and (traffic.closed_by_us(pod) or traffic.is_out(pod)):
        return State.WITHDRAWN
    if pod.active and pod.ready:
        return State.SERVING
    since = pod.metadata.deletion_timestamp or pod.created
    return State.ON_ITS_WAY if now < since + _ON_ITS_WAY else State.FAILED


def serves(pod: Pod, *, now: datetime) -> bool:
    return state_of(pod, now=now) is State.SERVING


def ready_since(pod: Pod) -> datetime:
    """Return when a pod that is Ready became so."""
    ready = pod.condition("Ready")
    return (ready and ready.last_transition_time) or pod.created


def is_available(pod: Pod, owner: Workload, *, now: datetime) -> bool:
    """Return whether a pod serves, and has been Ready for its owner's `minReadySeconds`."""
    settle = timedelta(seconds=owner.spec.min_ready_seconds)
    return serves(pod, now=now) and (not settle or ready_since(pod) + settle <= now)


def count_out(
    size: int, pods: Iterable[Pod], *, excusing: Iterable[State] = (), now: datetime
) -> int:
    """Return how many of the `size` pods that a workload wants do not serve, the missing included.

    Pods in the states that are excused count as if they served.
    """
    states = Counter(state_of(pod, now=now) for pod in pods)
    return max(0, size - sum(states[each] for each in (State.SERVING, *excusing)))


def eviction_cap(kind: Kind | None, workload: Workload | None) -> int:
    """Return how many pods may be out at once where no budget says: as in a rollout, and at least 1."""
    return max(1, (kind and workload and kind.max_unavailable(workload)) or 0)
