"""What is kept back for gangs that have waited too long, or have preempted others."""

from collections.abc import Callable, Iterable
from datetime import datetime

from podsteward.features.gang.rules.group.api import Admission, Wait
from podsteward.features.gang.rules.group.gang import Gang, gang_name
from podsteward.scheduling.nodes import NodeSet, union


def waiting_since(gang: Gang, record: Admission) -> datetime:
    """Return since when the gang has waited.

    A group may be made long before its pods, and has not been waiting meanwhile.
    """
    arrivals = [each.workload.created for each in gang.owners] or [p.created for p in gang.core]
    return max(gang.group.created, record.retry_at or gang.group.created, *arrivals)


class StarvationReservations:
    """StarvationReservations holds the room that is kept for gangs that go first.

    Each entry remembers the first gang that it is kept for, to name it to those that wait.
    """

    def __init__(self, line: Callable[[str], Iterable[str]]) -> None:
        """`line` gives a queue and those above it."""
        self._line = line
        self.queues: dict[str, Gang] = {}
        self.namespaces: dict[str, Gang] = {}
        self._nodes: dict[str, tuple[NodeSet, Gang]] = {}  # By resource.

    def __bool__(self) -> bool:
        return bool(self._nodes or self.queues or self.namespaces)

    def keep_nodes(self, gang: Gang, resources: Iterable[str], nodes: NodeSet) -> None:
        for resource in resources:
            before, first = self._nodes.get(resource, (0, gang))
            self._nodes[resource] = (before | nodes, first)

    def nodes(self, resources: Iterable[str]) -> NodeSet:
        """Return the nodes on which any of these resources is kept."""
        return union(self._nodes[each][0] for each in resources if each in self._nodes)

    def wait(
        self, gang: Gang, resources: Iterable[str], nodes: NodeSet, *, needs_quota: bool
    ) -> Wait | None:
        """Say for whom the room that this gang needs is kept.

        A gang that needs none of what another lacks may pass it.
        """
        entries = filter(None, map(self._nodes.get, resources))
        ahead = (
            next((first for kept, first in entries if kept & nodes), None)
            or next(filter(None, map(self.queues.get, self._line(gang.queue))), None)
            or (self.namespaces.get(gang.group.namespace) if needs_quota else None)
        )
        if ahead is None:
            return None
        name = gang_name(ahead, seen_from=gang)
        return Wait("KeptForAnother", f"fits, but the room is kept for {name}, which goes first")
