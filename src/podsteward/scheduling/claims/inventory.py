"""The devices that each node can use, which of them are taken, and how many claims they can serve."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any

from podsteward.core.devices import (
    Device,
    DeviceClaim,
    DeviceClass,
    DeviceConstraint,
    DeviceId,
    DeviceRequest,
    ResourceSlice,
    Wish,
)
from podsteward.core.node import Node
from podsteward.core.quantity import amount
from podsteward.core.selector import NodeSelector
from podsteward.scheduling.claims.selectors import evaluate
from podsteward.scheduling.nodes import Eligibility, is_untolerated
from podsteward.scheduling.requests import Placement

SHARED = ""  # In place of a node's name, for the devices that several nodes can use.
_MAX_CHOICES = 64  # Of values for the attributes that a claim's devices must have in common.
_MAX_VERDICTS = 128


class SelectorFails(Exception):
    """SelectorFails means that a selector has no value for some device. The scheduler stops there too."""


@dataclass(eq=False, slots=True)
class Unit:
    """Unit is one device of a complete pool."""

    id: DeviceId
    device: Device
    reach: NodeSelector | None
    # For a partition: how much it draws on each of its pool's counters, and how much those have.
    draws: Mapping[object, tuple[int, int]]
    verdicts: dict[str, bool | str] = field(default_factory=dict)  # By expression.

    def meets(self, expression: str) -> bool:
        if (verdict := self.verdicts.get(expression)) is None:
            if len(self.verdicts) > _MAX_VERDICTS:
                self.verdicts.clear()
            verdict = self.verdicts[expression] = evaluate(expression, self.id[0], self.device)
        if isinstance(verdict, str):
            raise SelectorFails(f"a selector fails on the device {'/'.join(self.id)}: {verdict}")
        return verdict

    def attribute(self, name: str) -> str | None:
        attributes = self.device.attributes
        typed = attributes.get(name) or attributes.get(name.removeprefix(f"{self.id[0]}/"))
        return repr(typed) if typed else None


class Inventory:
    """Inventory is every device and class. It is told of each change, and so never walks them all."""

    def __init__(self) -> None:
        self.classes: dict[str, DeviceClass] = {}
        self.taken: Counter[DeviceId] = Counter()
        self.units: dict[DeviceId, tuple[str, Unit]] = {}  # Each with its node's name.
        self.on: dict[str, list[Unit]] = defaultdict(list)
        self._pools: dict[str, list[DeviceId]] = {}
        self._intricate: set[str] = set()
        self._everywhere: dict[object, frozenset[DeviceId]] = {}

    @property
    def is_plain(self) -> bool:
        """Return whether any free device of a class will do: none has a taint, or is a partition."""
        return not self._intricate

    def intricate(self) -> Iterator[Unit]:
        return (self.units[each][1] for key in self._intricate for each in self._pools[key])

    def put_pool(self, key: str, slices: Collection[ResourceSlice]) -> set[str]:
        """Take all of a pool's slices, and return the nodes whose devices have changed."""
        touched = set()
        self._everywhere.clear()
        for node, unit in filter(None, (self.units.pop(e, None) for e in self._pools.pop(key, ()))):
            self.on[node].remove(unit)
            touched.add(node)
        self._intricate.discard(key)
        for node, unit in _units(slices):
            self._pools.setdefault(key, []).append(unit.id)
            self.units[unit.id] = (node, unit)
            self.on[node].append(unit)
            touched.add(node)
            if unit.draws or unit.device.taints or unit.device.allow_multiple_allocations:
                self._intricate.add(key)
        for node in (each for each in touched if not self.on[each]):
            del self.on[node]
        return touched

    def reallocate(self, freed: Iterable[DeviceId], taken: Iterable[DeviceId]) -> set[str]:
        """Follow a change to a claim, and return the nodes that it touches."""
        change = Counter(taken)
        change.subtract(freed)
        self.taken.update(change)
        for each in (each for each in change if self.taken[each] <= 0):
            del self.taken[each]
        return {self.units[each][0] for each, n in change.items() if n and each in self.units}

    def open_to(self, node: Node) -> Sequence[Unit]:
        own, shared = self.on.get(node.name, ()), self.on.get(SHARED)
        if not shared:
            return own
        alone = Eligibility([node])
        reaches = {e for e in {u.reach for u in shared} if alone.selected(Placement(affinity=e))}
        return [*own, *(each for each in shared if each.reach in reaches)]

    def matching(self, wish: Wish, units: Iterable[Unit]) -> list[Unit]:
        """List the devices that a wish may get, taken or not. Raises SelectorFails."""
        if (found := self.classes.get(wish.device_class_name)) is None:
            return []
        expressions = [each.cel.expression for each in (*found.spec.selectors, *wish.selectors)]
        return [
            unit
            for unit in units
            if all(map(unit.meets, expressions))
            if not any(
                each.effect != "None" and is_untolerated(each, wish.tolerations)
                for each in unit.device.taints
            )
        ]

    def everywhere(self, wish: Wish) -> frozenset[DeviceId]:
        """Return all the devices that a wish may get."""
        key = (wish, self.classes.get(wish.device_class_name, DeviceClass()).spec)
        if key not in self._everywhere:
            units = (unit for _, unit in self.units.values())
            self._everywhere[key] = frozenset(each.id for each in self.matching(wish, units))
        return self._everywhere[key]

    def claims_served(
        self, claim: DeviceClaim, units: Sequence[Unit], taken: Container[DeviceId]
    ) -> int:
        """Count how many such claims these devices can serve, one after the other."""
        options = {w: self.matching(w, units) for each in claim.requests for w in each.wishes}
        requests = sorted(
            (each for each in claim.requests if each.wishes),
            key=lambda each: len(options[each.wishes[0]]),
        )
        common = [each for each in claim.constraints if each.match_attribute]
        values = (
            sorted(filter(None, {u.attribute(c.match_attribute) for u in units})) for c in common
        )
        used, served = [each for each in units if each.id in taken], 0
        for choice in islice(product(*values), _MAX_CHOICES) if requests else ():
            must = dict(zip(common, choice, strict=True))
            while got := _allocate(requests, claim.constraints, must, options, used):
                used, served = [*used, *got], served + 1
        return served


