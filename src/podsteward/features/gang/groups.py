"""Makes, updates and removes automatic groups, and reports pods whose group is missing."""

from collections.abc import Awaitable, Iterator

from podsteward.core.objects import Object
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.gang_index import GangIndex
from podsteward.features.gang.group_backoff import GroupBackoff
from podsteward.features.gang.rules.automatic import (
    automatic_group,
    misplaced_min_member,
    obsolete,
    outdated_spec,
)
from podsteward.features.gang.rules.gang import Gang
from podsteward.features.gang.rules.membership import named_group
from podsteward.features.gang.settings import GangSettings
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS, Resource
from podsteward.runtime.events import Recorder
from podsteward.runtime.workloads import KINDS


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

    def check_annotation(self, resource: Resource, workload: Workload) -> None:
        if notice := misplaced_min_member(workload):
            self._events.record(resource, workload, notice, once=True)

    def keep(self, gangs: list[Gang], *, active: bool) -> Iterator[Awaitable[None]]:
        for key, pods, owners in self._index.groupless():
            made = automatic_group(key[1], pods, owners, self._settings) if active else None
            if made and key not in self._backoff:
                about: tuple[Resource, Object] = (
                    (KINDS[owners[0].kind], owners[0].workload) if owners else (PODS, pods[0])
                )
                manifest = POD_GROUPS.manifest(made[0], spec=made[1])
                create = self._client.create(POD_GROUPS.at(key[0]), manifest)
                yield self._backoff.attempt(key, create, *about)
            note = f"The pod waits for PodGroup {key[1]}, which does not exist; create it"
            for pod in pods:
                if pod.spec.scheduling_gates and named_group(pod.metadata, self._settings):
                    self._events.record(PODS, pod, Notice("GroupNotFound", note, True), once=True)
        for gang in gangs if active else ():
            group, path = gang.group, POD_GROUPS.at(*gang.group.key)
            if group.key in self._backoff:
                continue
            if obsolete(gang):
                write = self._client.delete(path, {"preconditions": {"uid": group.uid}})
            elif spec := outdated_spec(gang, self._settings):
                write = self._client.patch(path, {"metadata": group.preconditions, "spec": spec})
            else:
                continue
            yield self._backoff.attempt(group.key, write, POD_GROUPS, group)
