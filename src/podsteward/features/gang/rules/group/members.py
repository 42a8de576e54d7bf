"""One group with its pods and their owners: who is there, and who is still to come."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Self

from podsteward.core.objects import Condition, Key
from podsteward.core.pod import Pod
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import Admission, PodGroup
from podsteward.features.gang.rules.group.membership import (
    gated,
    is_released,
    is_unschedulable,
    will_end,
)
from podsteward.features.gang.rules.group.owner import Owner

_ANY_TASK = ""


def task_of(pod: Pod) -> str:
    return pod.annotations.get(keys.TASK) or pod.labels.get(keys.TASK, _ANY_TASK)


def fill(places: Counter[str], task: str, count: int) -> int:
    """Give pods of a task its own places, and then those open to any. Return how many got one."""
    places[task] -= (own := min(count, places[task]))
    places[_ANY_TASK] -= (other := min(count - own, places[_ANY_TASK]))
    return own + other


@dataclass(frozen=True)
class Members:
    """Members is a PodGroup with its pods and their owners.

    Everything here follows from its three fields, so a gang that has not changed is reused.
    """

    group: PodGroup
    pods: Sequence[Pod] = ()
    owners: Sequence[Owner] = ()

    @classmethod
    def gather(cls, group: PodGroup, pods: Iterable[Pod], owners: Iterable[Owner]) -> Self:
        """Build a gang, without what belonged to an earlier group of this name, or to an earlier run."""

        until = record.earlier if (record := group.admission) else None

        def earlier(conditions: Iterable[Condition], created: datetime) -> bool:
            changes = (each.last_transition_time or created for each in conditions)
            return max(changes, default=created) < group.created or bool(until and created <= until)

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
            (pod for pod in self.pods if pod.active and not is_released(pod)),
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
            counted[task_of(owner.template)] += owner.workload.status.succeeded
        return Counter(map(task_of, pods)) | counted

    @cached_property
    def succeeded(self) -> int:
        return self._successes.total()

    def _all_places(self) -> Counter[str]:
        places = Counter(self.group.min_task_member)
        places[_ANY_TASK] += self.group.min_member - places.total()
        if self.active and self.owners and all(owner.winding_down for owner in self.owners):
            # No more can come, as when a member passed while the webhook was down, and succeeded.
            return Counter({_ANY_TASK: min(places.total(), self.succeeded + len(self.active))})
        return places

    @cached_property
    def _counted_successes(self) -> Counter[str]:
        """Return the successes that count towards minMember.

        A gang that starts again needs room for the work that it has left. Its successes fill only
        the places that this work could not.
        """
        record = self.record if self._successes else None
        if record is None or record.phase in ("Running", "Completed"):
            return self._successes
        places = self._all_places()
        for pod in self.active:
            fill(places, task_of(pod), 1)
        for owner, count in self.lacking:
            fill(places, task_of(owner.template), count)
        return Counter({task: fill(places, task, n) for task, n in self._successes.items()})

    def _places(self, taken_by: Iterable[Pod] = ()) -> Counter[str]:
        """Return the places that are open before minMember and minTaskMember are reached."""
        places, done = self._all_places(), self._counted_successes.items()
        for task, count in (*done, *((task_of(pod), 1) for pod in taken_by)):
            fill(places, task, count)
        return places

    @cached_property
    def required(self) -> int:
        """Count the active members that it takes to reach minMember."""
        return self._places().total()

    @cached_property
    def placeable(self) -> list[Pod]:
        """List the active pods that are under nobody else's gate."""
        return [p for p in self.active if all(g.name == keys.GATE for g in p.spec.scheduling_gates)]

    @cached_property
    def core(self) -> list[Pod]:
        """Return the members that make up minMember."""
        if not self.group.spec.min_task_member:
            return self.placeable[: self.required]
        places = self._places()
        return [pod for pod in self.placeable if fill(places, task_of(pod), 1)]

    @cached_property
    def short_tasks(self) -> dict[str, int]:
        """Return how many more pods each task needs."""
        return {task: n for task, n in self._places(self.core).items() if task and n}

    @cached_property
    def present(self) -> int:
        """Count the members that exist or have succeeded, as far as they count towards minMember."""
        return self._counted_successes.total() + len(self.core)

    @cached_property
    def placed(self) -> int:
        bound = sum(bool(pod.spec.node_name) for pod in self.active)
        return self._counted_successes.total() + bound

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
    def untried(self) -> bool:
        """Return whether the scheduler has neither placed nor given up on some core member."""
        return not all(pod.spec.node_name or is_unschedulable(pod) for pod in self.core)

    @cached_property
    def untried_members(self) -> bool:
        """Return the same of any member that we have released."""
        return not all(pod.spec.node_name or is_unschedulable(pod) for pod in self.admitted)

    @cached_property
    def is_settled(self) -> bool:
        """Return whether the gang is whole, and none of its pods waits for a node."""
        return self.is_whole and all(pod.spec.node_name for pod in self.active)

    @cached_property
    def on_nodes(self) -> list[Pod]:
        """List the pods that hold room. A terminating one still does."""
        return [pod for pod in self.pods if pod.spec.node_name and not pod.finished]

    @cached_property
    def held(self) -> list[Pod]:
        return [pod for pod in self.active if gated(pod)]

    @cached_property
    def admitted(self) -> list[Pod]:
        """List the active pods that we do not hold."""
        return [pod for pod in self.active if not gated(pod)]

    @cached_property
    def is_long_running(self) -> bool:
        """Return whether it may hold its room for ever."""
        if self.owners:
            return any(not owner.kind.ends for owner in self.owners)
        return not all(map(will_end, self.active))

    @cached_property
    def idle(self) -> bool:
        """Return whether it has no pod and wants none, and yet has not finished."""
        resting = (o for o in self.owners if not o.kind.ends or o.workload.spec.suspend)
        return self.empty and any(not owner.finished for owner in resting)

    @cached_property
    def empty(self) -> bool:
        return all(pod.finished for pod in self.pods) and not self.lacking
