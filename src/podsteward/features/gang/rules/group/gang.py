"""What a gang holds of the cluster, what it asks for, and the name that its users know it by."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, wraps
from typing import TypeVar

from podsteward.core.objects import OwnerReference
from podsteward.core.pod import Pod
from podsteward.core.quantity import amounts
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.members import Members, fill, task_of
from podsteward.features.gang.rules.group.owner import deployment_of
from podsteward.scheduling.claims.needs import Needs
from podsteward.scheduling.demand import Demand, Member, Topology, members_of, shapes_of
from podsteward.scheduling.requests import (
    Shape,
    Usage,
    effective_requests,
    equal_shares,
    is_derived,
    shape_of,
    total,
)
from podsteward.workloads.kinds import CRON_JOB, kind_of

T = TypeVar("T")

_NOT_ON_NODES = ("pods", "count/", "requests.", "limits.")  # Volcano copies these from quota usage.
_DIVISIBLE = ("cpu", "memory", "ephemeral-storage")


def countable(usage: Mapping[str, int]) -> Usage:
    """Return the pods and the devices. A replacement may ask for other amounts of the rest."""
    return Counter(
        {name: n for name, n in usage.items() if not (name in _DIVISIBLE or is_derived(name))}
    )


def _loose(pods: Iterable[Pod]) -> Counter[Shape]:
    return shapes_of(
        members_of(p for p in pods if not (p.spec.node_name or p.spec.scheduling_gates))
    )


@dataclass(frozen=True)
class Gang(Members):
    """Gang is a group's members, with the room that they have and need."""

    # By UID: what the members' claims come to. Its pods and templates ask for that already.
    needs: Mapping[str, Needs] = field(default_factory=dict)

    @cached_property
    def cautions(self) -> list[str]:
        return list(dict.fromkeys(text for each in self.needs.values() for text in each.cautions))

    @cached_property
    def arrived(self) -> datetime:
        """Return when its group or its first pod was made.

        The gangs that come while no controller runs all get their groups in the same second.
        """
        return min(each.created for each in (self.group, *self.core))

    @cached_property
    def floor(self) -> dict[str, int]:
        asked = amounts(self.group.spec.min_resources)
        plain = {name: n for name, n in asked.items() if not name.startswith(_NOT_ON_NODES)}
        requests = ((name, n) for name, n in asked.items() if name.startswith("requests."))
        return plain or {name.removeprefix("requests."): n for name, n in requests}

    def _templates(self) -> Iterator[Member]:
        places = self._places(self.core)
        for owner, lacks in self.lacking:
            if count := fill(places, task_of(template := owner.template), lacks):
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

    @cached_property
    def absent_members(self) -> list[Member]:
        """List the pods that its owners are still to create, those beyond minMember included."""
        return [Member(each.template, shape_of(each.template), n) for each, n in self.lacking]

    @cached_property
    def deployments(self) -> set[str]:
        """Return the UIDs of the Deployments that its ReplicaSets belong to."""
        return {uid for each in self.owners if (uid := deployment_of(each.workload))}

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
    def scheduling(self) -> Counter[Shape]:
        """Return the members beyond the core that the scheduler may place at any moment."""
        return self.loose - _loose(self.core)

    @cached_property
    def loose(self) -> Counter[Shape]:
        """Return all members that the scheduler may place at any moment."""
        return _loose(self.active)

    @cached_property
    def coming(self) -> Counter[Shape]:
        """Return the members that are on their way to a node, once the gang is admitted."""
        return Counter() if self.is_settled else self.whole_demand.shapes + self.scheduling

    @cached_property
    def taken(self) -> Usage:
        """Return what its members have, or may take at any moment."""
        return self.holds + total(self.loose) if self.loose else self.holds

    @cached_property
    def given(self) -> Usage:
        """Return the part of that by which its places are counted."""
        return countable(self.taken)

    @cached_property
    def bound(self) -> Counter[Shape]:
        return Counter(map(shape_of, self.on_nodes))

    @cached_property
    def by_node(self) -> dict[str, Usage]:
        held: dict[str, Usage] = defaultdict(Counter)
        for pod in self.on_nodes:
            held[pod.spec.node_name].update(effective_requests(pod))
        return held

    @cached_property
    def holds(self) -> Usage:
        return total(self.bound)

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


def named_workload(gang: Gang) -> OwnerReference | None:
    """Return the operator's object that made the group, or else what makes its pods."""
    if operator := gang.group.controller:
        return operator
    for owner in gang.owners:
        workload, above = owner.workload, owner.workload.controller
        if above and kind_of(above) is not CRON_JOB:  # Each of its Jobs is a gang of its own.
            return above
        return owner.kind.reference(workload)
    return next((pod.controller for pod in gang.pods if pod.controller), None)


@remembered
def workload_name(gang: Gang) -> str:
    """Return KIND/NAME, as kubectl takes it. Empty if the gang has no workload."""
    found = named_workload(gang)
    return f"{found.kind.lower()}/{found.name}" if found else ""


def gang_name(gang: Gang, *, seen_from: Gang | None = None) -> str:
    namespace, group = gang.key
    name = workload_name(gang) or f"podgroup/{group}"
    elsewhere = seen_from is not None and seen_from.key[0] != namespace
    return f"{name} in {namespace}" if elsewhere else name