def _allocate(
    requests: Sequence[DeviceRequest],
    constraints: Sequence[DeviceConstraint],
    must: Mapping[DeviceConstraint, str],
    options: Mapping[Wish, Sequence[Unit]],
    used: Sequence[Unit],
) -> list[Unit]:
    """Give each request the first devices that will do. The scheduler also steps back, and we do not."""

    def suits(unit: Unit, rules: Iterable[DeviceConstraint], beside: Sequence[Unit]) -> bool:
        for rule in rules:
            value = unit.attribute(name := rule.match_attribute or rule.distinct_attribute)
            is_new = value is not None and all(each.attribute(name) != value for each in beside)
            if not (value == must[rule] if rule in must else is_new):
                return False
        return _is_free(unit, (*used, *beside))

    got: list[Unit] = []
    for request in requests:
        for wish in request.wishes:
            names = {request.name, f"{request.name}/{wish.name}"}
            rules = [each for each in constraints if not each.requests or names & {*each.requests}]
            needed, mine = (
                max(len(options[wish]) if wish.takes_all else wish.count, 1),
                list[Unit](),
            )
            for unit in options[wish]:
                if len(mine) < needed and suits(unit, rules, (*got, *mine)):
                    mine.append(unit)
            if len(mine) == needed:
                got += mine
                break
        else:
            return []
    return got


def _is_free(unit: Unit, used: Sequence[Unit]) -> bool:
    return unit not in used and all(
        drawn + sum(each.draws[counter][0] for each in used if counter in each.draws) <= whole
        for counter, (drawn, whole) in unit.draws.items()
    )


def _units(slices: Collection[ResourceSlice]) -> Iterator[tuple[str, Unit]]:
    """Yield a pool's devices. Only its newest generation counts, and only once it is all there."""
    newest = max((each.spec.pool.generation for each in slices), default=0)
    specs = [
        s.spec for s in sorted(slices, key=lambda s: s.name) if s.spec.pool.generation == newest
    ]
    if not specs or len(specs) < specs[0].pool.resource_slice_count:
        return
    pool = (specs[0].driver, specs[0].pool.name)

    def read(sets: Iterable[Any]) -> dict[object, int]:
        """Return each counter in thousandths, as CPU is counted."""
        return {
            (*pool, each.name or each.counter_set, name): amount("cpu", counter.value)
            for each in sets
            for name, counter in each.counters.items()
        }

    whole = read(each for spec in specs for each in spec.shared_counters)
    for spec, device in ((one, each) for one in specs for each in one.devices or ()):
        draws = {key: (n, whole.get(key, 0)) for key, n in read(device.consumes_counters).items()}
        unit = Unit((*pool, device.name), device, device.node_selector or spec.node_selector, draws)
        yield device.node_name or spec.node_name or SHARED, unit
