"""What a gang asks of the nodes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from podsteward.core.pod import Pod
from podsteward.scheduling.affinity import has_rules
from podsteward.scheduling.requests import Shape, Usage, shape_of, total


@dataclass(frozen=True, slots=True)
class Member:
    """Member is a pod that needs a node, or a template that stands for several."""

    pod: Pod
    shape: Shape
    count: int = 1
    certain: bool = True  # False for a template to which admission may yet add something.


def members_of(unbound: Iterable[Pod]) -> Iterator[Member]:
    """Members are mostly alike, and comparing specs is far cheaper than adding up requests."""
    for spec, alike in groupby(unbound, key=lambda pod: pod.spec):
        shape = shape_of(Pod(spec=spec))
        yield from (Member(pod, shape) for pod in alike)


def shapes_of(members: Iterable[Member]) -> Counter[Shape]:
    shapes: Counter[Shape] = Counter()
    for member in members:
        shapes[member.shape] += member.count
    return shapes


@dataclass(frozen=True, slots=True)
class Topology:
    """Topology is a gang's wish to share one value of a node label."""

    key: str
    required: bool
    settled_on: str = ""  # The node of a member that is placed already.
    size: int = 0  # How many pods the gang has once it is whole, those beyond minMember included.


@dataclass(frozen=True, eq=False)
class Demand:
    """Demand is the members that are to be placed together, and what else they need."""

    members: Sequence[Member] = ()
    floor: Mapping[str, int] = field(default_factory=dict)  # What is left of minResources.
    topology: Topology | None = None

    @cached_property
    def shapes(self) -> Counter[Shape]:
        return shapes_of(self.members)

    @cached_property
    def count(self) -> int:
        return self.shapes.total()

    @cached_property
    def usage(self) -> Usage:
        return total(self.shapes) | Counter(self.floor) if self.floor else total(self.shapes)

    @cached_property
    def has_rules(self) -> bool:
        """Return whether a member's place depends on other pods, or on a volume."""
        return any(has_rules(member.pod.spec) for member in self.members)

    @cached_property
    def reaches_beyond_nodes(self) -> bool:
        """Return whether a member may open or close to others a node that it could not take."""
        specs = (member.pod.spec for member in self.members)
        return any(spec.affinity or spec.topology_spread_constraints for spec in specs)

    @cached_property
    def of_members(self) -> "Demand":
        """Return the same without minResources."""
        return replace(self, floor={}) if self.floor else self
