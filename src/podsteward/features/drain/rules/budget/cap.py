"""Keeps an owner's drains to what the owner really wants.

A refused owner tries again, and may pick another pod each time. It may also change its mind.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Container
from datetime import datetime, timedelta
from typing import TypeAlias

from msgspec.structs import replace

from podsteward.core import traffic
from podsteward.core.node import Node
from podsteward.core.objects import EPOCH
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload, int_or_percent
from podsteward.features.drain.rules.pod.records import mark_of
from podsteward.features.drain.rules.pod.release import is_doomed
from podsteward.scheduling.nodes import Eligibility
from podsteward.scheduling.requests import placement_of
from podsteward.workloads.availability import ready_since
from podsteward.workloads.kinds import (
    DAEMON_SET,
    DEPLOYMENT,
    STATEFUL_SET,
    Kind,
    is_outdated,
    kind_of,
    ordinal_of,
)

_Rank: TypeAlias = tuple[bool, bool, datetime, str]


class OwnerCap:
    """OwnerCap is one owner's marked pods, in the order in which they may drain.

    It is told of each change to a pod, so no question costs a walk over all of the owner's pods.
    """

    def __init__(self, kind: Kind, owner: Workload, node_of: Callable[[Pod], Node | None]) -> None:
        self.kind, self._owner, self._node_of = kind, owner, node_of
        self._counted: dict[str, _Rank | None] = {}  # By UID: the pods that the owner relies on.
        self._line: list[_Rank] = []  # The marked ones among them, sorted.
        self._settling: dict[str, tuple[datetime, Pod]] = {}  # Ready, but not for long enough.

    def update(self, pod: Pod, *, closing: bool, now: datetime) -> None:
        """Take in a pod's new state. `closing` says that its gate is closed ahead of the cache."""
        self.remove(pod)
        out = closing or traffic.closed_by_us(pod) or is_doomed(pod)
        if not pod.active or not (self.kind.scales or self.kind.on_every_node):
            return
        if self.kind.on_every_node:  # A pod that does not serve costs it no availability.
            if out or not pod.ready or not _belongs(pod, self._owner, self._node_of(pod)):
                return
            if now < (available := _available_from(pod, self._owner)):
                self._settling[pod.uid] = (available, pod)
                return
        # Drains that cannot be cancelled come first, then those that have begun, then the oldest.
        mark = mark_of(pod)
        rank = (mark.by_owner, not out, mark.started, pod.name) if mark else None
        self._counted[pod.uid] = rank
        if rank:
            insort(self._line, rank)

    def remove(self, pod: Pod) -> None:
        self._settling.pop(pod.uid, None)
        if rank := self._counted.pop(pod.uid, None):
            del self._line[bisect_left(self._line, rank)]

    def allows(self, pod: Pod, *, now: datetime) -> bool:
        """Return whether the owner still wants this marked pod gone."""
        if self._owner.terminating:
            return True
        if self.kind.numbered:
            return _condemned(pod, self._owner)
        for available, each in list(self._settling.values()):
            if available <= now:
                self.update(each, closing=False, now=now)
        rank = self._counted.get(pod.uid)
        return rank is None or bisect_left(self._line, rank) < self._spare

    def at_the_limit(self) -> list[str]:
        """Return the names of the pods whose answer a change to one other pod can have altered."""
        return [rank[-1] for rank in self._line[max(0, self._spare - 2) : max(0, self._spare + 2)]]

    @property
    def _spare(self) -> int:
        if self.kind.on_every_node:
            return _spare_daemons(self._owner, len(self._counted))
        return len(self._counted) - self.kind.size(self._owner)


def cap_facts(owner: Workload) -> tuple[object, ...]:
    """Return all of an owner that its cap rests on. The rest of its status changes with every pod."""
    status, generation = owner.status, owner.metadata.generation
    revision = (status.observed_generation < generation, status.update_revision)
    return (owner.uid, generation, owner.terminating, status.desired_number_scheduled, *revision)


def owner_wants(
    pod: Pod,
    owner: Workload | None,
    siblings: Collection[Pod],
    *,
    closing: Container[str],
    node_of: Callable[[Pod], Node | None],
    now: datetime,
) -> bool:
    """Return whether the owner wants one pod gone, worked out afresh from its `siblings` and itself."""
    if owner is None or (kind := kind_of(pod.controller)) is None:
        return True
    cap = OwnerCap(kind, owner, node_of)
    for each in siblings:
        cap.update(each, closing=each.uid in closing, now=now)
    return cap.allows(pod, now=now)


def _available_from(pod: Pod, owner: Workload) -> datetime:
    settle = timedelta(seconds=owner.spec.min_ready_seconds)
    return ready_since(pod) + settle if settle else EPOCH


def _spare_daemons(owner: Workload, serving: int) -> int:
    strategy, desired = owner.spec.update_strategy, owner.status.desired_number_scheduled
    rolling = strategy.rolling_update
    if strategy.type != "RollingUpdate" or int_or_percent(rolling.max_surge or 0, of=desired):
        return serving  # Then the DaemonSet names its victims; it does not draw them at random.
    return serving - desired + (DAEMON_SET.max_unavailable(owner) or 1)


def _belongs(pod: Pod, owner: Workload, node: Node | None) -> bool:
    """Return whether the DaemonSet counts the pod's node as desired."""
    template = owner.spec.template.spec
    tolerations = (*template.tolerations, *pod.spec.tolerations)  # The controller adds some.
    placement = placement_of(replace(template, tolerations=tolerations))
    return node is not None and bool(Eligibility([node]).of(placement))


def keeps_availability(deployment: Workload, serving: int) -> bool:
    """Return whether a Deployment may lose one of so many pods that serve.

    It takes an unreleased pod that drains for available, and so may scale down too far.
    """
    spare = DEPLOYMENT.max_unavailable(deployment)
    return spare is None or serving > DEPLOYMENT.size(deployment) - spare


def is_in_range(pod: Pod, owner: Workload) -> bool:
    """Return whether a StatefulSet's size includes the pod's ordinal."""
    return 0 <= ordinal_of(pod, owner) < STATEFUL_SET.size(owner)


def has_known_strategy(owner: Workload) -> bool:
    """Return whether we can tell which members a StatefulSet wants gone. Under `Recreate` we cannot."""
    return owner.spec.update_strategy.type in ("RollingUpdate", "OnDelete")


def _condemned(pod: Pod, owner: Workload) -> bool:
    is_behind = owner.status.observed_generation < owner.metadata.generation  # It cannot tell yet.
    if is_behind or not has_known_strategy(owner):
        return True
    return not is_in_range(pod, owner) or is_outdated(pod, owner)
