"""All that one admission pass rests on."""

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field

from podsteward.core.node import Node
from podsteward.features.gang.rules.capacity import NodeCapacity
from podsteward.features.gang.rules.gang import Gang
from podsteward.features.gang.rules.neighbours import Surroundings
from podsteward.features.gang.rules.objects import Queue, ResourceQuota
from podsteward.features.gang.rules.shape import Usage


@dataclass(frozen=True, slots=True)
class Snapshot:
    gangs: Sequence[Gang]
    nodes: Sequence[Node] = ()
    used: Mapping[str, Usage] = field(default_factory=dict)  # By node: every unfinished pod on it.
    passing: Mapping[str, Usage] = field(default_factory=dict)  # The part of gangs that will end.
    queues: Sequence[Queue] = ()
    quotas: Sequence[ResourceQuota] = ()
    priorities: Mapping[str, int] = field(default_factory=dict)
    volcano_runs: bool = False
    unwritable: Container[tuple[str, str]] = ()  # Groups whose last write the API server refused.
    failing: Container[tuple[str, str]] = ()  # Those, and the ones that are due another try.
    surroundings: Surroundings = field(default_factory=Surroundings)
    uncounted: Collection[str] = ()  # The extended resources that device claims can supply.
    previous: NodeCapacity | None = None  # The last pass's, to spare work.
