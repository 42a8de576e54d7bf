"""One group with its pods and their owners: who is there, and who is still to come."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, wraps
from typing import Self, TypeVar

from podsteward.core.objects import Condition, Key
from podsteward.core.pod import Pod
from podsteward.core.quantity import amounts
from podsteward.features.gang import keys
from podsteward.features.gang.rules.demand import Demand, Member, Topology, members_of, shapes_of
from podsteward.features.gang.rules.membership import gated, is_unschedulable
from podsteward.features.gang.rules.objects import Admission, PodGroup
from podsteward.features.gang.rules.owner import Owner
from podsteward.features.gang.rules.shape import Shape, Usage, equal_shares, shape_of, total

T = TypeVar("T")

_NOT_ON_NODES = ("pods", "count/", "requests.", "limits.")  # Volcano copies these from quota usage.
_ANY_TASK = ""


def _task(pod: Pod) -> str:
    return pod.annotations.get(keys.TASK) or pod.labels.get(keys.TASK, _ANY_TASK)


def _fill(places: Counter[str], task: str, count: int) -> int:
    """Give pods of a task its own places, and then those open to any. Return how many got one."""
    places[task] -= (own := min(count, places[task]))
    places[_ANY_TASK] -= (other := min(count - own, places[_ANY_TASK]))
    return own + other


def _loose(pods: Iterable[Pod]) -> Counter[Shape]:
    return shapes_of(
        members_of(p for p in pods if not (p.spec.node_name or p.spec.scheduling_gates))
    )


@dataclass(frozen=True)
class Gang:
    """Gang is a PodGroup with its pods and their owners.

    Everything here follows from its three fields, so a gang that has not changed is reused.
    """

    group: PodGroup
    pods: Sequence[Pod] = ()
    owners: Sequence[Owner] = ()

    @classmethod
    def gather(cls, group: PodGroup, pods: Iterable[Pod], owners: Iterable[Owner]) -> Self:
        """Build a gang, without what ended before the group was made and so belonged to an earlier one."""

        def earlier(conditions: Iterable[Condition], created: datetime) -> bool:
            changes = (each.last_transition_time or created for each in conditions)
            return max(changes, default=created) < group.created

        return cls(
            group,
            [p for p in pods if not (p.finished and earlier(p.status.conditions, p.created))],
            [
                o
                for o in owners
                if not (o.finished and earlier(o.workload.status.conditions, o.workload.created))
            ],
        )

    @cached_property
    def key(self) -> Key:
        return self.group.key

    @cached_property
    def queue(self) -> str:
        return self.group.queue

    @cached_property
    def record(self) -> Admission | None:
        return self.group.admission

    @cached_property
    def active(self) -> list[Pod]:
        """List the active pods, in the order in which they count towards minMember."""
        return sorted(
            (pod for pod in self.pods if pod.active),
            key=lambda pod: (not pod.spec.node_name, gated(pod), pod.created, pod.name),
        )

    @cached_property
    def phases(self) -> Counter[str]:
        return Counter(pod.status.phase for pod in self.pods)

    @cached_property
    def _successes(self) -> Counter[str]:
        """Count the members that have succeeded, by task.

        A Job remembers them after their pods are collected. A deleted pod may have exited with 0.
        """
        pods = (p for p in self.pods if p.status.phase == "Succeeded" and not p.terminating)
        counted: Counter[str] = Counter()
        for owner in (each for each in self.owners if each.workload.status.succeeded):
            counted[_task(owner.template)] += owner.workload.status.succeeded
        return Counter(map(_task, pods)) | counted

    @cached_property
    def succeeded(self) -> int:
        return self._successes.total()

    def _places(self, taken_by: Iterable[Pod] = ()) -> Counter[str]:
        """Return the places that are open before minMember and minTaskMember are reached."""
        places = Counter(self.group.min_task_member)
        places[_ANY_TASK] += self.group.min_member - places.total()
        for task, count in (*self._successes.items(), *((_task(pod), 1) for pod in taken_by)):
            _fill(places, task, count)
        return places

    @cached_property
    def required(self) -> int:
        """Count the active members that it takes to reach minMember."""
        return self._places().total()

    @cached_property
    def core(self) -> list[Pod]:
        """Return the members that make up minMember.

        One under somebody else's gate cannot be placed.
        """
        free = [p for p in self.active if all(g.name == keys.GATE for g in p.spec.scheduling_gates)]
        if not self.group.spec.min_task_member:
            return free[: self.required]
        places = self._places()
        return [pod for pod in free if _fill(places, _task(pod), 1)]

    @cached_property
    def short_tasks(self) -> dict[str, int]:
        """Return how many more pods each task needs."""
        return {task: n for task, n in self._places(self.core).items() if task and n}

    @cached_property
    def placed(self) -> int:
        return self.succeeded + sum(bool(pod.spec.node_name) for pod in self.active)

    @cached_property
    def is_complete(self) -> bool:
        """Return whether minMember pods exist, with enough of each task."""
        return len(self.core) == self.required

    @cached_property
    def is_whole(self) -> bool:
        """Return whether minMember pods have a node, with enough of each task."""
        return self.is_complete and all(pod.spec.node_name for pod in self.core)

    @cached_property
    def lacking(self) -> list[tuple[Owner, int]]:
        """List the owners that have fewer pods than they want, and by how many."""
        have = Counter(pod.controller.uid for pod in self.active if pod.controller)
        counts = ((owner, owner.wants - have[owner.workload.uid]) for owner in self.owners)
        return [(owner, count) for owner, count in counts if count > 0]

    @cached_property
    def floor(self) -> dict[str, int]:
        asked = amounts(self.group.spec.min_resources)
        return {name: n for name, n in asked.items() if not name.startswith(_NOT_ON_NODES)}

    def _templates(self) -> Iterator[Member]:
        places = self._places(self.core)
        for owner, lacks in self.lacking:
            if count := _fill(places, _task(template := owner.template), lacks):
                yield Member(template, shape_of(template), count, owner.admitted is not None)

    @cached_property
    def uncreated(self) -> Counter[Shape]:
        """Return the members still to be created, as their templates describe them."""
        return shapes_of(self._templates()) if self.lacking else Counter()

    @cached_property
    def assumed(self) -> Counter[Shape]:
        """Return members that are made up from minResources, while there is no pod and no owner.

        Only their sum means anything, so they are never held against a node.
        """
        if self.pods or self.owners or not self.floor:
            return Counter()
        return equal_shares(self.floor, among=self.group.min_member)

    @cached_property
    def absent(self) -> Counter[Shape]:
        """Return all members that do not exist yet, as far as anything describes them."""
        return self.uncreated + self.assumed

    @cached_property
    def demand(self) -> Demand:
        """Return what the core members that have no node yet ask for."""
        return self.demand_of(members_of(pod for pod in self.core if not pod.spec.node_name))

    @cached_property
    def whole_demand(self) -> Demand:
        """Return the same with the members that are still to be created."""
        if not self.lacking:
            return self.demand
        return self.demand_of((*self.demand.members, *self._templates()))

    def demand_of(self, members: Iterable[Member]) -> Demand:
        floor = Counter(self.floor) - self.holds if self.floor else {}
        return Demand(list(members), floor, self.topology)

    def annotation(self, key: str) -> str:
        """Return a setting from the group, or else from the first member or template that has it."""
        templates = (owner.workload.spec.template.metadata for owner in self.owners)
        sources = (self.group.metadata, *(pod.metadata for pod in self.active), *templates)
        return next((each.annotations[key] for each in sources if key in each.annotations), "")

    @cached_property
    def topology(self) -> Topology | None:
        required = self.annotation(keys.TOPOLOGY_REQUIRED).strip()
        if not (key := required or self.annotation(keys.TOPOLOGY_PREFERRED).strip()):
            return None
        node = self.active[0].spec.node_name if self.active else ""
        size = len(self.active) + sum(count for _, count in self.lacking)
        return Topology(key, bool(required), node, max(size, self.required))

    @property
    def unplaced(self) -> Counter[Shape]:
        """Return the core members that have no node yet."""
        return self.demand.shapes

    @cached_property
    def untried(self) -> bool:
        """Return whether the scheduler has neither placed nor given up on some core member."""
        return not all(pod.spec.node_name or is_unschedulable(pod) for pod in self.core)

    @cached_property
    def scheduling(self) -> Counter[Shape]:
        """Return the members beyond the core that the scheduler may place at any moment."""
        return self.loose - _loose(self.core)

    @cached_property
    def loose(self) -> Counter[Shape]:
        """Return all members that the scheduler may place at any moment."""
        return _loose(self.active)

    @cached_property
    def is_settled(self) -> bool:
        """Return whether the gang is whole, and none of its pods waits for a node."""
        return self.is_whole and all(pod.spec.node_name for pod in self.active)

    @cached_property
    def coming(self) -> Counter[Shape]:
        """Return the members that are on their way to a node, once the gang is admitted."""
        return Counter() if self.is_settled else self.whole_demand.shapes + self.scheduling

    @cached_property
    def surplus(self) -> Counter[Shape]:
        """Return the members beyond the core that we still hold."""
        core = {pod.uid for pod in self.core}
        return shapes_of(members_of(pod for pod in self.held if pod.uid not in core))

    @cached_property
    def on_nodes(self) -> list[Pod]:
        """List the pods that hold room. A terminating one still does."""
        return [pod for pod in self.pods if pod.spec.node_name and not pod.finished]

    @cached_property
    def bound(self) -> Counter[Shape]:
        return Counter(map(shape_of, self.on_nodes))

    @cached_property
    def holds(self) -> Usage:
        return total(self.bound)

    @cached_property
    def held(self) -> list[Pod]:
        return [pod for pod in self.active if gated(pod)]

    @cached_property
    def is_long_running(self) -> bool:
        return any(owner.kind != "Job" for owner in self.owners)

    @cached_property
    def idle(self) -> bool:
        """Return whether it has no pod and wants none, and yet has not finished."""
        resting = (o for o in self.owners if o.kind != "Job" or o.workload.spec.suspend)
        return self.empty and any(not owner.finished for owner in resting)

    @cached_property
    def empty(self) -> bool:
        return all(pod.finished for pod in self.pods) and not self.lacking

    @cached_property
    def schedulers(self) -> set[str]:
        specs = [pod.spec for pod in self.pods] + [
            o.workload.spec.template.spec for o in self.owners
        ]
        return {spec.scheduler_name for spec in specs}

    @cached_property
    def asks_for_room(self) -> bool:
        """Return whether anybody waits on the group. One with no member and no minResources is unused."""
        return bool(
            self.active or self.lacking or (self.group.spec.min_resources and not self.owners)
        )

    @cached_property
    def priority_classes(self) -> set[tuple[str, int]]:
        specs = [pod.spec for pod in self.core] + [owner.template.spec for owner in self.owners]
        return {(spec.priority_class_name, spec.priority) for spec in specs}


def remembered(rule: Callable[[Gang], T]) -> Callable[[Gang], T]:
    """Have a rule that reads nothing but a gang worked out once for each, as its properties are."""

    name = rule.__name__

    @wraps(rule)
    def once(gang: Gang) -> T:
        known: dict[str, T] = gang.__dict__
        if name not in known:
            known[name] = rule(gang)
        return known[name]

    return once
