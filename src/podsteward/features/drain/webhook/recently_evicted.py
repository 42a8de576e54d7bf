"""Keeps a retry from hitting a StatefulSet's successor.

`kubectl drain` retries by name. If the pod goes between two retries, the next one would evict the
new pod of that name, on a node that nobody is draining. `kubectl delete` does the same, if the
pod is forced out while it waits.
"""

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from podsteward.core.node import Node
from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.review import Request
from podsteward.features.drain.rules.pod.node_end import is_being_removed
from podsteward.features.drain.rules.pod.records import mark_of
from podsteward.features.drain.rules.pod.retries import RETRY_MARGIN, is_held, retry_due
from podsteward.kube.client import Client
from podsteward.kube.resources import NODES
from podsteward.runtime import clock

REMEMBER_SECONDS = 30  # Three of cluster-autoscaler's retries.
_RETRY_SECONDS = 3  # A quicker repeat may be two of the descheduler's plugins choosing one pod.
_SKEW = timedelta(seconds=0.5)  # Between the clocks of two replicas.
# We note when the retry is due, and our write makes the API server ask again. The caller hears the
# second answer, whose Retry-After may be rounded down to one second less.
_EARLY = timedelta(seconds=1) + _SKEW


class _Retry(NamedTuple):
    """_Retry is a delete that is still to come for a pod that is gone."""

    uid: str
    due: datetime


class RecentlyEvicted:
    """RecentlyEvicted remembers the drained pods that have just gone, by name."""

    def __init__(self, is_drained: Callable[[Pod, datetime], bool]) -> None:
        self._is_drained = is_drained
        self._gone: dict[Key, Pod] = {}
        self._retries: dict[tuple[Key, str], _Retry] = {}  # By the pod and its caller.
        self._asked: dict[tuple[str, str], float] = {}  # When somebody first evicted a pod, lately.
        self._retriers: dict[str, float] = {}  # When each evictor last repeated itself.

    def note_eviction(self, request: Request) -> None:
        loop, asked = asyncio.get_running_loop(), (request.user_info.username, request.subject)
        if asked not in self._asked:
            self._asked[asked] = loop.time()
            loop.call_later(REMEMBER_SECONDS, self._asked.pop, asked)
        elif loop.time() > self._asked[asked] + _RETRY_SECONDS:
            self._retriers[request.user_info.username] = loop.time()

    def retries(self, request: Request) -> bool:
        """Return whether this evictor has lately asked for one pod twice, as `kubectl drain` does."""
        last = self._retriers.get(request.user_info.username, float("-inf"))
        return asyncio.get_running_loop().time() < last + REMEMBER_SECONDS

    def observe(self, old: Pod | None, new: Pod | None) -> None:
        if old and not (new and new.uid == old.uid and new.active):
            self.note_end(old)
        if old and (new is None or new.uid != old.uid) and mark_of(old):
            self._gone[old.key] = old
            asyncio.get_running_loop().call_later(REMEMBER_SECONDS, self._forget, old)

    def note_end(self, pod: Pod) -> None:
        """Remember a retry that is still to come, as somebody else has ended the pod."""
        if not pod.active or (mark := mark_of(pod)) is None or mark.verb == "evict":
            return
        now = clock.now()
        if is_held(pod, now=now):
            # Whatever we answer, the API server sends that review again for the successor.
            due = now
            is_coming = now + _SKEW < mark.deadline and not self._is_drained(pod, now + _SKEW)
        else:
            due = retry_due(pod) or now
            is_coming = now + _SKEW < due
        known = self._retries.get((pod.key, mark.requester))
        if is_coming and not (known and known.uid == pod.uid):
            self.expect_retry(pod, mark.requester, due)

    def expect_retry(self, gone: Pod, requester: str, due: datetime) -> None:
        asked, retry = (gone.key, requester), _Retry(gone.uid, due)

        def forget() -> None:
            if self._retries.get(asked) is retry:
                del self._retries[asked]

        self._retries[asked] = retry
        asyncio.get_running_loop().call_later(clock.seconds_until(due) + REMEMBER_SECONDS, forget)

    def is_retry_for_predecessor(self, pod: Pod, request: Request) -> bool:
        retry = self._retries.get((pod.key, request.user_info.username))
        by_name = request.delete_options.preconditions.uid is None and not request.is_dry_run
        return (
            retry is not None
            and by_name
            and retry.uid != pod.uid
            and retry.due - _EARLY < clock.now() < retry.due + RETRY_MARGIN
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
    return node is not None and (node.spec.unschedulable or is_being_removed(node))
