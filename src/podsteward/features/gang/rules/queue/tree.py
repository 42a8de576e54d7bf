"""The queues as a tree: what each one's spec comes to, and what is wrong with it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from podsteward.core.pod import NodeAffinity, Preference
from podsteward.core.quantity import BadQuantity, amounts, spell_amount
from podsteward.core.selector import NodeSelectorTerm, Requirement
from podsteward.core.text import quoted, some_of
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import Queue, QueueAffinity, Wait
from podsteward.features.gang.rules.group.time_limit import seconds_in
from podsteward.scheduling.steering import narrowed

TOP = ""  # Stands for the parent of the queues that have none.


@dataclass(frozen=True, slots=True)
class Terms:
    """Terms is a Queue's spec, in numbers."""

    capability: Mapping[str, int] = field(default_factory=dict)
    deserved: Mapping[str, int] = field(default_factory=dict)
    guarantee: Mapping[str, int] = field(default_factory=dict)
    weight: int = 1
    affinity: QueueAffinity = field(default_factory=QueueAffinity)
    max_runtime: int | None = None
    min_runtime: int | None = None

    @classmethod
    def of(cls, queue: Queue) -> "Terms":
        """Read a queue. Raises ValueError."""
        spec = queue.spec
        written = (spec.capability, spec.deserved, spec.guarantee.resource)
        capability, deserved, guarantee = map(amounts, written)
        runtimes = (_seconds(queue, key) for key in (keys.MAX_RUNTIME, keys.MIN_RUNTIME))
        affinity = msgspec.convert(spec.affinity or {}, QueueAffinity)
        return cls(capability, deserved, guarantee, max(spec.weight, 1), affinity, *runtimes)

    def bounded(self, resource: str, number: float) -> float:
        least, most = self.guarantee.get(resource, 0), self.capability.get(resource, math.inf)
        return min(max(number, least), most)


def _seconds(queue: Queue, key: str) -> int | None:
    text = queue.annotations.get(key, "0").strip()
    if text != "0" and seconds_in(text) is None:
        raise ValueError(f"{key} is {quoted(text)}; write a number of seconds, up to a year")
    return seconds_in(text)


