"""One group with its pods and their owners: who is there, and who is still to come."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Self

from podsteward.core.objects import Condition, Object
from podsteward.core.pod import Pod
from podsteward.core.quantity import amounts
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.rules.membership import gated
from podsteward.features.gang.rules.objects import PodGroup
from podsteward.features.gang.rules.shape import Shape, equal_shares, shape_of

_NOT_ON_NODES = ("pods", "count/", "requests.", "limits.")  # Volcano copies these from quota usage.


@dataclass(frozen=True, slots=True)
class Owner:
    kind: str
    workload: Workload

    @property
    def finished(self) -> bool:
        return self.workload.terminating or self.workload.reports(
            "Complete", "Failed", "FailureTarget"
        )

    @property
    def wants(self) -> int:
        """Return how many pods it would keep active now."""
        spec, status = self.workload.spec, self.workload.status
        if self.finished or (spec.suspend and not self.suspended_by_us):
            return 0
        if self.kind == "Job":
            if spec.completions is None:
                return 0 if status.succeeded else spec.parallelism
            return max(0, min(spec.parallelism, spec.completions - status.succeeded))
        return status.desired_number_scheduled if self.kind == "DaemonSet" else spec.replicas or 0

    @property
    def one_at_a_time(self) -> bool:
        return self.kind == "StatefulSet" and self.workload.spec.pod_management_policy != "Parallel"

    @property
    def suspended_by_us(self) -> bool:
        return self.workload.annotations.get(keys.SUSPENDED) == self.workload.uid


def owned_by(pod: Pod, owner: Object) -> bool:
    return pod.controller is not None and pod.controller.uid == owner.uid


def _shapes(unbound: Iterable[Pod]) -> Counter[Shape]:
    """Count the pods by their shape.

    Members are mostly alike, and comparing specs is far cheaper than adding up requests.
    """
    shapes: Counter[Shape] = Counter()
    for spec, alike in groupby(pod.spec for pod in unbound):
        shapes[shape_of(Pod(spec=spec))] += len(list(alike))
    return shapes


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
    def succeeded(self) -> int:
        """Count the members that have succeeded.

        A Job remembers them after their pods are collected.
        """
        counted = sum(owner.workload.status.succeeded for owner in self.owners)
        return max(self.phases["Succeeded"], counted)

    @cached_property
    def required(self) -> int:
        """Count the active members that it takes to reach minMember."""
        return max(0, self.group.min_member - self.succeeded)

    @cached_property
    def core(self) -> list[Pod]:
        """Return the members that make up minMember.

        One under somebody else's gate cannot be placed.
        """
        free = (p for p in self.active if all(g.name == keys.GATE for g in p.spec.scheduling_gates))
        return list(free)[: self.required]

    @cached_property
    def placed(self) -> int:
        return self.succeeded + sum(bool(pod.spec.node_name) for pod in self.active)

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

    @cached_property
    def uncreated(self) -> Counter[Shape]:
        """Return the members still to be created, as their templates describe them."""
        shapes: Counter[Shape] = Counter()
        missing = self.required - len(self.core)
        for owner, count in self.lacking:
            if count := min(count, missing - shapes.total()):
                shapes[shape_of(Pod(spec=owner.workload.spec.template.spec))] += count
        return shapes

    @cached_property
    def assumed(self) -> Counter[Shape]:
        """Return members that are assumed from minResources, while there is no pod and no owner."""
        if self.pods or self.owners or not self.floor:
            return Counter()
        return equal_shares(self.floor, among=self.group.min_member)

    @cached_property
    def unplaced(self) -> Counter[Shape]:
        """Return the core members that have no node yet."""
        return _shapes(pod for pod in self.core if not pod.spec.node_name)

    @cached_property
    def untried(self) -> bool:
        """Return whether the scheduler has neither placed nor given up on some core member."""
        verdicts = (pod.condition("PodScheduled") for pod in self.core if not pod.spec.node_name)
        return any(each is None or each.reason != "Unschedulable" for each in verdicts)

    @cached_property
    def scheduling(self) -> Counter[Shape]:
        """Return the members beyond the core that the scheduler may place at any moment."""
        core = {pod.uid for pod in self.core}
        loose = (p for p in self.active if not p.spec.node_name and not p.spec.scheduling_gates)
        return _shapes(pod for pod in loose if pod.uid not in core)

    @cached_property
    def surplus(self) -> Counter[Shape]:
        """Return the members beyond the core that we still hold."""
        core = {pod.uid for pod in self.core}
        return _shapes(pod for pod in self.held if pod.uid not in core)

    @cached_property
    def bound(self) -> Counter[Shape]:
        return Counter(shape_of(p) for p in self.pods if p.spec.node_name and not p.finished)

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
