"""Keeps an owner's drains to what the owner really wants.

A refused owner tries again, and may pick another pod each time. It may also change its mind.
"""

from collections.abc import Callable, Collection, Container, Iterable
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.node import Node
from podsteward.core.placement import repels, selects
from podsteward.core.pod import Pod
from podsteward.core.text import whole_number
from podsteward.core.workload import Workload, share
from podsteward.features.drain.rules.mark import mark_of


def owner_wants(
    pod: Pod,
    owner: Workload | None,
    siblings: Collection[Pod],
    *,
    closing: Container[str],
    node_of: Callable[[Pod], Node | None],
    now: datetime,
) -> bool:
    """`siblings` includes the pod. `closing` has the UIDs of gates closed ahead of the cache."""
    if owner is None or owner.terminating or pod.controller is None:
        return True

    def out(each: Pod) -> bool:
        return each.uid in closing or traffic.closed_by_us(each)

    active = [each for each in siblings if each.active]
    match pod.controller.kind:
        case "ReplicaSet":
            surplus = len(active) - (owner.spec.replicas or 0)
            return _place_in_line(pod, active, out) < surplus
        case "DaemonSet":

            def serves(each: Pod) -> bool:
                return (
                    not out(each)
                    and _available(each, owner, now)
                    and _belongs(each, owner, node_of(each))
                )

            if serves(pod):  # Any other costs the DaemonSet no availability.
                serving = list(filter(serves, active))
                return _place_in_line(pod, serving, out) < _spare_daemons(owner, len(serving))
        case "StatefulSet":
            return _condemned(pod, owner)
    return True


def _place_in_line(pod: Pod, pods: Iterable[Pod], out: Callable[[Pod], bool]) -> int:
    """Drains that cannot be cancelled come first, then those that have begun, then the oldest."""
    ranks = {
        each.uid: (mark.by_owner, not out(each), mark.started, each.name)
        for each in pods
        if (mark := mark_of(each))
    }
    return sum(rank < ranks[pod.uid] for rank in ranks.values())


def _available(pod: Pod, owner: Workload, now: datetime) -> bool:
    ready = pod.condition("Ready")
    if ready is None or ready.status != "True":
        return False
    settle = timedelta(seconds=owner.spec.min_ready_seconds)
    return not settle or (ready.last_transition_time or pod.created) + settle <= now


def _spare_daemons(owner: Workload, serving: int) -> int:
    strategy, desired = owner.spec.update_strategy, owner.status.desired_number_scheduled
    rolling = strategy.rolling_update
    if strategy.type != "RollingUpdate" or share(rolling.max_surge or 0, of=desired):
        return serving  # Then the DaemonSet names its victims; it does not draw them at random.
    unavailable = share(rolling.max_unavailable or 1, of=desired) or 1
    return serving - desired + unavailable


def _belongs(pod: Pod, owner: Workload, node: Node | None) -> bool:
    """Is its node one of those that the DaemonSet counts as desired?"""
    template = owner.spec.template.spec
    tolerations = (*template.tolerations, *pod.spec.tolerations)  # The controller adds some.
    return (
        node is not None
        and selects(template, node)
        and not any(repels(taint, tolerations) for taint in node.spec.taints)
    )


def _condemned(pod: Pod, owner: Workload) -> bool:
    if owner.status.observed_generation < owner.metadata.generation:
        return True  # Its status does not tell yet.
    ordinal, first = whole_number(pod.name.rpartition("-")[2]), owner.spec.ordinals.start
    if ordinal is None or not first <= ordinal < first + (owner.spec.replicas or 0):
        return True
    outdated = pod.labels.get("controller-revision-hash") != owner.status.update_revision
    return outdated and owner.spec.update_strategy.type == "RollingUpdate"
