"""The first way out: a preStop sleep, which the kubelet carries out with no help from us.

A pod's spec says how long it sleeps, so it does not matter who wrote the hook. Whatever part of
`drain-seconds` the sleep covers is not waited for a second time.
"""

from podsteward.core import traffic
from podsteward.core.patch import Edit, SetField
from podsteward.core.pod import Pod
from podsteward.core.review import Draft
from podsteward.features.drain import keys
from podsteward.features.drain.rules.pod.tuning import Timing

_GRACE = "terminationGracePeriodSeconds"
_LONGEST_GRACE = 2**63 - 1


def follows_kusionstack(pod: Pod) -> bool:
    """Return whether the pod has KusionStack's label, whose protocol knows only the gate."""
    return pod.labels.get(keys.KUSIONSTACK_OPT_IN) == "true"


def sleep_seconds(pod: Pod) -> int:
    """Return how long after its deletion the first of the pod's containers gets SIGTERM.

    Native sidecars do not count, as the kubelet stops them after the others.
    """
    if follows_kusionstack(pod):
        return 0
    shortest = min((each.sleep_seconds for each in pod.spec.containers), default=0)
    return min(shortest, pod.spec.termination_grace_period_seconds)


def seconds_before_deletion(pod: Pod, times: Timing) -> int:
    """Return the part of `drain-seconds` that the pod's sleep does not cover."""
    slept = sleep_seconds(pod)
    return max(0, _wanted(times) - slept) if slept else times.seconds


def sleeps_enough(pod: Pod, times: Timing) -> bool:
    """Return whether the sleep alone takes the pod out of traffic, so that no gate has to close."""
    return not traffic.has_gate(pod) and sleep_seconds(pod) >= max(1, _wanted(times))


def adding_sleep(pod: Draft, times: Timing) -> list[Edit] | None:
    """Return the edits after which a new pod sleeps enough. None if a sleep cannot serve it."""
    seconds, containers = _wanted(times), pod.spec.containers
    waits_for_more = times.quiet or times.check or traffic.MESH_LABEL in pod.labels
    if not seconds or waits_for_more or traffic.has_gate(pod) or follows_kusionstack(pod):
        return None
    bare = [index for index, each in enumerate(containers) if each.pre_stop is None]
    if sum(each.sleep_seconds >= seconds for each in containers) + len(bare) < len(containers):
        return None  # A container has only one hook, and this one's is its author's.
    if bare and (_has_probe_with_own_grace(pod) or _would_be_applied_again(pod)):
        return None
    hook = {"sleep": {"seconds": seconds}}
    edits: list[Edit] = [
        SetField(f"/spec/containers/{index}/lifecycle/preStop", hook)
        if len(containers[index].lifecycle) > len(b"null")
        else SetField(f"/spec/containers/{index}/lifecycle", {"preStop": hook})
        for index in bare
    ]
    # A copy, and a pod to which another webhook has just added a container, have had their time.
    has_grown = len(bare) < len(containers) and (
        keys.WAY in pod.annotations or pod.metadata.is_copy
    )
    if bare and not has_grown:
        grace = min(pod.spec.termination_grace_period_seconds + seconds, _LONGEST_GRACE)
        edits.append(SetField(f"/spec/{_GRACE}", grace))
    return edits


def _wanted(times: Timing) -> int:
    return min(times.seconds, times.deadline_seconds)


def _would_be_applied_again(pod: Draft) -> bool:
    """Return whether the next `kubectl apply` may fail, by putting back the grace period it names."""
    applied = pod.annotations.get("kubectl.kubernetes.io/last-applied-configuration", "")
    by_server = any(each.operation == "Apply" for each in pod.metadata.managed_fields)
    return pod.controller is None and (by_server or _GRACE in applied)


def _has_probe_with_own_grace(pod: Draft) -> bool:
    """Return whether a probe names a grace period, out of which the sleep would take its time."""
    probes = (p for each in pod.spec.containers for p in (each.liveness_probe, each.startup_probe))
    return any(_GRACE.encode() in bytes(each) for each in probes) or any(
        _GRACE in pod.annotations.get(key, "") for key in traffic.STORED_PROBES
    )
