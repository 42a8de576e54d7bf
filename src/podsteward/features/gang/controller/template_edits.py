"""Makes an edit to a template take effect while its gang waits.

A rollout waits for pods to be Ready, which a held pod never is. So we take the old ones away.
"""

from collections.abc import Callable
from functools import partial

from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.gang.controller.index import GangIndex
from podsteward.features.gang.rules.group.owner import deployment_of, owned_by
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS, REPLICA_SETS, STATEFUL_SETS, Resource
from podsteward.runtime.events import Recorder
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.workloads import Workloads
from podsteward.workloads.kinds import REPLICA_SET, STATEFUL_SET, Kind, is_outdated

_REPLACED = Notice("TemplateEdited", "Its waiting pods are replaced by those of the new template")


class TemplateEdits:
    """TemplateEdits removes the waiting pods that an older template made."""

    def __init__(
        self,
        client: Client,
        events: Recorder,
        workloads: Workloads,
        index: GangIndex,
        *,
        acts_in: Callable[[str], bool],
    ) -> None:
        self._client, self._events, self._workloads = client, events, workloads
        self._index, self._acts_in = index, acts_in
        # Nothing on a plain ReplicaSet's pod tells which template made it, so we note the edit.
        self._before_edit: dict[Key, set[str]] = {}
        self._queue: WorkQueue[tuple[Kind, Key]] = WorkQueue("gang-edits", self._reconcile)

    async def run(self) -> None:
        for kind in (REPLICA_SET, STATEFUL_SET):
            self._workloads.stores[kind].subscribe(partial(self._changed, kind))
        await self._queue.run()

    def _changed(self, kind: Kind, old: Workload | None, new: Workload | None) -> None:
        if new is None:
            return
        edited = old is not None and old.spec.template != new.spec.template
        if edited and kind is REPLICA_SET and not deployment_of(new):
            self._before_edit[new.key] = {pod.uid for pod in self._held(new)}
        elif kind is REPLICA_SET and not deployment_of(new):
            return
        for each in (new, *self._index.siblings(new)):
            if each.spec.replicas:
                self._queue.add((kind, each.key))

    def _held(self, workload: Workload) -> list[Pod]:
        return [pod for pod in self._index.gated(workload.namespace) if owned_by(pod, workload)]

    async def _reconcile(self, item: tuple[Kind, Key]) -> None:
        kind, key = item
        workload = self._workloads.stores[kind].get(key)
        if workload is None or not self._acts_in(workload.namespace):
            self._before_edit.pop(key, None)
        elif kind is STATEFUL_SET:
            await self._renew_stateful_set(workload)
        elif deployment_of(workload):
            await self._scale_down(workload)
        elif (uids := self._before_edit.get(key)) is not None:
            await self._delete(
                REPLICA_SETS, workload, [p for p in self._held(workload) if p.uid in uids]
            )
            if self._before_edit.get(key) is uids:
                del self._before_edit[key]

    async def _scale_down(self, old: Workload) -> None:
        """Scale an old ReplicaSet that never started to 0. Its Deployment then fills the new one."""
        gang = self._index.gang_of(old) if self._index.owner(REPLICA_SET, old).superseded else None
        if gang and gang.group.waiting and old.spec.replicas and not gang.on_nodes:
            patch = {"metadata": old.preconditions, "spec": {"replicas": 0}}
            await self._client.patch(REPLICA_SETS.at(*old.key), patch)
            self._events.record(REPLICA_SETS, old, _REPLACED)

    async def _renew_stateful_set(self, workload: Workload) -> None:
        outdated = [pod for pod in self._held(workload) if is_outdated(pod, workload)]
        if outdated and not workload.spec.update_strategy.rolling_update.partition:
            # This is the default. But while it is unwritten, a deleted pod comes back as it was.
            strategy = {"updateStrategy": {"rollingUpdate": {"partition": 0}}}
            patch = {"metadata": workload.preconditions, "spec": strategy}
            after = await self._client.patched(
                STATEFUL_SETS.at(*workload.key), patch, view=Workload
            )
            if after.metadata.generation != workload.metadata.generation:
                return  # Its next status brings us back.
        await self._delete(STATEFUL_SETS, workload, outdated)

    async def _delete(self, kind: Resource, workload: Workload, pods: list[Pod]) -> None:
        for pod in pods:  # By its version, so that one which was released meanwhile stays.
            await self._client.delete(PODS.at(*pod.key), {"preconditions": pod.preconditions})
        if pods:
            self._events.record(kind, workload, _REPLACED)
