"""Gathers each group's pods and owners from the caches, and reworks only what has changed."""

from collections import deque
from collections.abc import Callable, Container, Iterator

from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.node_index import NodeIndex
from podsteward.features.gang.rules.gang import Gang
from podsteward.features.gang.rules.membership import (
    gated,
    group_of,
    group_of_template,
    is_unschedulable,
)
from podsteward.features.gang.rules.objects import PodGroup
from podsteward.features.gang.rules.owner import Owner
from podsteward.features.gang.rules.recovery import trouble
from podsteward.features.gang.rules.report import is_history
from podsteward.features.gang.rules.revisions import deployment_of, revision
from podsteward.features.gang.rules.shape import Usage
from podsteward.features.gang.rules.urgency import Urgency, of_group, of_members
from podsteward.features.gang.settings import GangSettings
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads

_SERVICE_KINDS = ("ReplicaSet", "StatefulSet", "DaemonSet")


def _pod_facts(pod: Pod | None) -> object:
    """Return what a pass reads of a member. Most of a pod's updates change none of it."""
    if pod is None or gated(pod):  # The patch that lifts the gate names the pod's version.
        return pod
    metadata = pod.metadata
    return (
        (pod.spec, metadata.annotations, metadata.owner_references, pod.terminating),
        (pod.status.phase, is_unschedulable(pod), trouble(pod)),
    )


def _wishes(owner: Workload | None) -> object:
    return owner and (owner.uid, owner.spec, owner.annotations, owner.terminating)


def _key(name: str) -> Key:
    namespace, _, group = name.partition("/")
    return namespace, group


