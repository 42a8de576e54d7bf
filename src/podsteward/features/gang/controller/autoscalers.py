"""Finds the node autoscaler, and keeps the objects that ask it for nodes."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Self

from podsteward.core.devices import DeviceId, ResourceClaim
from podsteward.core.node import Node
from podsteward.core.objects import Json, Key, Object
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.controller.node_index import NodeIndex
from podsteward.features.gang.controller.writes import GroupBackoff
from podsteward.features.gang.crds import POD_GROUPS, PROVISIONING_REQUESTS
from podsteward.features.gang.rules.queue.ledger import LEFT_OVER, Autoscaling
from podsteward.features.gang.rules.queue.placeholders import ATOMIC, labels_of, name_of, pod_sets
from podsteward.features.gang.rules.queue.scale_up import Ask, Asks
from podsteward.features.gang.settings import GangSettings
from podsteward.kube.autoscalers import AUTOSCALER_STATUS
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict, NotFound
from podsteward.kube.resources import (
    CLAIM_TEMPLATES,
    CONFIG_MAPS,
    CRDS,
    NODES,
    POD_TEMPLATES,
    PODS,
    RESOURCE_CLAIMS,
    Resource,
)
from podsteward.runtime.claims import has_claims
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.queue import WorkQueue, all_of
from podsteward.runtime.store import Index, Store
from podsteward.scheduling.steering import NODE_LABEL

KARPENTER_CRD, REQUESTS_CRD = "nodepools.karpenter.sh", "provisioningrequests.autoscaling.x-k8s.io"


def asking_objects(cluster: Cluster, home: str) -> dict[Resource, Store[Any]]:
    """Return the stores of all that we make to ask for nodes."""
    views = {
        PODS: Pod,
        POD_TEMPLATES: Object,
        CLAIM_TEMPLATES: Object,
        PROVISIONING_REQUESTS: Workload,
    }
    return {
        kind: cluster.store(
            kind, view, namespace=home, labels=keys.ROOM_FOR, optional=kind.group != ""
        )
        for kind, view in views.items()
    }


@dataclass(frozen=True, slots=True)
class Autoscalers:
    """Autoscalers is the caches that tell which autoscaler runs, and what we have asked of it."""

    home: str
    status: Store[Object]
    karpenter: Store[Object]
    takes_requests: Store[Object]
    ours: dict[Resource, Store[Any]]
    # By the group's UID, from the cache that counts what is used on the nodes. With another watch,
    # a pass could give a placeholder's room back that it has not counted, or miss one that it has.
    placeholders: Index[Pod]
    claims: Index[ResourceClaim]  # Those in our namespace, by their pod's UID.

    @classmethod
    def of(cls, cluster: Cluster, home: str) -> Self:
        def held_for(pod: Pod) -> str | None:
            is_ours = pod.namespace == home and not pod.finished
            return pod.labels.get(keys.ROOM_FOR) if is_ours else None

        def claimed_for(claim: ResourceClaim) -> str | None:
            return claim.controller.uid if claim.namespace == home and claim.controller else None

        namespace, name = AUTOSCALER_STATUS
        return cls(
            home,
            cluster.store(CONFIG_MAPS, Object, namespace=namespace, fields=f"metadata.name={name}"),
            cluster.store(CRDS, Object, fields=f"metadata.name={KARPENTER_CRD}"),
            cluster.store(CRDS, Object, fields=f"metadata.name={REQUESTS_CRD}"),
            asking_objects(cluster, home),
            cluster.store(PODS, Pod).index(held_for),
            cluster.store(RESOURCE_CLAIMS, ResourceClaim, optional=True).index(claimed_for),
        )

    def subscribe(self, changed: Callable[[], None]) -> None:
        for store in (self.status, self.karpenter, self.takes_requests):
            store.subscribe(lambda old, new: None if old and new else changed())
        for store in self.ours.values():
            store.subscribe(lambda *_: changed())

    def state(self, settings: GangSettings, nodes: NodeIndex) -> Autoscaling:
        ways: list[Any] = [] if settings.scale_up == "off" else [settings.scale_up]
        if settings.scale_up == "auto":
            ways = ["provisioning-request"] if len(self.status) and len(self.takes_requests) else []
            ways += ["placeholders"] if len(self.status) or len(self.karpenter) else []
        placeholders = {uid: list(self.placeholders[uid]) for uid in self.placeholders}
        requests = {each.labels[keys.ROOM_FOR]: each for each in self.ours[PROVISIONING_REQUESTS]}
        groups = {pod.uid: uid for uid, pods in placeholders.items() for pod in pods}
        devices: dict[str, set[DeviceId]] = defaultdict(set)
        for owner in self.claims:
            held = (each.held for each in self.claims[owner])
            devices[groups.get(owner, LEFT_OVER)].update(*held)
        claiming = (uid for uid, pods in placeholders.items() if any(map(has_claims, pods)))
        claimed = {
            uid: nodes.claimed_by(placeholders.get(uid, ()), devices[uid])
            for uid in {*devices, *claiming}
        }
        return Autoscaling(ways, placeholders, requests, claimed)


class NodeAsker:
    """NodeAsker makes the objects that ask for nodes match a pass's asks."""

    def __init__(
        self,
        settings: GangSettings,
        client: Client,
        autoscalers: Autoscalers,
        backoff: GroupBackoff,
    ) -> None:
        self._settings, self._client, self._backoff = settings, client, backoff
        self._home, self._ours = autoscalers.home, autoscalers.ours
        self._slots = asyncio.Semaphore(8)

    def keep(self, asks: Asks) -> Iterator[Awaitable[None]]:
        kept: set[tuple[Resource, str]] = set()
        for ask in asks.wanted:
            decision, group = ask.decision, ask.decision.gang.group
            wanted = list(self._objects(ask, asks))
            kept.update((kind, each["metadata"]["name"]) for kind, each in wanted)
            new = [
                (k, e)
                for k, e in wanted
                if not self._ours[k].get((self._home, e["metadata"]["name"]))
            ]
            is_stored = decision.record == decision.gang.record
            if new and is_stored and not (asks.handing_over or group.key in self._backoff):
                yield self._backoff.attempt(group.key, self._create(new), POD_GROUPS, group)
        needless = [
            (kind, each)
            for kind, store in self._ours.items()
            for each in store
            if (kind, each.name) not in kept and not each.terminating
        ]
        if needless:
            yield self._delete(needless)

    def _objects(self, ask: Ask, asks: Asks) -> Iterator[tuple[Resource, Json]]:
        sets, labels = pod_sets(ask, self._settings), labels_of(ask.decision.gang)

        def made(kind: Resource, name: str, **fields: object) -> tuple[Resource, Json]:
            return kind, kind.manifest({"name": name, "labels": labels}, **fields)

        size, uid = len(ask.members), labels[keys.ROOM_FOR]
        requests = [e for e in self._ours[PROVISIONING_REQUESTS] if e.labels[keys.ROOM_FOR] == uid]
        # A request cannot be changed. Only one that is served, and has become too small, is replaced.
        if not ask.decision.record.placeholders and any(
            not each.reports("Provisioned") or int(each.name.rpartition("-")[2]) >= size
            for each in requests
        ):
            for kind, store in self._ours.items():
                own = (e for e in store if e.labels.get(keys.ROOM_FOR) == uid)
                yield from (made(kind, each.name) for each in own)
            return
        for name, devices in (each for pod_set in sets for each in pod_set.claims.items()):
            yield made(CLAIM_TEMPLATES, name, spec={"spec": {"devices": devices}})
        if not ask.decision.record.placeholders:
            for each in sets:
                yield made(
                    POD_TEMPLATES,
                    each.name,
                    template={"metadata": each.metadata, "spec": each.spec},
                )
            pods = [{"count": each.size, "podTemplateRef": {"name": each.name}} for each in sets]
            yield made(
                PROVISIONING_REQUESTS,
                f"{name_of(ask)}-{size}",
                spec={"provisioningClassName": ATOMIC, "podSets": pods},
            )
            return
        for each in sets:
            there = [pod for pod in self._ours[PODS] if pod.labels.get(keys.POD_SET) == each.name]
            staying = sorted(
                # One that has failed keeps its place, as the next would fail at once too.
                (pod for pod in there if not pod.terminating and pod.uid not in asks.displaced),
                key=lambda pod: (not pod.spec.node_name, pod.name),
            )
            names = [p.name for p in staying if p.spec.node_name or not asks.handing_over][
                : each.size
            ]
            taken = {pod.name for pod in there}
            fresh = (name for n in count() if (name := f"{each.name}-{n}") not in taken)
            for name in (*names, *islice(fresh, each.size - len(names))):
                yield PODS, PODS.manifest(each.metadata | {"name": name}, spec=each.spec)

    async def _create(self, objects: Iterable[tuple[Resource, Json]]) -> None:
        for kind, manifest in objects:  # In order, as each may refer to those before it.
            with suppress(Conflict):  # The cache is behind.
                await self._client.create(kind.at(self._home), manifest)

    async def _delete(self, objects: Iterable[tuple[Resource, Any]]) -> None:
        async def delete(kind: Resource, each: Object) -> None:
            async with self._slots:
                with suppress(Conflict, NotFound):
                    await self._client.delete(
                        kind.at(*each.key), {"preconditions": {"uid": each.uid}}
                    )

        # A Pending placeholder would take the room of one that has a node.
        for placed in (False, True):
            await all_of(
                delete(kind, each)
                for kind, each in objects
                if placed == (kind == PODS and bool(each.spec.node_name))
            )


class NodeLabeller:
    """NodeLabeller gives each node a label of its own where Karpenter runs, for steering to name it by."""

    def __init__(self, client: Client, nodes: Store[Node], karpenter: Store[Object]) -> None:
        self._client, self._nodes, self._karpenter = client, nodes, karpenter
        self._queue: WorkQueue[Key] = WorkQueue("gang-nodes", self._label, workers=2)

    async def run(self) -> None:
        self._nodes.subscribe(lambda _, new: self._look_at([new] if new else []))
        self._karpenter.subscribe(lambda *_: self._look_at(self._nodes))
        await self._queue.run()

    def _look_at(self, nodes: Iterable[Node]) -> None:
        for node in nodes if len(self._karpenter) else ():
            if node.labels.get(NODE_LABEL) != node.uid:
                self._queue.add(node.key)

    async def _label(self, key: Key) -> None:
        if node := self._nodes.get(key):
            metadata = {"uid": node.uid, "labels": {NODE_LABEL: node.uid}}
            await self._client.patch(NODES.at(name=node.name), {"metadata": metadata})