class QueueTree:
    """QueueTree is the queues that are sound, and the fault of each other one."""

    def __init__(self, queues: Iterable[Queue]) -> None:
        self.queues = {"default": Queue()} | {queue.name: queue for queue in queues}
        self.terms: dict[str, Terms] = {}
        self.faults: dict[str, Wait] = {}
        self.children: dict[str, list[str]] = defaultdict(list)
        self._lines: dict[str, tuple[str, ...]] = {}
        below: dict[str, list[str]] = defaultdict(list)
        for name in sorted(self.queues):
            below[self._parent_of(name)].append(name)
        parents = [TOP]
        for parent in parents:
            parents += self._adopt(parent, below[parent])
        for name in self.queues.keys() - self.terms.keys() - self.faults.keys():
            self.faults[name] = self._why_cut_off(name)

    def line(self, name: str) -> tuple[str, ...]:
        """Return a queue and those above it, upwards."""
        return self._lines.get(name) or (name,)

    def apart(self, name: str, other: str) -> tuple[str, ...]:
        """Return the part of a queue's line that is not the other's too."""
        theirs = self.line(other)
        return tuple(takewhile(lambda each: each not in theirs, self.line(name)))

    def walk(self, parent: str = TOP) -> Iterator[str]:
        """Yield the sound queues, each before its children."""
        stack = list(reversed(self.children.get(parent, ())))
        while stack:
            yield (name := stack.pop())
            stack += reversed(self.children.get(name, ()))

    def named(self, name: str) -> set[str]:
        """Return the resources for which this queue, or one above it, has a number."""
        terms = filter(None, map(self.terms.get, self.line(name)))
        return {key for t in terms for key in (*t.capability, *t.deserved, *t.guarantee)}

    def max_runtime(self, name: str) -> int | None:
        """Return the time limit of a queue's gangs that ask for none. None may ask for more."""
        terms = filter(None, map(self.terms.get, self.line(name)))
        return min((each.max_runtime for each in terms if each.max_runtime), default=None)

    def min_runtime(self, name: str) -> timedelta:
        terms = filter(None, map(self.terms.get, self.line(name)))
        return timedelta(seconds=next((each.min_runtime for each in terms if each.min_runtime), 0))

    def node_groups(self, name: str) -> NodeSelectorTerm:
        """Return what a queue's nodes must meet. A child can only narrow its parent's."""
        required = []
        for each in filter(None, map(self.terms.get, self.line(name))):
            near, away = each.affinity.node_group_affinity, each.affinity.node_group_anti_affinity
            if near.required:
                required.append(Requirement(keys.NODE_GROUP, "In", near.required + near.preferred))
            if away.required:
                required.append(Requirement(keys.NODE_GROUP, "NotIn", away.required))
        return NodeSelectorTerm(tuple(dict.fromkeys(required)))

    def steered(self, name: str, affinity: NodeAffinity) -> NodeAffinity:
        """Return a pod's node affinity as this queue leaves it."""
        preferred = list(affinity.preferred)
        for each in filter(None, map(self.terms.get, self.line(name))):
            near, away = each.affinity.node_group_affinity, each.affinity.node_group_anti_affinity
            for operator, groups in (("In", near.preferred), ("NotIn", away.preferred)):
                term = NodeSelectorTerm((Requirement(keys.NODE_GROUP, operator, groups),))
                preferred += [Preference(100, term)] if groups else []
        affinity = replace(affinity, preferred=tuple(dict.fromkeys(preferred)))
        return narrowed(affinity, self.node_groups(name))

    def _parent_of(self, name: str) -> str:
        parent = self.queues[name].spec.parent
        # Volcano's own Queue of that name sets no limit, and is not worth a level.
        top = "root" if name != "root" and self.queues.get("root", Queue()).spec.capability else TOP
        return top if parent in ("", "root") else parent

    def _adopt(self, parent: str, names: Iterable[str]) -> list[str]:
        """Enter a sound queue's children, and return those that are sound too."""
        read = {}
        for name in names:
            try:
                read[name] = Terms.of(self.queues[name])
            except BadQuantity as error:
                why = f"Queue {name}: {error}; check its capability, deserved and guarantee"
                self.faults[name] = Wait("Malformed", why, True)
            except msgspec.ValidationError as error:
                self.faults[name] = Wait("Malformed", f"Queue {name}: spec.affinity: {error}", True)
            except ValueError as error:
                self.faults[name] = Wait("Malformed", f"Queue {name}: {error}", True)
        for culprits, why in _excesses(parent, self.terms.get(parent, Terms()), read):
            self.faults |= dict.fromkeys(culprits, _bad_tree(why))
        for name in (each for each in read if each not in self.faults):
            self.terms[name], self._lines[name] = read[name], (name, *self._lines.get(parent, ()))
            self.children[parent].append(name)
        return self.children.get(parent, [])

    def _why_cut_off(self, name: str) -> Wait:
        path = [name]
        while (parent := self._parent_of(path[-1])) not in path:
            if parent not in self.queues:
                why = f"the parent of Queue {path[-1]}, {quoted(parent)}, does not exist; create it"
                return _bad_tree(why)
            if parent in self.faults:
                return self.faults[parent]
            path.append(parent)
        cycle = some_of(sorted(path[path.index(parent) :]))
        return _bad_tree(f"spec.parent goes round in a circle through Queue {cycle}; take one out")


def _bad_tree(why: str) -> Wait:
    return Wait("BadQueueTree", why, needs_a_person=True)


def _excesses(
    parent: str, terms: Terms, children: Mapping[str, Terms]
) -> Iterator[tuple[list[str], str]]:
    """Yield the children that are promised more than their parent has, and the numbers."""
    for name, child in children.items():
        for resource in (
            key for key, n in child.capability.items() if n > terms.capability.get(key, n)
        ):
            yield (
                [name],
                f"Queue {name} has a larger capability of {resource} than its parent {parent}; lower it",
            )
    for part in ("guarantee", "deserved"):
        for resource, most in {**terms.capability, **getattr(terms, part)}.items():
            each = {
                name: n for name, t in children.items() if (n := getattr(t, part).get(resource))
            }
            if (whole := sum(each.values())) > most:
                asked, has = (spell_amount(resource, n) for n in (whole, most))
                yield (
                    list(each),
                    f"the {part} of Queue {some_of(list(each))} comes to {asked} {resource}, "
                    f"and the parent {parent} has {has}; lower that, or raise the parent's",
                )
