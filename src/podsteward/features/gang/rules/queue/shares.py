"""Each queue's share of the cluster, by what it deserves or else by its weight."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from podsteward.features.gang.rules.queue.tree import TOP, QueueTree, Terms
from podsteward.scheduling.nodes import NodeSet
from podsteward.scheduling.requests import Usage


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


def _within_their_nodes(
    tree: QueueTree,
    wanted: Mapping[str, Usage],
    confined: Mapping[str, tuple[NodeSet, Mapping[str, int]]],
) -> dict[str, Terms]:
    """Return the terms, with each confined queue's part of its own nodes as its capability."""
    bounds, rivals = dict(tree.terms), defaultdict(list)
    for name, (nodes, _) in confined.items():
        rivals[name if tree.children.get(name) else nodes].append(name)
    for names in rivals.values():
        totals = confined[names[0]][1]
        parts = divide({name: tree.terms[name] for name in names}, totals, wanted)
        for name in names:
            own = tree.terms[name]
            most = (
                totals
                if tree.children.get(name)
                else {k: math.ceil(n) for k, n in parts[name].items()}
            )
            capability = {k: min(n, totals[k], own.capability.get(k, n)) for k, n in most.items()}
            bounds[name] = replace(own, capability=capability)
    return bounds


class Shares:
    """Shares compares each queue's use, which a pass changes, with its share.

    A parent's share is divided among its children, and its use includes theirs.
    """

    def __init__(
        self,
        tree: QueueTree,
        totals: Mapping[str, int],
        wanted: Mapping[str, Usage],
        use: Mapping[str, Usage],
        confined: Mapping[str, tuple[NodeSet, Mapping[str, int]]] = {},
    ) -> None:
        """`confined` has, for each queue that may use only some nodes, those and their totals."""
        self.terms, self.totals, self._use, self._confined = tree.terms, totals, use, confined
        self.wanted: dict[str, Usage] = defaultdict(Counter)
        bounds = _within_their_nodes(tree, wanted, confined)
        for name in reversed(order := list(tree.walk())):
            most = bounds[name].capability if name in confined else {}
            own = self.wanted[name] + wanted.get(name, Counter())
            self.wanted[name] = Counter(
                {key: min(n, most.get(key, n)) or 1 for key, n in own.items()}
            )
            for parent in tree.line(name)[1:2]:
                self.wanted[parent].update(self.wanted[name])
            if children := [bounds[each] for each in tree.children.get(name, ())]:
                promised = sum(
                    (Counter(t.deserved) | Counter(t.guarantee) for t in children), Counter[str]()
                )
                bounds[name] = replace(
                    bounds[name], guarantee=promised | Counter(bounds[name].guarantee)
                )
        self._shares: dict[str, dict[str, float]] = {}
        for parent in (each for each in (TOP, *order) if tree.children.get(each)):
            whole = {key: round(n) for key, n in self._shares.get(parent, totals).items()}
            self._shares |= divide(
                {each: bounds[each] for each in tree.children[parent]}, whole, self.wanted
            )

    def whole(self, queue: str, resource: str) -> int:
        """Return what there is on the nodes that a queue may use."""
        return (self._confined[queue][1] if queue in self._confined else self.totals)[resource]

    def share(self, queue: str, resource: str) -> float:
        return self._shares.get(queue, {}).get(resource, 0)

    def use(self, queue: str) -> Usage:
        return self._use.get(queue) or Counter()

    def measures(self, queue: str) -> list[str]:
        """Return the resources by which a queue is judged: those that it deserves, or else all."""
        deserved = self.terms.get(queue, Terms()).deserved
        asked = (name for name in self.wanted.get(queue, ()) if name != "pods")
        return [name for name in deserved or asked if name in self.totals]

    def judged(self, queue: str, asked: Collection[str]) -> Collection[str]:
        """Return the resources by which it is told whether a queue has borrowed.

        Where it deserves some, a share of CPU that nobody has set plays no part.
        """
        return [name for name in self.terms.get(queue, Terms()).deserved if name in asked]

    def fullness(self, queue: str, use: Mapping[str, float]) -> float:
        """Return use over share for the queue's dominant resource. With no share, it is full."""
        wanted = self.wanted.get(queue, ())

        def ratio(name: str) -> float:
            share, used = self.share(queue, name), use.get(name, 0)
            return used / share if share else math.inf if used else 1

        return max((ratio(name) for name in self.measures(queue) if name in wanted), default=0)
