"""What the pods that are placed already, and bound volumes, leave open to a new pod."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.selector import NodeSelector
from podsteward.features.gang.rules.eligibility import Eligibility, NodeSet, union
from podsteward.features.gang.rules.pod_rules import (
    HostPort,
    PodTerm,
    Rule,
    avoided,
    claim_names,
    host_ports,
)
from podsteward.features.gang.rules.shape import Placement


@dataclass(frozen=True, slots=True)
class Surroundings:
    """Surroundings is how a pass finds the objects that few gangs need. Pods are those on nodes."""

    pods_in: Callable[[str], Iterable[Pod]] = lambda namespace: ()
    excluding: Callable[[], Iterable[Pod]] = tuple  # With anti-affinity or a host port.
    namespaces: Callable[[], Iterable[Object]] = tuple
    volume_affinity: Callable[[str, str], NodeSelector | None] = lambda namespace, claim: None


class Neighbours:
    """Neighbours answers questions about the placed pods, as if those in `without` were gone."""

    def __init__(
        self, eligibility: Eligibility, surroundings: Surroundings, without: Container[str] = ()
    ) -> None:
        self._eligibility, self._surroundings, self._without = eligibility, surroundings, without
        self._namespaces: dict[PodTerm, set[str]] = {}
        self._selected: dict[PodTerm, list[tuple[Pod, int]]] = {}

    def selects(self, rule: Rule, pod: Pod) -> bool:
        if isinstance(rule, HostPort):
            return any(map(rule.clashes, host_ports(pod.spec)))
        return (
            rule.selector is not None
            and pod.namespace in self._namespaces_of(rule)
            and all(each.matches(pod.labels) for each in rule.selector)
        )

    def selected(self, term: PodTerm) -> list[tuple[Pod, int]]:
        """List the pods that a term selects, each with its node."""
        if term not in self._selected:
            pods = (
                p for name in self._namespaces_of(term) for p in self._surroundings.pods_in(name)
            )
            self._selected[term] = list(self._placed(p for p in pods if self.selects(term, p)))
        return self._selected[term]

    def closed_by_others(self, pod: Pod) -> NodeSet:
        """Return the nodes from which other pods' anti-affinity and host ports keep this one."""
        return union(nodes for rule, nodes in self._exclusions.items() if self.selects(rule, pod))

    def near(self, term: PodTerm) -> NodeSet:
        """Return the nodes that share a domain with a pod that the term selects."""
        return union(self._eligibility.domain(term.key, node) for _, node in self.selected(term))

    def reaching_volumes(self, pod: Pod) -> NodeSet:
        nodes = self._eligibility.every
        for claim in claim_names(pod.spec):
            if affinity := self._surroundings.volume_affinity(pod.namespace, claim):
                nodes &= self._eligibility.selected(Placement(affinity=affinity))
        return nodes

    @cached_property
    def _exclusions(self) -> dict[Rule, NodeSet]:
        closed: dict[Rule, NodeSet] = defaultdict(int)
        for pod, node in self._placed(self._surroundings.excluding()):
            for rule in avoided(pod):
                closed[rule] |= self._eligibility.domain(rule.key, node)
        return closed

    def _placed(self, pods: Iterable[Pod]) -> Iterator[tuple[Pod, int]]:
        for pod in pods:
            node = self._eligibility.numbers.get(pod.spec.node_name)
            if node is not None and pod.uid not in self._without:
                yield pod, node

    def _namespaces_of(self, term: PodTerm) -> set[str]:
        if term not in self._namespaces:
            self._namespaces[term] = set(term.namespaces)
            if (selector := term.namespace_selector) is not None:
                self._namespaces[term].update(
                    namespace.name
                    for namespace in self._surroundings.namespaces()
                    if all(each.matches(namespace.labels) for each in selector)
                )
        return self._namespaces[term]
