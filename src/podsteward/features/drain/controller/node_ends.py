"""Follows the nodes that will not wait, and starts the replacements of their last pods."""

import asyncio
from collections.abc import Callable, Container
from contextlib import suppress
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.node import Node
from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.features.drain.replacing import would_be_replaced
from podsteward.features.drain.rules.pod.node_end import (
    KARPENTER_DEADLINE,
    NodeEnd,
    end_of,
    is_being_removed,
)
from podsteward.features.drain.rules.pod.records import mark_of
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.autoscalers import read_node_claim
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import PODS
from podsteward.runtime import clock
from podsteward.runtime.queue import WorkQueue, all_of
from podsteward.runtime.store import Store

_LOOK_AGAIN = timedelta(seconds=5)
_STAY = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}


class NodeEnds:
    """NodeEnds knows when each node ends, where anybody has said so.

    It asks for a replacement by evicting the pod, so that budgets and other webhooks have their say.
    """

    def __init__(
        self,
        settings: DrainSettings,
        *,
        client: Client,
        pods: Store[Pod],
        nodes: Store[Node],
        unenforced: Container[str],
        wake: Callable[[Key], None],
    ) -> None:
        self._settings, self._client, self._nodes = settings, client, nodes
        self._pods, self._unenforced, self._wake = pods, unenforced, wake
        # By node: when each taint was first seen.
        self._noticed: dict[str, dict[str, datetime]] = {}
        self._ends: dict[str, NodeEnd] = {}
        self._evicted: dict[str, set[str]] = {}  # By node: the UIDs for which we have asked.
        self._queue: WorkQueue[str] = WorkQueue("drain-nodes", self._reconcile, workers=4)
        self._limit = asyncio.Semaphore(16)

    def of(self, pod: Pod) -> NodeEnd | None:
        return self._ends.get(pod.spec.node_name)

    async def run(self) -> None:
        self._nodes.subscribe(self._node_changed)
        await self._queue.run()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and (is_being_removed(new) or KARPENTER_DEADLINE in new.annotations):
            known = self._noticed.get(new.name, {})
            self._noticed[new.name] = {
                t.key: known.get(t.key, clock.now()) for t in new.spec.taints
            }
            self._queue.add(new.name)
        elif old:
            for each in (self._noticed, self._ends, self._evicted):
                each.pop(old.name, None)

    async def _reconcile(self, name: str) -> datetime | None:
        claim = await read_node_claim(self._client, self._nodes.get(("", name)) or Node())
        node = self._nodes.get(("", name))
        if node is None or name not in self._noticed:
            return None
        if (end := end_of(node, claim, noticed=self._noticed[name].__getitem__)) is None:
            self._ends.pop(name, None)
            return clock.now() + _LOOK_AGAIN  # Karpenter taints the node before it sets a deadline.
        self._ends[name] = end
        pods = [pod for pod in self._pods if pod.spec.node_name == name and pod.active]
        for pod in filter(mark_of, pods):
            self._wake(pod.key)
        await all_of(self._replace_if_last(pod) for pod in pods if self._may_move(pod))
        return clock.now() + _LOOK_AGAIN if pods else None

    def _may_move(self, pod: Pod) -> bool:
        enforced = self._settings.evictions and pod.namespace not in self._unenforced
        stays = not _STAY.items().isdisjoint(pod.annotations.items())
        return enforced and traffic.opted_in(pod) and not stays

    async def _replace_if_last(self, pod: Pod) -> None:
        asked = self._evicted.setdefault(pod.spec.node_name, set())
        async with self._limit:
            is_ours = pod.uid in asked and mark_of(pod) is not None  # It waits for our retry.
            if not (is_ours or await would_be_replaced(self._client, pod, self._settings)):
                return
            asked.add(pod.uid)
            eviction = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": pod.name},
                "deleteOptions": {"preconditions": {"uid": pod.uid}},
            }
            with suppress(ApiError):  # A refusal is the usual answer, and we ask again soon.
                path = PODS.at(*pod.key, "eviction")
                await self._client.within(15).create(path, eviction, traffic.NO_HOLD)
