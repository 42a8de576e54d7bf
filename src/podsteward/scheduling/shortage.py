"""Why a gang does not fit, in numbers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from podsteward.core.quantity import spell_amount
from podsteward.core.text import counted, quoted, some_of
from podsteward.scheduling.requests import Shape


def needs_text(resource: str, needed: int, there: int, word: str) -> str:
    return (
        f"needs {spell_amount(resource, needed)} {resource}, "
        f"{spell_amount(resource, max(there, 0))} {word}"
    )


def _where(word: str) -> str:
    return "now" if word == "free" else word


@dataclass(frozen=True, slots=True)
class TooLittle:
    """TooLittle is a shortage in the totals.

    With no resource named, no node at all is open to one of the members.
    """

    numbers: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # Needed, and there.

    @property
    def resources(self) -> Collection[str]:
        return self.numbers.keys()

    def describe(self, word: str) -> str:
        each = (needs_text(name, *numbers, word) for name, numbers in self.numbers.items())
        return "; ".join(each) or (
            "needs a Ready node that matches its selector, affinity and tolerations, 0 found"
        )


@dataclass(frozen=True, slots=True)
class Fragmented:
    """Fragmented is room that is enough in all, but not on the nodes one by one."""

    members: int
    placed: int
    largest: Shape
    proven: bool = True  # False if the search gave up.

    @property
    def resources(self) -> Collection[str]:
        return [name for name, _ in self.largest.requests if name != "pods"] or ["pods"]

    def describe(self, word: str) -> str:
        requests = dict(self.largest.requests)
        size = " and ".join(
            f"{spell_amount(name, requests[name])} {name}" for name in self.resources
        )
        if self.members == 1 or not self.placed:
            return f"needs {size} on one node, and no node has that much {_where(word)}"
        return (
            f"only {self.placed} of its {self.members} pods fit {_where(word)}, as the room is "
            f"split over nodes; the largest needs {size} on one node"
        )


@dataclass(frozen=True, slots=True)
class Constrained(Fragmented):
    """Constrained is room that the members' requests fit in, but their other rules do not."""

    rules: Sequence[str] = ()

    def describe(self, word: str) -> str:
        some = f"only {self.placed} of its {self.members} pods" if self.placed else "no pod"
        return f"because of {some_of(self.rules, 3)}, {some} can be placed {_where(word)}"


@dataclass(frozen=True, slots=True)
class NoDomain:
    """NoDomain is room that is enough, but not within one value of the label that a gang requires."""

    key: str
    members: int
    labelled: bool  # Whether any node has the label.
    resources: Collection[str] = ()

    def describe(self, word: str) -> str:
        if not self.labelled:
            return f"must stay within one {quoted(self.key)}, and no node has that label"
        pods = counted(self.members, "pod")
        when = "now" if word == "free" else "even when it is empty"
        return f"must stay within one {self.key}, and none has room for its {pods} {when}"