class GangIndex:
    """GangIndex finds each group's pods and owners, and what is used on each node."""

    def __init__(
        self,
        settings: GangSettings,
        pods: Store[Pod],
        groups: Store[PodGroup],
        workloads: Workloads,
        exempt: Container[str],
        *,
        admitted: Callable[[Workload], Pod | None] = lambda _: None,
    ) -> None:
        """`admitted` gives a workload's template as admission leaves it, where that is known."""
        self._settings, self._pods, self.groups = settings, pods, groups
        self._exempt, self._admitted = exempt, admitted
        self._stores = {kind: workloads.stores[kind] for kind in ("Job", *_SERVICE_KINDS)}
        # Each index and listener asks in turn about a changed pod's two versions.
        self._recent: deque[tuple[Pod, str | None]] = deque(maxlen=2)
        self.nodes = NodeIndex(pods, self._will_end)
        self._members = pods.index(self._group_of_pod)
        self._gated = pods.index(
            lambda pod: self._group_of_pod(pod) or "" if pod.active and gated(pod) else None
        )
        self._owners = {k: store.index(self._group_of_owner) for k, store in self._stores.items()}
        self._replica_sets = self._stores["ReplicaSet"].index(deployment_of)
        self._suspended = self._stores["Job"].index(
            lambda job: "" if job.annotations.get(keys.SUSPENDED) == job.uid else None
        )
        self._gangs: dict[str, Gang] = {}
        self._unfinished: dict[str, Gang] = {}
        self._groupless: set[str] = set()
        self._stale = {"/".join(group.key) for group in groups}.union(
            self._members, *self._owners.values()
        )

    def subscribe(self, changed: Callable[[Urgency], None]) -> None:
        """Call `changed` whenever a pass is due."""

        def pod_changed(old: Pod | None, new: Pod | None) -> None:
            names = {name for pod in (old, new) if pod and (name := self._group_of_pod(pod))}
            self._stale |= names
            if (names or (new and gated(new))) and _pod_facts(old) != _pod_facts(new):
                changed(max(map(self._urgency, names), default=Urgency.AT_ONCE))

        def owner_changed(old: Workload | None, new: Workload | None) -> None:
            touched = [self.touch(each) for each in (old, new) if each]
            if any(touched) and (_wishes(old) != _wishes(new)):
                changed(Urgency.AT_ONCE)
            elif any(touched) and old and new and old.status != new.status:
                changed(Urgency.LATER)

        def group_changed(old: PodGroup | None, new: PodGroup | None) -> None:
            self._stale.add(name := "/".join((old or new or PodGroup()).key))
            for replica_set in self._owners["ReplicaSet"][name]:
                self.touch(replica_set)
            changed(of_group(old, new, self._urgency(name), self._settings.hold))

        self._pods.subscribe(pod_changed)
        self.groups.subscribe(group_changed)
        for store in self._stores.values():
            store.subscribe(owner_changed)

    def _urgency(self, name: str) -> Urgency:
        group, held = self.groups.get(_key(name)), bool(self._gated[name])
        return of_members(group, self._members[name], held=held)

    def touch(self, workload: Workload) -> bool:
        """Have the gangs that rest on a workload gathered again, and return whether there are any."""
        names = {self._group_of_owner(each) for each in (workload, *self.siblings(workload))}
        self._stale.update(found := list(filter(None, names)))
        return bool(found)

    def siblings(self, workload: Workload) -> list[Workload]:
        """List the other ReplicaSets of the same Deployment."""
        same = self._replica_sets[deployment_of(workload) or ""]
        return [each for each in same if each.uid != workload.uid]

    def _group_of_pod(self, pod: Pod) -> str | None:
        for known, found in self._recent:
            if known is pod:
                return found
        name = group_of(pod, self._settings)
        found = f"{pod.namespace}/{name}" if name and pod.namespace not in self._exempt else None
        self._recent.appendleft((pod, found))
        return found

    def _group_of_owner(self, owner: Workload) -> str | None:
        name = group_of_template(owner, self._settings)
        return f"{owner.namespace}/{name}" if name and owner.namespace not in self._exempt else None

    def _will_end(self, pod: Pod) -> bool:
        serves = pod.controller is not None and pod.controller.kind in _SERVICE_KINDS
        return not serves and self._group_of_pod(pod) is not None

    def _runs(self, replica_set: Workload) -> bool:
        if not replica_set.spec.replicas or not (name := self._group_of_owner(replica_set)):
            return bool(replica_set.spec.replicas)
        group = self.groups.get(_key(name))
        return group is not None and group.status.phase == "Running"

    def owner(self, kind: str, workload: Workload) -> Owner:
        siblings = self.siblings(workload) if kind == "ReplicaSet" else []
        return Owner(
            kind,
            workload,
            self._admitted(workload),
            in_rollout=any(map(self._runs, siblings)),
            superseded=any(revision(each) > revision(workload) for each in siblings),
        )

    def _owners_of(self, name: str) -> list[Owner]:
        owners = (self.owner(k, each) for k, index in self._owners.items() for each in index[name])
        return sorted(owners, key=lambda each: each.workload.name)

    def refresh(self) -> Iterator[None]:
        """Gather the gangs that have changed, one at a step."""
        while self._stale:
            name = self._stale.pop()
            group, pods, owners = (
                self.groups.get(_key(name)),
                self._members[name],
                self._owners_of(name),
            )
            self._gangs.pop(name, None)
            self._unfinished.pop(name, None)
            self._groupless.discard(name)
            if group is None and (pods or owners):
                self._groupless.add(name)
            elif group and group.namespace not in self._exempt:
                self._gangs[name] = gang = Gang.gather(group, pods, owners)
                if not is_history(gang):
                    self._unfinished[name] = gang
            yield

    def gangs(self) -> list[Gang]:
        list(self.refresh())
        return list(self._gangs.values())

    def unfinished(self) -> list[Gang]:
        """List the gangs without those that are only history. A cluster may keep thousands of those."""
        list(self.refresh())
        return list(self._unfinished.values())

    def gang_of(self, workload: Workload) -> Gang | None:
        """Return the gang of a workload's template, as it is now."""
        name = self._group_of_owner(workload)
        group = self.groups.get(_key(name)) if name else None
        return Gang.gather(group, self._members[name], ()) if name and group else None

    def groupless(self) -> Iterator[tuple[Key, list[Pod], list[Owner]]]:
        """Yield the pods and owners that name a group which does not exist."""
        list(self.refresh())
        for name in sorted(self._groupless):
            yield _key(name), list(self._members[name]), self._owners_of(name)

    def gated(self, namespace: str = "") -> list[Pod]:
        names = (name for name in self._gated if not namespace or name.startswith(f"{namespace}/"))
        return [pod for name in names for pod in self._gated[name]]

    def gated_without_group(self) -> list[Pod]:
        return [pod for name in ("", *self._groupless) for pod in self._gated[name]]

    def suspended_jobs(self) -> list[Workload]:
        return list(self._suspended[""])

    def usage(self, node: str) -> tuple[Usage, Usage]:
        """Return what all pods on a node request, and what those of gangs that will end do."""
        return self.nodes.usage(node)
