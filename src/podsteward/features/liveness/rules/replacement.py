"""Tells a pod that is spoilt from a workload that shares an outage, and when to replace the pod."""

from collections.abc import Collection
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.core.objects import Record, Time
from podsteward.core.pod import Pod
from podsteward.core.text import quoted, whole_number
from podsteward.core.workload import Workload
from podsteward.features.liveness import keys
from podsteward.features.liveness.rules.restart import (
    Failure,
    RestartHistory,
    RestartRequest,
    failure_of,
)
from podsteward.workloads.kinds import kind_of

FIRST_BACKOFF, MAX_BACKOFF = timedelta(minutes=5), timedelta(hours=6)
MAX_RESTARTS = 1000

_KUBELET_RETRIES = timedelta(seconds=15)  # About so often, to create a container.
# The reasons for which a container waits while nothing has failed, or between two of its runs.
_NOT_FAILED = ("", "ContainerCreating", "PodInitializing", "CrashLoopBackOff")


class Replaced(Record, frozen=True):
    """Replaced is the last replacement of one of an owner's pods."""

    pod: str  # Its UID.
    at: Time
    count: int = 1  # In a row: each but the first was of a pod that came after the one before.
    name: str = ""  # The pod's, with its probe's last failures, for `explain`.
    failures: tuple[Failure, ...] = ()

    @property
    def backoff(self) -> timedelta:
        return min(FIRST_BACKOFF * (1 << min(max(self.count - 1, 0), 10)), MAX_BACKOFF)


def asked_restarts(pod: Pod) -> int | None:
    """Return after how many restarts the pod is replaced. None if never."""
    number = whole_number(pod.annotations.get(keys.REPLACE_AFTER, "").strip())
    return number if number and number <= MAX_RESTARTS else None


def replacement_fault(pod: Pod) -> str:
    text = pod.annotations.get(keys.REPLACE_AFTER)
    if text is None or text.strip() == "0" or asked_restarts(pod):
        return ""
    return (
        f"annotation {keys.REPLACE_AFTER} is {quoted(text)}, so the pod is never replaced; "
        f'expected a number from 1 to {MAX_RESTARTS}, or "0" for never'
    )


def is_shared_outage(failing: int, replicas: int) -> bool:
    return failing > 1 and 2 * failing > replicas


def unmended(pod: Pod, *, now: datetime) -> RestartRequest | None:
    """Return the request of a container that fails again after as many restarts as the pod allows."""
    most = asked_restarts(pod)
    for name, request in RestartRequest.read_all(pod, keys.REQUEST_PREFIX).items() if most else ():
        waits = request.container_id == pod.running_id(name) and request.stopping_until is None
        if most and waits and request.restarts >= most:
            return request
        if most and (restarts := _failed_restarts(pod, name, request, now)) >= most:
            return replace(request, restarts=restarts)
    return None


def _failed_restarts(pod: Pod, name: str, request: RestartRequest, now: datetime) -> int:
    """Count the restarts of a container that our stop has not brought back to be probed. Else 0.

    Such a container never asks for another restart. Its later runs crash or fail their startup
    probe, and the kubelet counts those. Or it cannot be created, its image cannot be pulled, or it
    hangs in a hook or in its stop; then nobody counts, so we go by the time.
    """
    status, history = (
        pod.container_status(name),
        RestartHistory.read(pod, keys.HISTORY_PREFIX + name),
    )
    is_back = pod.running_id(name) not in (None, request.container_id)
    if status is None or is_back or request.ordered:
        return 0
    counted = 0 if request.restart_count is None else status.restart_count - request.restart_count
    reason = status.state.waiting.reason if status.state.waiting else ""
    since = request.stopping_until  # When it should have been back at the latest.
    if since and reason not in _NOT_FAILED:
        grace = timedelta(seconds=pod.spec.termination_grace_period_seconds)
        since = min(since, (history.at if history else request.since) + grace)
    timed = 1 + (now - since) // _KUBELET_RETRIES if since and since <= now else 0
    later = counted if counted > 0 and reason in _NOT_FAILED else max(counted, timed)
    return request.restarts + later if later > 0 else 0


def why_kept(pod: Pod, owner: Workload | None, siblings: Collection[Pod], replicas: int) -> str:
    """Say why a pod that restarts have not mended stays. Empty if it may be replaced."""
    kind = kind_of(pod.controller)
    if owner is None or owner.terminating or not (kind and kind.recreates):
        return "no ReplicaSet, StatefulSet or DaemonSet would make it again"
    others = [each for each in siblings if each.uid != pod.uid]
    healthy = sum(each.ready and failure_of(each) is None for each in others)
    if not (expected := max(len(others), replicas - 1)):
        return "it has no sibling to tell a spoilt pod from an outage"
    return "" if 2 * healthy > expected else "most of its siblings are not healthy either"


def next_replacement(pod: Pod, owner: Workload, *, now: datetime) -> tuple[Replaced, datetime]:
    """Return the record for replacing this pod, and from when that may be done."""
    last = Replaced.read(owner, keys.REPLACED)
    if last and last.pod == pod.uid:
        return last, now
    # Creation times have whole seconds.
    is_successor = last and pod.created >= last.at.replace(microsecond=0)
    if last and is_successor and now - last.at < MAX_BACKOFF + last.backoff:
        return Replaced(owner.uid, pod.uid, now, last.count + 1), last.at + last.backoff
    return Replaced(owner.uid, pod.uid, now), now
