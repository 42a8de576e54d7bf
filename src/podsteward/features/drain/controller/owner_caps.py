"""Keeps the cap of each owner that drains pods in step with the caches."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from podsteward.core.node import Node
from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.features.drain.rules.budget.cap import OwnerCap, cap_facts
from podsteward.features.drain.rules.budget.order import awaits_a_member
from podsteward.runtime import clock
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads
from podsteward.workloads.kinds import kind_of


def _owner_uid(pod: Pod) -> str:
    return owner.uid if (owner := pod.controller) else ""


class OwnerCaps:
    """OwnerCaps holds an OwnerCap for each workload that has asked for a drain.

    Each is built when first asked for, and lasts until its owner changes.
    """

    def __init__(
        self,
        pods: Store[Pod],
        nodes: Store[Node],
        workloads: Workloads,
        wake: Callable[[Key], None],
    ) -> None:
        """Follow the stores from now on.

        `wake` is told of each marked pod whose answer may have changed.
        """
        self._nodes, self._workloads, self._wake = nodes, workloads, wake
        self._caps: dict[str, OwnerCap] = {}
        self._closing: set[str] = set()  # UIDs, until the cache shows the closed gate.
        self.by_owner = pods.index(lambda pod: _owner_uid(pod) or None)
        self.marked = pods.index(
            lambda pod: _owner_uid(pod) if keys.MARK in pod.annotations and pod.active else None
        )
        pods.subscribe(self._pod_changed)
        nodes.subscribe(self._node_changed)
        workloads.subscribe(lambda _, old, new: self._owner_changed(old, new))

    def allows(self, pod: Pod, *, now: datetime) -> bool:
        """Return whether the pod's owner still wants the drain that it asked for."""
        owner = self._workloads.owner(pod)
        if owner is None or (kind := kind_of(pod.controller)) is None:
            return True
        if (cap := self._caps.get(owner.uid)) is None:
            cap = self._caps[owner.uid] = OwnerCap(kind, owner, self._node_of)
            for each in self.by_owner[owner.uid]:
                cap.update(each, closing=each.uid in self._closing, now=now)
        return cap.allows(pod, now=now)

    def awaits_member(self, pod: Pod, *, now: datetime) -> bool:
        """Return whether this is a spared leader whose follower is not back yet."""
        if keys.SPARED not in pod.labels or not (owner := self._workloads.owner(pod)):
            return False
        return awaits_a_member(pod, owner, self.by_owner[owner.uid], led=True, now=now)

    def closing(self, pod: Pod) -> None:
        """Count the pod as out of traffic from now, as the write that closes its gate is sent."""
        self._closing.add(pod.uid)
        if cap := self._caps.get(_owner_uid(pod)):
            cap.update(pod, closing=True, now=clock.now())

    def not_closing(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """Leave out the pods that a write on its way releases, or takes out of traffic."""
        return (pod for pod in pods if pod.uid not in self._closing)

    def _node_of(self, pod: Pod) -> Node | None:
        return self._nodes.get(("", pod.spec.node_name))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            self._closing.discard(old.uid)  # The write named the old version, so it is past.
        for pod in filter(None, (old, new)):
            if cap := self._caps.get(_owner_uid(pod)):
                if pod is old:
                    cap.remove(pod)
                else:
                    cap.update(pod, closing=False, now=clock.now())
                for name in cap.at_the_limit():
                    self._wake((pod.namespace, name))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if not (old and new and (old.labels, old.spec) == (new.labels, new.spec)):
            self._caps = {uid: cap for uid, cap in self._caps.items() if not cap.kind.on_every_node}

    def _owner_changed(self, old: Workload | None, new: Workload | None) -> None:
        if old and new and cap_facts(old) == cap_facts(new):
            return
        for owner in filter(None, (old, new)):
            self._caps.pop(owner.uid, None)
            for pod in self.marked[owner.uid]:
                self._wake(pod.key)
