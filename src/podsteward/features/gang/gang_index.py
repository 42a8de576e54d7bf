"""Gathers the facts for a pass from the caches, and reworks only what has changed."""

from collections import Counter
from collections.abc import Callable, Container, Iterator
from functools import partial

from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.rules.gang import Gang, Owner
from podsteward.features.gang.rules.membership import gated, group_of, group_of_template
from podsteward.features.gang.rules.objects import PodGroup
from podsteward.features.gang.rules.shape import Usage, effective_requests
from podsteward.features.gang.settings import GangSettings
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads

_SERVICE_KINDS = ("ReplicaSet", "StatefulSet", "DaemonSet")


def _occupies(pod: Pod | None) -> str | None:
    """Return the node on which the pod holds room. A terminating pod still does."""
    return pod.spec.node_name or None if pod and not pod.finished else None


class GangIndex:
    """GangIndex finds each group's pods and owners, and what is used on each node."""

    def __init__(
        self,
        settings: GangSettings,
        pods: Store[Pod],
        groups: Store[PodGroup],
        workloads: Workloads,
        exempt: Container[str],
    ) -> None:
        self._settings, self._pods, self.groups = settings, pods, groups
        self._exempt = exempt
        self._stores = {kind: workloads.stores[kind] for kind in ("Job", *_SERVICE_KINDS)}
        self._members = pods.index(self._group_of_pod)
        self._on_node = pods.index(_occupies)
        self._gated = pods.index(lambda pod: "" if pod.active and gated(pod) else None)
        self._owners = {k: store.index(self._group_of_owner) for k, store in self._stores.items()}
        self._suspended = self._stores["Job"].index(
            lambda job: "" if job.annotations.get(keys.SUSPENDED) == job.uid else None
        )
        self._gangs: dict[str, Gang] = {}
        self._used: dict[str, tuple[Usage, Usage]] = {}

    def subscribe(self, changed: Callable[[], None]) -> None:
        def touch(*names: str | None) -> None:
            for name in filter(None, names):
                self._gangs.pop(name, None)
                changed()

        def pod_changed(old: Pod | None, new: Pod | None) -> None:
            touch(*(self._group_of_pod(pod) for pod in (old, new) if pod))
            if new and gated(new):
                changed()
            for node in filter(None, (_occupies(old), _occupies(new))):
                if self._used.pop(node, None) is not None:  # Else no pass has asked about it.
                    changed()

        def owner_changed(old: Workload | None, new: Workload | None) -> None:
            touch(*(self._group_of_owner(owner) for owner in (old, new) if owner))

        self._pods.subscribe(pod_changed)
        self.groups.subscribe(lambda *both: touch(*("/".join(each.key) for each in both if each)))
        for store in self._stores.values():
            store.subscribe(owner_changed)

    def _group_of_pod(self, pod: Pod) -> str | None:
        name = group_of(pod, self._settings)
        return f"{pod.namespace}/{name}" if name and pod.namespace not in self._exempt else None

    def _group_of_owner(self, owner: Workload) -> str | None:
        name = group_of_template(owner, self._settings)
        return f"{owner.namespace}/{name}" if name and owner.namespace not in self._exempt else None

    def _owners_of(self, name: str) -> list[Owner]:
        owners = (map(partial(Owner, kind), index[name]) for kind, index in self._owners.items())
        return sorted((each for some in owners for each in some), key=lambda o: o.workload.name)

    def gangs(self) -> list[Gang]:
        for group in self.groups:
            name = "/".join(group.key)
            if name not in self._gangs and group.namespace not in self._exempt:
                self._gangs[name] = Gang.gather(group, self._members[name], self._owners_of(name))
        return list(self._gangs.values())

    def groupless(self) -> Iterator[tuple[Key, list[Pod], list[Owner]]]:
        """Yield the pods and owners that name a group which does not exist."""
        for name in {*self._members, *(each for index in self._owners.values() for each in index)}:
            namespace, _, group = name.partition("/")
            if self.groups.get((namespace, group)) is None:
                yield (namespace, group), list(self._members[name]), self._owners_of(name)

    def gated(self) -> list[Pod]:
        return list(self._gated[""])

    def suspended_jobs(self) -> list[Workload]:
        return list(self._suspended[""])

    def usage(self, node: str) -> tuple[Usage, Usage]:
        """Return what all pods on a node request, and what those of gangs that will end do."""
        if node not in self._used:
            everybody, passing = Counter[str](), Counter[str]()
            for pod in self._on_node[node]:
                everybody.update(requests := effective_requests(pod))
                serves = pod.controller is not None and pod.controller.kind in _SERVICE_KINDS
                if self._group_of_pod(pod) and not serves:
                    passing.update(requests)
            self._used[node] = (everybody, passing)
        return self._used[node]
