"""Restarts that a user has ordered: which containers can have one, and how far each has come."""

from collections.abc import Collection, Iterable
from datetime import datetime

from podsteward.core import traffic
from podsteward.core.pod import Pod
from podsteward.core.text import counted, quoted
from podsteward.core.workload import Workload
from podsteward.features.liveness import keys
from podsteward.features.liveness.rules.move import always_restarts
from podsteward.features.liveness.rules.restart import RestartGrant, RestartOrder, RestartRequest
from podsteward.workloads.availability import State, count_out, eviction_cap
from podsteward.workloads.kinds import Kind

WAITING = "waits for a slot in its workload's restart budget, and in any disruption budget"


def is_ordered(pod: Pod) -> bool:
    return any(key.startswith(keys.ORDER_PREFIX) for key in pod.annotations)


def why_too_many_are_out(
    pods: Collection[Pod], kind: Kind | None, workload: Workload | None, *, now: datetime
) -> str:
    """Say why a workload that has no disruption budget cannot spare a healthy pod. Empty if it can.

    Pods that fail or restart are the restart budget's to count.
    """
    size = kind.size(workload) if kind and workload else len(pods)
    others = [pod for pod in pods if not _restarts(pod)]
    excused = (State.FAILED, State.WITHDRAWN)
    out = count_out(size - (len(pods) - len(others)), others, excusing=excused, now=now)
    too_many = out >= eviction_cap(kind, workload)
    return f"{counted(out, 'pod')} of its workload would be out beside it" if too_many else ""


def _restarts(pod: Pod) -> bool:
    stays = pod.active and not traffic.is_marked(pod)
    return stays and bool(RestartRequest.read_all(pod, keys.REQUEST_PREFIX))


def why_never_restartable(pod: Pod, name: str) -> str:
    """Say why no run of this container can be restarted in place. Empty if it can."""
    containers = {each.name: (each, True) for each in pod.spec.init_containers}
    containers |= {each.name: (each, False) for each in pod.spec.containers}
    if name not in containers:
        return f"it has no container {quoted(name)}; name one of {', '.join(containers)}"
    container, init = containers[name]
    if not always_restarts(pod, container, init=init):
        return f"the restart policy of {name} is not Always, so it would not start again"
    return ""


def is_back(pod: Pod, name: str, order: RestartOrder) -> bool:
    """Return whether a new container is ready, and the pod takes traffic again if it did before."""
    status = pod.container_status(name)
    renewed = pod.running_id(name) not in (None, order.container_id)
    if not (renewed and status and status.started and status.ready):
        return False
    return not order.was_ready or (pod.ready and not traffic.closed_by_us(pod))


def unready_first(pod: Pod, names: Iterable[str]) -> list[str]:
    """Order some containers for their restarts. A ready one may depend on the others."""
    return sorted(names, key=lambda name: bool((s := pod.container_status(name)) and s.ready))


def progress_of(pod: Pod, name: str, order: RestartOrder, *, now: datetime) -> str:
    """Say what an order waits for."""
    request = RestartRequest.read(pod, keys.REQUEST_PREFIX + name)
    grant = RestartGrant.read(pod, keys.GRANT_PREFIX + name)
    if pod.running_id(name) != order.container_id:
        return "starts again"
    if request is None:
        return "waits for its node's agent"
    if request.stopping(now):
        return "stops"
    if grant and now < grant.expires:
        return "leaves traffic" if grant.drain_until else "stops"
    return WAITING
