"""Shows pods, workloads and groups as the Queue of their namespace leaves them."""

from collections.abc import Callable
from copy import copy
from typing import TypeVar

from msgspec.structs import replace

from podsteward.core.objects import Key, Object
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.crds import NATIVE_GROUPS, QUEUES
from podsteward.features.gang.rules.group.api import NativeGroup, PodGroup, Queue
from podsteward.features.gang.rules.group.tenants import enrolled, in_queue, named_resources
from podsteward.features.gang.settings import GangSettings
from podsteward.kube.resources import NAMESPACES
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads

T = TypeVar("T", bound=Object)
P = TypeVar("P", bound=Pod)


class Tenants:
    """Tenants knows which Queue each namespace is bound to."""

    def __init__(self, settings: GangSettings, cluster: Cluster) -> None:
        self._settings, self._namespaces = settings, cluster.store(NAMESPACES, Object)
        self._queues = cluster.store(QUEUES, Queue, optional=True)
        self._native = [cluster.store(each, NativeGroup, optional=True) for each in NATIVE_GROUPS]

    def pod(self, pod: P, namespace: str = "") -> P:
        namespace = namespace or pod.namespace
        if (group := pod.spec.scheduling_group) and not self._is_gang(
            (namespace, group.pod_group_name)
        ):
            pod = replace(pod, spec=replace(pod.spec, scheduling_group=None))
        if not (name := self._queue_of(namespace)):
            return pod
        read = enrolled(pod.metadata, pod.spec, self._named_by(name), self._settings)
        return pod if read is pod.metadata else replace(pod, metadata=read)

    def _is_gang(self, key: Key) -> bool:
        """Return whether the scheduler starts this group's pods together. We leave only those to it."""
        found = filter(None, (store.get(key) for store in self._native))
        return any(each.spec.scheduling_policy.gang is not None for each in found)

    def _named_by(self, name: str) -> set[str]:
        """Return the resources that a queue names, or one above it."""
        line: dict[str, Queue] = {}
        while name not in line and (queue := self._queues.get(("", name))):
            line[name], name = queue, queue.spec.parent
        return {resource for each in line.values() for resource in named_resources(each)}

    def follow(
        self, pods: Store[Pod], groups: Store[PodGroup], workloads: Workloads
    ) -> tuple[Store[Pod], Store[PodGroup], Workloads]:
        """Return stores that follow these. A change to a binding is a change to what it touches."""
        shown = copy(workloads)
        shown.stores = {k: self._follow(each, self._workload) for k, each in shown.stores.items()}
        return self._follow(pods, self.pod), self._follow(groups, self._group), shown

    def _queue_of(self, namespace: str) -> str:
        found = self._namespaces.get(("", namespace))
        return found.labels.get(keys.QUEUE, "") if found else ""

    def _workload(self, workload: Workload) -> Workload:
        template = workload.spec.template
        written = Pod(template.metadata, template.spec)
        if (read := self.pod(written, workload.namespace)) is written:
            return workload
        template = replace(template, metadata=read.metadata, spec=read.spec)
        return replace(workload, spec=replace(workload.spec, template=template))

    def _group(self, group: PodGroup) -> PodGroup:
        return in_queue(group, name) if (name := self._queue_of(group.namespace)) else group

    def _follow(self, source: Store[T], show: Callable[[T], T]) -> Store[T]:
        shown: Store[T] = Store()

        def changed(old: T | None, new: T | None) -> None:
            shown.put((new or old or Object()).key, show(new) if new else None)

        def show_again(touches: Callable[[str], bool]) -> None:
            for each in [each for each in source if touches(each.namespace)]:
                changed(each, each)

        def namespace_changed(old: Object | None, new: Object | None) -> None:
            if new and (old or Object()).labels.get(keys.QUEUE) != new.labels.get(keys.QUEUE):
                show_again(new.name.__eq__)

        def queue_changed(old: Queue | None, new: Queue | None) -> None:
            before, after = (
                (named_resources(each), each and each.spec.parent) for each in (old, new)
            )
            if before != after:
                show_again(lambda namespace: bool(self._queue_of(namespace)))

        def native_changed(old: NativeGroup | None, new: NativeGroup | None) -> None:
            if any(each and each.spec.scheduling_policy.gang is not None for each in (old, new)):
                show_again((new or old or Object()).namespace.__eq__)

        self._namespaces.subscribe(namespace_changed)
        self._queues.subscribe(queue_changed)
        for store in self._native:
            store.subscribe(native_changed)
        source.subscribe(changed)
        return shown
