"""Makes, updates and removes automatic groups, and reports pods whose group is missing."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from datetime import datetime, timedelta
from functools import partial

from podsteward.core.objects import Json, Key, Object
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.controller.index import GangIndex
from podsteward.features.gang.controller.writes import GroupBackoff
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.rules.group.automatic import (
    automatic_group,
    misplaced_min_member,
    obsolete,
    outdated_spec,
)
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.membership import named_group
from podsteward.features.gang.settings import GangSettings
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS, Resource, resource_of
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.expectations import WRITE_SECONDS

_AT_ONCE = 8  # Each further call at once costs a TLS handshake.


class GroupKeeper:
    """GroupKeeper creates, updates and deletes the groups that we make from an annotation."""

    def __init__(
        self,
        settings: GangSettings,
        *,
        client: Client,
        events: Recorder,
        index: GangIndex,
        backoff: GroupBackoff,
    ) -> None:
        self._settings, self._client, self._events = settings, client, events
        self._index, self._backoff = index, backoff
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._in_order: dict[str, Gang] = {}  # By UID: those that were found to need nothing.
        self._created: dict[Key, datetime] = {}  # Until when we wait for the cache to show each.

    def check_annotation(self, resource: Resource, workload: Workload) -> None:
        if notice := misplaced_min_member(workload):
            self._events.record(resource, workload, notice, once=True)

    def keep(self, gangs: list[Gang], *, active: bool) -> Iterator[Awaitable[None]]:
        before, self._created, now = self._created, {}, clock.now()
        for key, pods, owners in self._index.groupless():
            made = automatic_group(key[1], pods, owners, self._settings) if active else None
            if now < before.get(key, now):
                self._created[key] = before[key]
            elif made and key not in self._backoff:
                about: tuple[Resource, Object] = (
                    (resource_of(owners[0].kind), owners[0].workload) if owners else (PODS, pods[0])
                )
                yield self._backoff.attempt(key, self._create(key, *made), *about)
            note = f"The pod waits for PodGroup {key[1]}, which does not exist; create it"
            for pod in pods:
                if pod.spec.scheduling_gates and named_group(pod.metadata, self._settings):
                    self._events.record(PODS, pod, Notice("GroupNotFound", note, True), once=True)
        ours = (gang for gang in gangs if gang.group.labels.get(keys.MANAGED_BY) == keys.US)
        checked, self._in_order = self._in_order, {}
        for gang in ours if active else ():
            group = gang.group
            if checked.get(group.uid) is gang or not (write := self._correction(gang)):
                self._in_order[group.uid] = gang
            elif group.key not in self._backoff:
                yield self._backoff.attempt(group.key, write(), POD_GROUPS, group)

    @property
    def next_try(self) -> datetime | None:
        return min(self._created.values(), default=None)

    async def _create(self, key: Key, metadata: Json, spec: Json) -> None:
        async with self._slots:
            await self._client.create(
                POD_GROUPS.at(key[0]), POD_GROUPS.manifest(metadata, spec=spec)
            )
        self._created[key] = clock.now() + timedelta(seconds=WRITE_SECONDS)

    def _correction(self, gang: Gang) -> Callable[[], Awaitable[None]] | None:
        group, path = gang.group, POD_GROUPS.at(*gang.key)
        if obsolete(gang):
            return partial(self._client.delete, path, {"preconditions": {"uid": group.uid}})
        if spec := outdated_spec(gang, self._settings):
            return partial(
                self._client.patch, path, {"metadata": group.preconditions, "spec": spec}
            )
        return None
