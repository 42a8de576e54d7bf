"""What claims add to one pod, and the copy of the pod that says it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from podsteward.core.devices import DeviceClaim
from podsteward.core.pod import Pod, Tie
from podsteward.core.quantity import amounts, spell_amount
from podsteward.core.selector import NodeSelector, NodeSelectorTerm, Requirement
from podsteward.scheduling.requests import Usage


@dataclass(eq=False, slots=True)
class Needs:
    """Needs is what a pod's claims ask of its node."""

    pod: Pod
    requests: Usage = field(default_factory=Counter)
    confined: list[NodeSelector] = field(default_factory=list)
    ties: list[Tie] = field(default_factory=list)
    devices: list[DeviceClaim] = field(default_factory=list)  # Those that a new node must bring.
    exclusive: list[str] = field(default_factory=list)  # Its ReadWriteOncePod claims.
    obstacle: str = ""  # Why no node would do.
    cautions: list[str] = field(default_factory=list)  # What is not counted exactly.

    def shown(self) -> Pod:
        pod = self.pod
        if not (self.requests or self.confined or self.ties):
            return pod
        overhead = spelled(self.requests + Counter(amounts(pod.spec.overhead)))
        confined, ties = tuple(self.confined), tuple(self.ties)
        return replace(pod, spec=replace(pod.spec, overhead=overhead, confined=confined, ties=ties))


def tie(users: Iterable[Needs], claim: str, key: str) -> None:
    """Keep the users of one claim together."""
    users = list(users)
    for each in users if len(users) > 1 else ():
        each.ties.append(Tie(claim, key))


def only_on(node: str) -> NodeSelector:
    name = Requirement("metadata.name", "In", (node,))
    return NodeSelector((NodeSelectorTerm(match_fields=(name,)),))


def spelled(usage: Mapping[str, int]) -> dict[str, str | int | float]:
    return {name: spell_amount(name, number) for name, number in usage.items()}
