"""Each queue's share of the cluster, by what it deserves or else by its weight."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from podsteward.core.quantity import BadQuantity, amounts
from podsteward.features.gang.rules.objects import Queue
from podsteward.features.gang.rules.shape import Usage


@dataclass(frozen=True, slots=True)
class Terms:
    """Terms is a Queue's spec, in numbers."""

    capability: Mapping[str, int] = field(default_factory=dict)
    deserved: Mapping[str, int] = field(default_factory=dict)
    guarantee: Mapping[str, int] = field(default_factory=dict)
    weight: int = 1

    @classmethod
    def of(cls, queue: Queue) -> "Terms":
        """Read a queue. Raises BadQuantity."""
        spec = queue.spec
        written = (spec.capability, spec.deserved, spec.guarantee.resource)
        capability, deserved, guarantee = map(amounts, written)
        return cls(capability, deserved, guarantee, max(spec.weight, 1))

    def bounded(self, resource: str, number: float) -> float:
        least, most = self.guarantee.get(resource, 0), self.capability.get(resource, math.inf)
        return min(max(number, least), most)


def readable_terms(queues: Mapping[str, Queue]) -> dict[str, Terms]:
    terms = {}
    for name, queue in queues.items():
        with suppress(BadQuantity):  # Its gangs are told, and it takes no share.
            terms[name] = Terms.of(queue)
    return terms


def divide(
    terms: Mapping[str, Terms], totals: Mapping[str, int], wanted: Mapping[str, Usage]
) -> dict[str, dict[str, float]]:
    """Return each queue's share of each resource. `wanted` is what its gangs hold and wait for."""
    shares: dict[str, dict[str, float]] = {name: {} for name in terms}
    for resource, whole in totals.items():
        asking = {}
        for name, each in terms.items():
            number = wanted[name][resource] if name in wanted else 0
            if number and resource not in each.deserved:
                asking[name] = number
            else:
                share = shares[name][resource] = each.bounded(
                    resource, each.deserved.get(resource, 0)
                )
                whole -= round(share)
        for name, share in _by_weight(terms, resource, max(whole, 0), asking).items():
            shares[name][resource] = share
    return shares


def _by_weight(
    terms: Mapping[str, Terms], resource: str, whole: int, asking: Mapping[str, int]
) -> dict[str, float]:
    """Split a resource by weight. What a queue does not ask for is the others' share too."""

    def split(limits: Mapping[str, float]) -> dict[str, float]:
        def at(level: float) -> dict[str, float]:
            each = ((name, min(level * terms[name].weight, most)) for name, most in limits.items())
            return {name: terms[name].bounded(resource, number) for name, number in each}

        # The sum grows in straight lines between the levels at which some queue meets a bound.
        bounds = {
            min(number, whole) / terms[name].weight
            for name, most in limits.items()
            for number in (0, most, *(terms[name].bounded(resource, n) for n in (0, math.inf)))
        }
        low, below = 0.0, 0.0
        for level in sorted(bounds):
            if (given := sum(at(level).values())) > whole:
                return at(level and low + (level - low) * (whole - below) / (given - below))
            low, below = level, given
        return at(low)

    plain, filled = split(dict.fromkeys(asking, math.inf)), split(asking)
    return {name: round(max(plain[name], filled[name]), 6) for name in asking}


class Shares:
    """Shares compares each queue's use, which a pass changes, with its share."""

    def __init__(
        self,
        terms: Mapping[str, Terms],
        totals: Mapping[str, int],
        wanted: Mapping[str, Usage],
        use: Mapping[str, Usage],
    ) -> None:
        self.terms, self.totals, self.wanted, self._use = terms, totals, wanted, use
        self._shares = divide(terms, totals, wanted)

    def share(self, queue: str, resource: str) -> float:
        return self._shares.get(queue, {}).get(resource, 0)

    def use(self, queue: str) -> Usage:
        return self._use.get(queue) or Counter()

    def measures(self, queue: str) -> list[str]:
        """Return the resources by which a queue is judged: those that it deserves, or else all."""
        deserved = self.terms.get(queue, Terms()).deserved
        asked = (name for name in self.wanted.get(queue, ()) if name != "pods")
        return [name for name in deserved or asked if name in self.totals]

    def fullness(self, queue: str, use: Usage | None = None) -> float:
        """Return use over share for the queue's dominant resource. With no share, it is full."""
        use, wanted = self.use(queue) if use is None else use, self.wanted.get(queue, ())

        def ratio(name: str) -> float:
            share = self.share(queue, name)
            return use[name] / share if share else math.inf if use[name] else 1

        return max((ratio(name) for name in self.measures(queue) if name in wanted), default=0)
