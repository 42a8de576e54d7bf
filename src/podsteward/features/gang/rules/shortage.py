"""Why a gang does not fit, in numbers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from podsteward.core.quantity import spell_amount
from podsteward.features.gang.rules.shape import Shape


def needs_text(resource: str, needed: int, there: int, word: str) -> str:
    return (
        f"needs {spell_amount(resource, needed)} {resource}, "
        f"{spell_amount(resource, max(there, 0))} {word}"
    )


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
    members: int
    placed: int
    largest: Shape

    @property
    def resources(self) -> Collection[str]:
        return [name for name, _ in self.largest.requests if name != "pods"] or ["pods"]

    def describe(self, word: str) -> str:
        requests = dict(self.largest.requests)
        size = ", ".join(f"{spell_amount(name, requests[name])} {name}" for name in self.resources)
        return (
            f"needs room for {self.members} pods of up to {size}, but what is {word} "
            f"is split over nodes that take only {self.placed}"
        )
