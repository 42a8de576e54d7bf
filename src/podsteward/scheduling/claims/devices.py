"""Counts devices as resources.

Each class is one. A claim that not every device of its class will serve gets a measure of its own too.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from podsteward.core.devices import (
    CLASS_PREFIX,
    DeviceClaim,
    DeviceId,
    ResourceClaim,
    ResourceClaimTemplate,
    Wish,
)
from podsteward.core.node import Node
from podsteward.core.objects import Key
from podsteward.core.pod import Pod, Toleration
from podsteward.core.selector import NodeSelector
from podsteward.scheduling.claims.inventory import SHARED, Inventory, SelectorFails, Unit
from podsteward.scheduling.claims.needs import Needs, only_on, tie
from podsteward.scheduling.nodes import HOSTNAME
from podsteward.scheduling.requests import Usage, effective_requests

# What an answer may rest on besides objects: which measures there are, the devices, and their use.
MEASURES, SUPPLY, USE = "measures", "supply", "use"
_ANY_TAINT = (Toleration(operator="Exists"),)

_PLACES = 1 << 10  # More claims than one node can serve.


class _Places(NamedTuple):
    """_Places keeps a request for `All` apart from its gang's other claims on the same devices.

    Every node has the same number. That request takes them all, and each other claim takes one.
    """

    selection: Wish


# The devices that a wish may get, or how often a claim can be served.
Measure = Wish | DeviceClaim | _Places
_KINDS = {Wish: "matching devices ", DeviceClaim: "device claims ", _Places: "places on devices "}
_OF_DEVICES = (_KINDS[Wish], _KINDS[DeviceClaim])  # How the names of selections begin.


def selections(pod: Pod) -> int:
    """Count the selections of devices that a pod draws on. The narrower its own, the more they are."""
    return sum(name.startswith(_OF_DEVICES) for name in pod.spec.overhead or ())


class _Claimed(NamedTuple):
    name: str  # Empty for a claim that only a template describes so far.
    devices: DeviceClaim
    claim: ResourceClaim | None


class Devices:
    """Devices says what each node has and uses, and what pods ask for, in the measures that are known."""

    def __init__(
        self,
        inventory: Inventory,
        claim: Callable[[Key], ResourceClaim | None],
        template: Callable[[Key], ResourceClaimTemplate | None],
        *,
        rests_on: Callable[[object], None] = lambda _: None,
        changed: Callable[[object], None] = lambda _: None,
    ) -> None:
        """`rests_on` is told what each answer depends on, and `changed` of a new measure."""
        self._inventory, self._claim, self._template = inventory, claim, template
        self._rests_on, self._changed = rests_on, changed
        self._plugins: dict[str, set[str]] = defaultdict(set)  # By resource: the nodes.
        self.measures: dict[Measure, str] = {}
        self.failures: dict[str, dict[str, str]] = defaultdict(dict)  # By node, then by measure.

    def room(self, node: Node, taken: Container[DeviceId] = ()) -> dict[str, int]:
        """Return what a node has in each measure, while some devices are taken."""
        self._rests_on(MEASURES)
        self.failures.pop(node.name, None)
        room, units = {}, self._inventory.open_to(node)
        for name, measure in self._measures_on(node) if units else ():
            try:
                room[name] = self._count(measure, units, taken)
            except SelectorFails as failure:
                self.failures[node.name][name] = str(failure)
        return room

    def _measures_on(self, node: Node) -> Iterator[tuple[str, Measure]]:
        for name, each in self._inventory.classes.items():
            every = Wish(device_class_name=name, tolerations=_ANY_TAINT)
            yield CLASS_PREFIX + name, every
            # Where a device plugin offers the resource, the scheduler goes by that alone.
            extended = each.spec.extended_resource_name
            if extended and not _has_plugin(node, extended):
                yield extended, replace(every, tolerations=())
        yield from ((name, measure) for measure, name in self.measures.items())

    def _count(self, measure: Measure, units: Sequence[Unit], taken: Container[DeviceId]) -> int:
        if isinstance(measure, _Places):
            return _PLACES
        if isinstance(measure, DeviceClaim):
            return self._inventory.claims_served(measure, units, taken)
        return sum(each.id not in taken for each in self._inventory.matching(measure, units))

    def held_by(self, pod: Pod) -> list[DeviceId]:
        own = (each.claim for each in self._claimed(Needs(pod)) if _is_charged_to(pod, each.claim))
        return [device for claim in own if claim for device in claim.held]

    def add(self, members: Sequence[Needs], *, limited: Container[str] = ()) -> None:
        """Add to some pods what their claims ask for. `limited` are the resources that a queue names."""
        waiting: dict[object, tuple[DeviceClaim, list[Needs]]] = {}
        for needs in (each for each in members if each.pod.spec.resource_claims):
            self._rests_on(MEASURES)
            for name, devices, claim in self._claimed(needs):
                if claim and (allocation := claim.status.allocation):
                    needs.confined += filter(None, [allocation.node_selector])
                    if _is_charged_to(needs.pod, claim):
                        needs.requests += self._holds(claim)
                elif needs.pod.uid or not name:  # A template stands for many pods, which share it.
                    waiting.setdefault(name or object(), (devices, []))[1].append(needs)
        is_mixed = len({devices for devices, _ in waiting.values()}) > 1
        shared: Usage = Counter()
        sole = [wish for devices, _ in waiting.values() for wish in _sole_wishes(devices)]
        asked = {_selection(each) for each in sole if is_mixed and not each.takes_all}
        whole = {_selection(each) for each in sole if is_mixed and each.takes_all}
        for key, (devices, users) in waiting.items():
            first = users[0]
            with suppress(SelectorFails):  # `failures` has that.
                self._ask(alone := Needs(first.pod), devices, most=is_mixed, limited=limited)
                first.requests += alone.requests | self._rivals(devices, asked)
                first.requests += self._places(devices, whole)
                first.cautions += alone.cautions
                first.obstacle = first.obstacle or alone.obstacle
            if not (is_shared := self._takes_shared(first, devices, shared)):
                tie(users, f"claim {key}", HOSTNAME)
                # A pod may be seen on its node before its claim's allocation is.
                node = next(filter(None, (each.pod.spec.node_name for each in users)), "")
                for each in users if node else ():
                    each.confined.append(only_on(node))
            if not is_shared or devices.requests[1:]:  # Its other requests may be for a node's own.
                first.devices.append(devices)
        for name, extended in self.extended():
            self._rests_on(MEASURES)
            for needs in members:
                # The two names are for the same devices, and neither may be a way past a limit.
                claimed = needs.requests[CLASS_PREFIX + name]
                if not self._plugins[extended]:
                    needs.requests += {CLASS_PREFIX + name: effective_requests(needs.pod)[extended]}
                needs.requests += {extended: claimed * (extended in limited)}

    def extended(self) -> list[tuple[str, str]]:
        """List the classes that answer to an extended resource too, each with that."""
        classes = self._inventory.classes.items()
        return [
            (name, e.spec.extended_resource_name)
            for name, e in classes
            if e.spec.extended_resource_name
        ]

    def note_plugins(self, name: str, node: Node | None) -> None:
        """Note which of those resources a node has from a device plugin. None for one that has gone."""
        self.failures.pop(name, None)
        for _, extended in self.extended():
            nodes, before = self._plugins[extended], bool(self._plugins[extended])
            (nodes.add if node and _has_plugin(node, extended) else nodes.discard)(name)
            if before != bool(nodes):
                self._changed(MEASURES)

    def _rivals(self, claim: DeviceClaim, asked: Collection[Wish]) -> Usage:
        """Count a claim against each wider selection of its gang from which it may take devices."""
        usage: Usage = Counter()
        for wish in (each for each in _sole_wishes(claim) if asked and not each.takes_all):
            self._rests_on(SUPPLY)
            own = self._inventory.everywhere(_selection(wish))
            for other in asked:
                theirs = self._inventory.everywhere(other)
                is_class = self._inventory.is_plain and not other.selectors
                is_counted = is_class and len({each.device_class_name for each in asked}) == 1
                if len(theirs) >= len(own) and not (is_counted or own.isdisjoint(theirs)):
                    usage[self._name(other, [other])] += wish.count
        return usage

    def _places(self, claim: DeviceClaim, whole: Collection[Wish]) -> Usage:
        """Count a claim against each selection of which some member of its gang takes all."""
        usage: Usage = Counter()
        own = {_selection(each) for each in _sole_wishes(claim) if each.takes_all}
        wishes = [_selection(wish) for each in claim.requests for wish in each.wishes]
        for selection in whole:
            self._rests_on(SUPPLY)
            theirs = self._inventory.everywhere(selection)
            if any(theirs & self._inventory.everywhere(each) for each in wishes):
                name = self._name(_Places(selection), [selection])
                usage[name] = _PLACES if selection in own else 1
        return usage

    def as_if_new(self, needs: Needs) -> None:
        """Add what a pod's replacement would ask for."""
        for _, devices, claim in self._claimed(needs):
            if _is_charged_to(needs.pod, claim):
                with suppress(SelectorFails):
                    self._ask(needs, devices, most=False, limited=())

    def _claimed(self, needs: Needs) -> Iterator[_Claimed]:
        pod = needs.pod
        made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
        for each in pod.spec.resource_claims:
            name, source = (
                each.resource_claim_name or made.get(each.name),
                each.resource_claim_template_name,
            )
            if name and (claim := self._claim((pod.namespace, name))):
                yield _Claimed(name, claim.spec.devices, claim)
            elif source and (template := self._template((pod.namespace, source))):
                yield _Claimed("", template.spec.spec.devices, None)
                if pod.uid:
                    why = "has not been made yet; if that lasts, a ResourceQuota may refuse it"
                    needs.obstacle = f"the ResourceClaim of pod {pod.name} {why}"
            else:
                what = f"ResourceClaimTemplate {source}" if source else f"ResourceClaim {name}"
                needs.obstacle = f"{what} does not exist; create it"

    def _holds(self, claim: ResourceClaim) -> Usage:
        held, known = claim.held, self._inventory.units
        usage = Counter(CLASS_PREFIX + name for name in held.values() if name)
        units = [known[each][1] for each in held if each in known] if self.measures else []
        for measure, name in self.measures.items():
            with suppress(SelectorFails):
                usage[name] = 0 if isinstance(measure, _Places) else self._count(measure, units, ())
        return usage

    def _ask(
        self, needs: Needs, claim: DeviceClaim, *, most: bool, limited: Container[str]
    ) -> None:
        """Add one claim. With `most`, a request with alternatives counts as its largest."""
        inventory, requests = self._inventory, [each for each in claim.requests if each.wishes]
        wishes = [wish for each in requests for wish in each.wishes]
        if missing := [
            w.device_class_name for w in wishes if w.device_class_name not in inventory.classes
        ]:
            needs.obstacle = f"DeviceClass {missing[0]} does not exist; install its driver"
            return
        needs.cautions += self._cautions(claim, wishes)
        varies = len(wishes) > len(requests) or any(each.takes_all for each in wishes)
        if not requests:
            return
        if varies or claim.constraints or not inventory.is_plain:
            needs.requests[self._name(claim, wishes)] += 1
        else:
            for each in (each for each in wishes if each.selectors):
                needs.requests[self._name(_selection(each), [each])] += each.count
        for request in requests:
            sizes = list(self._sizes(request.wishes))
            is_limited = any(name in limited for name, _ in sizes)
            takes_all = len(request.wishes) == 1 and request.wishes[0].takes_all
            if (most and not takes_all) or is_limited:
                name = next((name for name, _ in sizes if name in limited), sizes[0][0])
                needs.requests[name] += max(n for each, n in sizes if each == name)
                if len(set(sizes)) > 1:
                    needs.cautions.append(f"request {request.name} counts as its largest")
            elif len({name for name, _ in sizes}) == 1:
                needs.requests[sizes[0][0]] += min(n for _, n in sizes)

    def _sizes(self, wishes: Sequence[Wish]) -> Iterator[tuple[str, int]]:
        """Yield each class and number of devices that a request may come to."""
        for wish in wishes:
            numbers = {wish.count}
            if wish.takes_all:
                self._rests_on(SUPPLY)
                by_node = (
                    self._inventory.matching(wish, each) for each in self._inventory.on.values()
                )
                numbers = set(map(len, by_node)) - {0} or {1}
            yield from ((CLASS_PREFIX + wish.device_class_name, n) for n in numbers)

    def _cautions(self, claim: DeviceClaim, wishes: Sequence[Wish]) -> Iterator[str]:
        if claim.constraints:
            yield "devices under a constraint are counted cautiously"
        if not self._inventory.is_plain:
            self._rests_on(SUPPLY)
            own = (
                u.device
                for w in wishes
                for u in self._inventory.matching(w, self._inventory.intricate())
            )
            if any(each.consumes_counters or each.allow_multiple_allocations for each in own):
                yield "partitions and shared devices are counted cautiously"

    def _name(self, measure: Measure, wishes: Sequence[Wish]) -> str:
        if measure not in self.measures:
            classes = " or ".join(sorted({each.device_class_name for each in wishes}))
            stem = f"{_KINDS[type(measure)]}of class {classes}"
            names = (f"{stem} ({n})" if n > 1 else stem for n in count(1))
            self.measures[measure] = next(n for n in names if n not in self.measures.values())
            self._changed(MEASURES)
        return self.measures[measure]

    def _takes_shared(self, needs: Needs, claim: DeviceClaim, asked: Usage) -> bool:
        """Keep a gang within one pool of the devices that several nodes can use, if it asks for those.

        Each of those nodes counts all of them as its own.
        """
        inventory, takes = self._inventory, False
        shared = inventory.on.get(SHARED, ())
        for wish in (each.wishes[0] for each in claim.requests if each.wishes and shared):
            self._rests_on(USE)
            free: Counter[NodeSelector | None] = Counter()
            with suppress(SelectorFails):
                for unit in inventory.matching(wish, shared):
                    free[unit.reach] += unit.id not in inventory.taken
            for reach, number in free.most_common(1):
                takes, name = True, wish.device_class_name
                asked[name] += wish.count
                needs.confined += filter(None, [reach])
                if len(free) > 1:
                    needs.cautions.append("devices that nodes share are counted in one pool alone")
                if asked[name] > number:
                    needs.obstacle = (
                        f"needs more devices of class {name} than the {number} that are free"
                    )
        return takes


def _has_plugin(node: Node, resource: str) -> bool:
    return str(node.status.allocatable.get(resource, 0)) != "0"


def _sole_wishes(claim: DeviceClaim) -> list[Wish]:
    return [each.wishes[0] for each in claim.requests if len(each.wishes) == 1]


def _selection(wish: Wish) -> Wish:
    """Return a wish without its size."""
    return Wish("", wish.device_class_name, wish.selectors, tolerations=wish.tolerations)


def _is_charged_to(pod: Pod, claim: ResourceClaim | None) -> bool:
    """Return whether this is the pod by which a claim counts, as several may share it."""
    return bool(claim and claim.status.reserved_for and claim.status.reserved_for[0].uid == pod.uid)
