"""Places pods one after another, as the scheduler would, in a cluster that changes all the while.

`Simulation` answers one question about a cluster that stays as it is. This answers tens of thousands,
so it changes in place, and no answer costs a walk over all pods or all nodes.
"""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeAlias

from podsteward.core.node import Node
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.quantity import amounts
from podsteward.core.selector import LabelSelector, SelectorIndex
from podsteward.scheduling.affinity import (
    HostPort,
    Neighbours,
    PodTerm,
    Rule,
    Surroundings,
    avoided,
    counted_by,
    hard_spreads,
    has_rules,
    host_ports,
    joined,
)
from podsteward.scheduling.classes import classify
from podsteward.scheduling.demand import Member
from podsteward.scheduling.nodes import Eligibility, NodeSet, numbers_in, union
from podsteward.scheduling.pool import Pool
from podsteward.scheduling.search import Search

_FEW = 16  # So many nodes are quicker tried one by one than found in the heap.
_Placed: TypeAlias = dict[Hashable, tuple[Pod, int]]


class Rules:
    """Rules is every rule among some pods by which one's place depends on another's."""

    def __init__(
        self, nodes: Sequence[Node], namespaces: Sequence[Object], pods: Sequence[Pod]
    ) -> None:
        self.eligibility = Eligibility(nodes)
        self.empty = Pool(self.eligibility, [amounts(each.status.allocatable) for each in nodes])
        self.surroundings = Surroundings(namespaces=namespaces.__iter__)
        self._reader = Neighbours(self.eligibility, self.surroundings)
        self._own = {pod.uid: avoided(pod) for pod in pods if has_rules(pod.spec)}
        rules = {rule for each in self._own.values() for rule in each}
        for pod in (pod for pod in pods if pod.uid in self._own):
            rules.update(joined(pod), (counted_by(each, pod) for each in hard_spreads(pod.spec)))
        self._ports = [each for each in rules if isinstance(each, HostPort)]
        self._terms = SelectorIndex(
            ("", LabelSelector({}, each.selector), each)
            for each in rules
            if isinstance(each, PodTerm) and each.selector is not None
        )
        self._any, self._selecting = bool(rules), dict[str, list[Rule]]()

    def avoided_by(self, pod: Pod) -> Sequence[Rule]:
        return self._own.get(pod.uid, ())

    def bind(self, pod: Pod) -> bool:
        """Return whether any rule, its own or another pod's, can close a node to this pod."""
        return pod.uid in self._own or bool(self.selecting(pod))

    def selecting(self, pod: Pod) -> Sequence[Rule]:
        if self._any and pod.uid not in self._selecting:
            ports = self._ports if any(host_ports(pod.spec)) else ()
            candidates: list[Rule] = [*self._terms.matching("", pod.labels), *ports]
            self._selecting[pod.uid] = [r for r in candidates if self._reader.selects(r, pod)]
        return self._selecting.get(pod.uid, ())


class _Neighbours(Neighbours):
    """_Neighbours keeps, for each rule, the placed pods that it selects and those that have it."""

    def __init__(self, rules: Rules) -> None:
        super().__init__(rules.eligibility, rules.surroundings)
        self._rules = rules
        self.selected_by: dict[Rule, _Placed] = defaultdict(dict)
        self.having: dict[Rule, _Placed] = defaultdict(dict)

    def selected(self, term: PodTerm) -> list[tuple[Pod, int]]:
        return list(self.selected_by[term].values())

    def closed_by_others(self, pod: Pod) -> NodeSet:
        return union(
            self._eligibility.domain(rule.key, node)
            for rule in self._rules.selecting(pod)
            for _, node in self.having[rule].values()
        )

    def lists_of(self, pod: Pod) -> list[_Placed]:
        return [
            *(self.selected_by[rule] for rule in self._rules.selecting(pod)),
            *(self.having[rule] for rule in self._rules.avoided_by(pod)),
        ]


class Placer:
    """Placer is the room on the nodes, and the pods on them. It prefers the emptiest node."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._neighbours = rules, _Neighbours(rules)
        self._room = [dict(each) for each in rules.empty.room]
        self._versions = [0] * len(self._room)
        self._emptiest: list[tuple[float, int, int]] = []  # A heap of load, node and version.
        self._changed: set[int] = set()  # Those whose entry in it is out of date.
        self.present: NodeSet = 0  # A cordoned node still counts as a topology domain.
        self._open: NodeSet = 0

    def open(self, node: int) -> None:
        self.present, self._open = self.present | 1 << node, self._open | 1 << node
        self._changed.add(node)

    def close(self, node: int) -> None:
        self._open &= ~(1 << node)
        self._changed.add(node)

    def add(self, key: Hashable, member: Member, node: int) -> None:
        self._take(member, node, 1)
        for placed in self._neighbours.lists_of(member.pod):
            placed[key] = (member.pod, node)

    def remove(self, key: Hashable, member: Member, node: int) -> None:
        self._take(member, node, -1)
        for placed in self._neighbours.lists_of(member.pod):
            placed.pop(key, None)

    def choose(self, member: Member, within: NodeSet = -1) -> int | None:
        """Return the node that a pod would get, if there is one."""
        nodes = self._open & within & self._rules.empty.candidates(member.shape)
        if nodes and self._rules.bind(member.pod):
            pool = self._rules.empty
            (alone,) = classify([member], pool, self._neighbours, self.present, lenient=False)
            nodes &= Search([alone], pool, self._neighbours).open_at_first(alone)
        if nodes.bit_count() <= _FEW:
            roomy = (each for each in numbers_in(nodes) if self._has_room(each, member))
            return min(roomy, key=self._load, default=None)
        return self._first_from_the_heap(member, nodes)

    def _first_from_the_heap(self, member: Member, nodes: NodeSet) -> int | None:
        heap, passed, found = self._emptiest, [], None
        for node in self._changed:
            self._versions[node] += 1
            if self._open >> node & 1:
                heapq.heappush(heap, (self._load(node), node, self._versions[node]))
        self._changed.clear()
        while heap and found is None:
            _, node, version = entry = heapq.heappop(heap)
            if version == self._versions[node]:
                passed.append(entry)
                found = node if nodes >> node & 1 and self._has_room(node, member) else None
        for entry in passed:
            heapq.heappush(heap, entry)
        return found

    def _take(self, member: Member, node: int, sign: int) -> None:
        room = self._room[node]
        for name, number in member.shape.requests:
            room[name] = room.get(name, 0) - sign * number
        self._changed.add(node)

    def _has_room(self, node: int, member: Member) -> bool:
        room = self._room[node]
        return all(room.get(name, 0) >= number for name, number in member.shape.requests)

    def _load(self, node: int) -> float:
        room, whole = self._room[node], self._rules.empty.room[node]
        return -sum(
            room[name] / whole[name] for name in ("cpu", "memory", "pods") if whole.get(name)
        )
