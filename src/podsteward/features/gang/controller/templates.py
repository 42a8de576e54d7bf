"""Learns from dry runs what admission adds to the templates of owners whose pods are refused."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec

from podsteward.core.objects import Json, Key, Object
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.owner import Owner
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden, Invalid
from podsteward.kube.resources import PODS, resource_of
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.workloads import Workloads
from podsteward.workloads.kinds import Kind

RETRY = timedelta(seconds=30)  # After a refusal, as by a full quota.

_OPT_INS = (keys.GROUP_NAME, keys.VOLCANO_GROUP_NAME, keys.MIN_MEMBER)


class _Template(Object, frozen=True):
    spec: Json = {}


class _Spec(msgspec.Struct):
    template: _Template = msgspec.field(default_factory=_Template)


class _Whole(Object, frozen=True):
    spec: _Spec = msgspec.field(default_factory=_Spec)


class AdmittedTemplates:
    """AdmittedTemplates holds the pod that each such owner would get."""

    def __init__(
        self, client: Client, workloads: Workloads, learnt: Callable[[Workload], None]
    ) -> None:
        self._client, self._workloads, self._learnt = client, workloads, learnt
        self._pods: dict[str, Pod] = {}  # Both by the owner's UID.
        self._next_try: dict[str, datetime] = {}
        self._queue: WorkQueue[tuple[Kind, Key]] = WorkQueue("gang-templates", self._try, workers=2)

    async def run(self) -> None:
        def changed(_: object, old: Workload | None, new: Workload | None) -> None:
            if old and not _same_template(old, new):
                self._pods.pop(old.uid, None)
                self._next_try.pop(old.uid, None)

        self._workloads.subscribe(changed)
        await self._queue.run()

    def get(self, workload: Workload) -> Pod | None:
        return self._pods.get(workload.uid)

    def ask_for(self, owner: Owner, now: datetime) -> datetime | None:
        """Have a dry run made for an owner that has had none, and return when to ask again."""
        uid = owner.workload.uid
        if uid not in self._pods and now >= self._next_try.get(uid, now):
            self._next_try[uid] = now + RETRY
            self._queue.add((owner.kind, owner.workload.key))
        return self._next_try.get(uid)

    async def _try(self, item: tuple[Kind, Key]) -> None:
        kind, (namespace, name) = item
        store = self._workloads.stores[kind]
        if (workload := store.get((namespace, name))) is None:
            return
        query = {"fieldSelector": f"metadata.name={name}"}  # A list needs no further right.
        for whole in await self._client.list_all(resource_of(kind).at(namespace), _Whole, query):
            template = whole.spec.template
            # With these, our own webhook could refuse it.
            annotations = {k: v for k, v in template.annotations.items() if k not in _OPT_INS}
            metadata = {"generateName": "podsteward-", "labels": template.labels}
            pod = PODS.manifest(metadata | {"annotations": annotations}, spec=template.spec)
            with suppress(Forbidden, Invalid):
                admitted, _ = await self._client.dry_run(PODS.at(namespace), pod)
                if _same_template(workload, store.get(workload.key)):
                    self._pods[workload.uid] = msgspec.convert(admitted, Pod)
                    self._learnt(workload)


def _same_template(old: Workload, new: Workload | None) -> bool:
    return new is not None and (new.uid, new.spec.template) == (old.uid, old.spec.template)
