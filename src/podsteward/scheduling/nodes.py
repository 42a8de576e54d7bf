"""Which nodes a pod may use, room aside.

A set of nodes is an int with one bit for each. That makes a question about 2,000 nodes a handful
of machine operations, and so a pass costs by the number of groups, not groups times nodes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import and_, or_
from typing import TypeAlias

from podsteward.core.node import Node, Taint
from podsteward.core.pod import Toleration
from podsteward.core.selector import NodeSelectorTerm, Requirement
from podsteward.scheduling.requests import Placement

NodeSet: TypeAlias = int

HOSTNAME = "kubernetes.io/hostname"
NODE = ""  # The topology key under which each node is a domain by itself.
MAX_REMEMBERED = 20_000  # Answers that outlast a pass.


def union(sets: Iterable[NodeSet]) -> NodeSet:
    return reduce(or_, sets, 0)


def first_of(nodes: NodeSet) -> int:
    return (nodes & -nodes).bit_length() - 1


def numbers_in(nodes: NodeSet) -> Iterator[int]:
    while nodes:
        yield first_of(nodes)
        nodes &= nodes - 1


def is_untolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return taint.effect != "PreferNoSchedule" and not any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        # We do not compare numbers, so we take it that such a toleration holds.
        and (each.operator in ("Exists", "Gt", "Lt") or each.value == taint.value)
        for each in tolerations
    )


class Eligibility:
    """Eligibility says which nodes a pod's selectors, required node affinity and tolerations allow."""

    def __init__(self, nodes: Sequence[Node], usable: NodeSet = -1) -> None:
        """Take every node. Those not `usable` get no pod, but count as topology domains."""
        self.nodes, self.numbers = nodes, {node.name: n for n, node in enumerate(nodes)}
        self.every: NodeSet = (1 << len(nodes)) - 1
        self.all: NodeSet = self.every & usable
        self._domains: dict[str, dict[str, NodeSet]] = {}
        self._labelled: dict[str, NodeSet] = {}
        self._tainted: dict[Taint, NodeSet] = defaultdict(int)
        self._known: dict[Placement, NodeSet] = {}
        for n, node in enumerate(nodes):
            for taint in node.spec.taints:
                self._tainted[taint] |= 1 << n

    def of(self, placement: Placement) -> NodeSet:
        if (nodes := self._known.get(placement)) is None:
            if len(self._known) > MAX_REMEMBERED:
                self._known.clear()
            nodes = self.all & self.selected(placement) & self.tolerated(placement)
            self._known[placement] = nodes
        return nodes

    def selected(self, placement: Placement) -> NodeSet:
        nodes = self.every
        for key, value in placement.node_selector:
            nodes &= self.domains(key).get(value, 0)
        if placement.affinity:
            nodes &= union(map(self._term, placement.affinity.node_selector_terms))
        return nodes

    def tolerated(self, placement: Placement) -> NodeSet:
        tainted = self._tainted.items()
        closed = (nodes for each, nodes in tainted if is_untolerated(each, placement.tolerations))
        return self.every & ~union(closed)

    def domains(self, key: str) -> Mapping[str, NodeSet]:
        """Return the nodes that have each value of a label."""
        if key not in self._domains:
            found: dict[str, NodeSet] = {}
            for n, node in enumerate(self.nodes):
                if (value := node.name if key == NODE else node.labels.get(key)) is not None:
                    found[value] = found.get(value, 0) | 1 << n
            self._domains[key] = found
        return self._domains[key]

    def labelled(self, key: str) -> NodeSet:
        if key not in self._labelled:
            self._labelled[key] = union(self.domains(key).values())
        return self._labelled[key]

    def domain(self, key: str, node: int) -> NodeSet:
        """Return the nodes that share this one's value of a label. Empty if it has no such label."""
        if key == NODE:
            return 1 << node
        value = self.nodes[node].labels.get(key)
        return 0 if value is None else self.domains(key)[value]

    def is_per_node(self, key: str) -> bool:
        """Return whether no two nodes share a value of this label, as with the host name."""
        return key == NODE or len(self.domains(key)) == self.labelled(key).bit_count()

    def _term(self, term: NodeSelectorTerm) -> NodeSet:
        sets = [self._meeting(each, self.domains(each.key)) for each in term.match_expressions]
        sets += [self._meeting(each, self.domains(NODE)) for each in term.match_fields]
        return reduce(and_, sets) if sets else 0  # An empty term selects no node.

    def _meeting(self, requirement: Requirement, by_value: Mapping[str, NodeSet]) -> NodeSet:
        values: Iterable[str] = requirement.values
        if requirement.operator in ("Exists", "DoesNotExist"):
            values = by_value
        elif requirement.operator not in ("In", "NotIn"):
            values = (each for each in by_value if requirement.matches({requirement.key: each}))
        nodes = union(by_value.get(value, 0) for value in values)
        return self.every & ~nodes if requirement.operator in ("NotIn", "DoesNotExist") else nodes
