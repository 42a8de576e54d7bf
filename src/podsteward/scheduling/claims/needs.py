"""What claims add to one pod, and the copy of the pod that says it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from podsteward.core.devices import DeviceClaim
from podsteward.core.pod import Affinity, Pod, PodAffinity, PodAffinityTerm
from podsteward.core.quantity import amounts, spell_amount
from podsteward.core.selector import LabelSelector, NodeSelector
from podsteward.scheduling.requests import Usage


@dataclass(eq=False, slots=True)
class Needs:
    """Needs is what a pod's claims ask of its node."""

    pod: Pod
    requests: Usage = field(default_factory=Counter)
    confined: list[NodeSelector] = field(default_factory=list)
    # By a claim that other pods share and that has no place yet: the node label that they must share.
    ties: dict[str, str] = field(default_factory=dict)
    devices: list[DeviceClaim] = field(default_factory=list)  # Those that it is still to be given.
    exclusive: list[str] = field(default_factory=list)  # Its ReadWriteOncePod claims.
    obstacle: str = ""  # Why no node would do.
    cautions: list[str] = field(default_factory=list)  # What is not counted exactly.

    def shown(self) -> Pod:
        pod, spec = self.pod, self.pod.spec
        if not (self.requests or self.confined or self.ties):
            return pod
        overhead = self.requests + Counter(amounts(spec.overhead))
        spec = replace(spec, overhead=spelled(overhead), confined=tuple(self.confined))
        affinity = spec.affinity or Affinity()
        if not self.ties or affinity.pod_affinity.required:  # One pod would have to meet all terms.
            return replace(pod, spec=spec)
        terms = (PodAffinityTerm(key, LabelSelector({name: ""})) for name, key in self.ties.items())
        spec = replace(spec, affinity=replace(affinity, pod_affinity=PodAffinity(tuple(terms))))
        labels = pod.labels | dict.fromkeys(self.ties, "")
        return replace(pod, metadata=replace(pod.metadata, labels=labels), spec=spec)


def tie(users: Iterable[Needs], claim: str, key: str) -> None:
    """Keep the users of one claim together: the first to be placed decides where it is."""
    users = list(users)
    for each in users if len(users) > 1 else ():
        each.ties[claim] = key


def spelled(usage: Mapping[str, int]) -> dict[str, str | int | float]:
    return {name: spell_amount(name, number) for name, number in usage.items()}
