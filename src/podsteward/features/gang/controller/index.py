"""Gathers from the caches each group's pods and owners.

Only what has changed is worked out again.
"""

import dataclasses
from collections import deque
from collections.abc import Callable, Container, Iterator

from msgspec.structs import replace

from podsteward.core.objects import Key
from podsteward.core.pod import Affinity, NodeAffinity, Pod
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.controller.capacity import Capacity
from podsteward.features.gang.controller.node_index import NodeIndex
from podsteward.features.gang.rules.group.api import PodGroup, Queue
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.membership import (
    gated,
    group_of,
    group_of_template,
    is_unschedulable,
    will_end,
)
from podsteward.features.gang.rules.group.owner import Owner, deployment_of, revision
from podsteward.features.gang.rules.group.patches import is_history
from podsteward.features.gang.rules.group.shortfall import trouble
from podsteward.features.gang.rules.group.urgency import Urgency, of_group, of_members
from podsteward.features.gang.rules.queue.tree import QueueTree
from podsteward.features.gang.settings import GangSettings
from podsteward.runtime.claims import Claims
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads
from podsteward.scheduling.claims.needs import Needs
from podsteward.workloads.kinds import DEPLOYMENT, JOB, REPLICA_SET, Kind, kind_of


def _pod_facts(pod: Pod | None) -> object:
    """Return what a pass reads of a member. Most of a pod's updates change none of it."""
    if pod is None or gated(pod):  # The patch that lifts the gate names the pod's version.
        return pod
    metadata = pod.metadata
    return (
        (pod.spec, metadata.annotations, metadata.owner_references, pod.terminating),
        (
            pod.status.phase,
            is_unschedulable(pod),
            trouble(pod),
            kind_of(pod.controller) is REPLICA_SET and pod.ready,
        ),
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
        capacity: Capacity,
        exempt: Container[str],
        *,
        admitted: Callable[[Workload], Pod | None] = lambda _: None,
    ) -> None:
        """`admitted` gives a workload's template as admission leaves it, where that is known."""
        self._settings, self._pods, self.groups = settings, pods, groups
        self._exempt, self._admitted = exempt, admitted
        self._stores = {kind: store for kind, store in workloads.stores.items() if not kind.makes}
        # Each index and listener asks in turn about a changed pod's two versions.
        self._recent: deque[tuple[Pod, str | None]] = deque(maxlen=2)
        self.claims, self._queues = Claims(capacity.claims), capacity.queues
        self.nodes = NodeIndex(capacity.nodes, pods, self.claims, self._will_end)
        self._tree, self._classes = QueueTree(self._queues), capacity.claims.device_classes
        self._changed: Callable[[Urgency], None] = lambda _: None
        self._members = pods.index(self._group_of_pod)
        self._gated = pods.index(
            lambda pod: self._group_of_pod(pod) or "" if pod.active and gated(pod) else None
        )
        self._owners = {k: store.index(self._group_of_owner) for k, store in self._stores.items()}
        self._replica_sets = self._stores[REPLICA_SET].index(deployment_of)
        self._workloads = workloads
        self._suspended = self._stores[JOB].index(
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
            for replica_set in self._owners[REPLICA_SET][name]:
                self.touch(replica_set)
            changed(of_group(old, new, self._urgency(name), self._settings.hold))

        def deployment_changed(old: Workload | None, new: Workload | None) -> None:
            paused = old and new and old.spec.paused != new.spec.paused
            if new and paused and sum(map(self.touch, self._replica_sets[new.uid])):
                changed(Urgency.AT_ONCE)

        def queue_changed(old: Queue | None, new: Queue | None) -> None:
            if (old and old.spec) != (new and new.spec):
                self._tree = QueueTree(self._queues)
                self._stale.update(self._unfinished)

        self._changed = changed
        self._classes.subscribe(lambda *_: self._stale.update(self._unfinished))
        self._queues.subscribe(queue_changed)
        self._workloads.stores[DEPLOYMENT].subscribe(deployment_changed)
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
        return will_end(pod) and self._group_of_pod(pod) is not None

    def _runs(self, replica_set: Workload) -> bool:
        if not replica_set.spec.replicas or not (name := self._group_of_owner(replica_set)):
            return bool(replica_set.spec.replicas)
        group = self.groups.get(_key(name))
        return group is not None and group.status.phase == "Running"

    def owner(self, kind: Kind, workload: Workload) -> Owner:
        siblings = self.siblings(workload)
        return Owner(
            kind,
            workload,
            self._admitted(workload),
            in_rollout=any(map(self._runs, siblings)),
            superseded=any(revision(each) > revision(workload) for each in siblings),
            paused=bool(
                siblings and (above := self._workloads.owner(workload)) and above.spec.paused
            ),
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
            self.claims.forget(name)
            if group is None and (pods or owners):
                self._groupless.add(name)
            elif group and group.namespace not in self._exempt:
                self._gangs[name] = gang = self._shown(name, Gang.gather(group, pods, owners))
                if not is_history(gang):
                    self._unfinished[name] = gang
            yield
        gangs = self._unfinished.values()
        asked = (
            n
            for gang in gangs
            for each in gang.needs.values()
            if each.pod.spec.resource_claims
            for n in each.requests
        )
        self.claims.drop_measures(lambda: set(asked))

    def _shown(self, name: str, gang: Gang) -> Gang:
        """Return a gang whose pods and templates say what their claims and their queue ask of a node."""
        tree, queue, templates = self._tree, gang.queue, [each.template for each in gang.owners]
        is_steered = tree.steered(queue, NodeAffinity()) != NodeAffinity()
        if not (is_steered or any(map(self.claims.bear_on, (*gang.pods, *templates)))):
            return gang

        def steered(needs: Needs) -> Pod:
            pod = needs.shown()
            if not is_steered or (pod.uid and not gated(pod)):
                return pod
            node_affinity = tree.steered(queue, pod.spec.node_affinity)
            affinity = replace(pod.spec.affinity or Affinity(), node_affinity=node_affinity)
            return replace(pod, spec=replace(pod.spec, affinity=affinity))

        def stale() -> None:
            self._stale.add(name)
            self._changed(Urgency.LATER if gang.is_settled else Urgency.AT_ONCE)

        # A template has no UID, and goes by its owner's.
        templates = [
            replace(pod, metadata=replace(pod.metadata, uid="", name=owner.workload.uid))
            for pod, owner in zip(templates, gang.owners, strict=True)
        ]
        active = {pod.uid for pod in gang.active}
        pods = [*gang.active, *(pod for pod in gang.on_nodes if pod.uid not in active)]
        with self.claims.answering(name, stale):
            members = self.claims.needs(pods, limited=tree.named(queue))
            future = [self.claims.needs([each], limited=tree.named(queue))[0] for each in templates]
        needs = {each.pod.uid or each.pod.name: each for each in (*members, *future)}
        return Gang(
            gang.group,
            [steered(needs[pod.uid]) if pod.uid in needs else pod for pod in gang.pods],
            [
                dataclasses.replace(o, shown=steered(e))
                for o, e in zip(gang.owners, future, strict=True)
            ],
            needs,
        )

    def gangs(self) -> list[Gang]:
        list(self.refresh())
        return list(self._gangs.values())

    def unfinished(self) -> list[Gang]:
        """List the gangs without those that are only history. A cluster may keep thousands of those."""
        list(self.refresh())
        return list(self._unfinished.values())

    def last_seen(self, pod: Pod) -> tuple[str, Pod] | None:
        """Return the queue of a pod that has just gone, and the pod with what its claims held."""
        if (gang := self._gangs.get(self._group_of_pod(pod) or "")) is None:
            name = pod.annotations.get(keys.QUEUE_NAME) or "default"  # Its group went first.
            return (name, pod) if self._group_of_pod(pod) else None
        needs = gang.needs.get(pod.uid)
        return gang.queue, dataclasses.replace(needs, pod=pod).shown() if needs else pod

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
