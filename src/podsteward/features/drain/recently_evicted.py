"""Keeps a retry from hitting a StatefulSet's successor.

`kubectl drain` retries by name. If the pod goes between two retries, the next one would evict the
new pod of that name, on a node that nobody is draining. `kubectl delete` does the same, if the
pod is forced out while it waits.
"""

import asyncio
from datetime import datetime, timedelta

from podsteward.core.node import Node
from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.review import Request
from podsteward.features.drain.rules.callers import RETRY_MARGIN, retry_due
from podsteward.features.drain.rules.mark import mark_of
from podsteward.kube.client import Client
from podsteward.kube.resources import NODES
from podsteward.runtime import clock

REMEMBER_SECONDS = 30  # Three of cluster-autoscaler's retries.
_EARLY = timedelta(seconds=0.5)  # For the clocks of two replicas.
_LEAVING_TAINTS = ("node.kubernetes.io/unschedulable", "ToBeDeletedByClusterAutoscaler")


class RecentlyEvicted:
    """RecentlyEvicted remembers the drained pods that have just gone, by name."""

    def __init__(self) -> None:
        self._gone: dict[Key, Pod] = {}
        self._retries: dict[
            Key, tuple[str, str, datetime]
        ] = {}  # For which UID, by whom, and when.

    def observe(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.active and not (new and new.uid == old.uid and new.active):
            self._note_retry(old)
        if old and (new is None or new.uid != old.uid) and mark_of(old):
            self._gone[old.key] = old
            asyncio.get_running_loop().call_later(REMEMBER_SECONDS, self._forget, old)

    def _note_retry(self, pod: Pod) -> None:
        """Remember a retry that is still to come, as somebody else has ended the pod."""
        if (due := retry_due(pod)) and (mark := mark_of(pod)) and clock.now() < due - _EARLY:
            self._retries[pod.key] = (pod.uid, mark.requester, due)
            seconds = clock.seconds_until(due + RETRY_MARGIN)
            asyncio.get_running_loop().call_later(seconds, self._retries.pop, pod.key, None)

    def is_retry_for_predecessor(self, pod: Pod, request: Request) -> bool:
        if (expected := self._retries.get(pod.key)) is None:
            return False
        uid, requester, due = expected
        by_name = request.delete_options.preconditions.uid is None and not request.is_dry_run
        return (
            by_name
            and uid != pod.uid
            and requester == request.user_info.username
            and clock.now() > due - _EARLY
        )

    def _forget(self, pod: Pod) -> None:
        if self._gone.get(pod.key) is pod:
            del self._gone[pod.key]

    def remembers(self, key: Key) -> bool:
        return key in self._gone

    async def meant_for_predecessor(self, pod: Pod, cached: Pod | None, client: Client) -> bool:
        """Return whether a drained pod of this name just left a cordoned node, and this one is on none."""
        before = cached if cached and cached.uid != pod.uid else self._gone.get(pod.key)
        return (
            before is not None
            and before.uid != pod.uid
            and await _cordoned(before.spec.node_name, client)
            and not await _cordoned(pod.spec.node_name, client)
        )


async def _cordoned(name: str, client: Client) -> bool:
    node = await client.find(NODES.at(name=name), Node) if name else None
    return node is not None and (
        node.spec.unschedulable or any(taint.key in _LEAVING_TAINTS for taint in node.spec.taints)
    )
