"""The rules by which one pod's place depends on other pods and on volumes, and what they leave open."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple, TypeAlias

from podsteward.core.objects import Object
from podsteward.core.pod import Pod, PodAffinityTerm, PodSpec, SpreadConstraint
from podsteward.core.selector import LabelSelector, Requirement
from podsteward.scheduling.nodes import NODE, Eligibility, NodeSet, union
from podsteward.scheduling.requests import Placement

Selector: TypeAlias = tuple[Requirement, ...]


class PodTerm(NamedTuple):
    """PodTerm is some pods, seen by the values of one node label."""

    key: str
    selector: Selector | None  # None selects no pod.
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


class HostPort(NamedTuple):
    """HostPort is a port of the node, which keeps any other pod that wants it off that node."""

    protocol: str
    port: int
    address: str  # Empty for all of the node's.

    @property
    def key(self) -> str:
        return NODE

    def clashes(self, other: "HostPort") -> bool:
        return self[:2] == other[:2] and (
            self.address == other.address or not (self.address and other.address)
        )


Rule: TypeAlias = PodTerm | HostPort


def has_rules(spec: PodSpec) -> bool:
    return bool(
        excludes_others(spec)
        or (spec.affinity and spec.affinity.pod_affinity.required)
        or hard_spreads(spec)
        or spec.confined
        or spec.ties
    )


def excludes_others(spec: PodSpec) -> bool:
    return bool(spec.affinity and spec.affinity.pod_anti_affinity.required) or any(host_ports(spec))


def claim_names(spec: PodSpec) -> list[str]:
    sources = (volume.persistent_volume_claim for volume in spec.claim_volumes)
    return [source.claim_name for source in sources if source]


def hard_spreads(spec: PodSpec) -> list[SpreadConstraint]:
    return [c for c in spec.topology_spread_constraints if c.when_unsatisfiable == "DoNotSchedule"]


def host_ports(spec: PodSpec) -> Iterator[HostPort]:
    sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
    for container in (*spec.containers, *sidecars):
        for port in container.ports:
            if port.host_port > 0:
                address = "" if port.host_ip == "0.0.0.0" else port.host_ip
                yield HostPort(port.protocol, port.host_port, address)


def avoided(pod: Pod) -> tuple[Rule, ...]:
    """Return the pods that this one may not be beside."""
    terms = pod.spec.affinity.pod_anti_affinity.required if pod.spec.affinity else ()
    return (*(_term(each, pod) for each in terms), *host_ports(pod.spec))


def joined(pod: Pod) -> tuple[PodTerm, ...]:
    """Return the pods that this one must be beside. Only a pod that meets every term counts."""
    terms = pod.spec.affinity.pod_affinity.required if pod.spec.affinity else ()
    return tuple(_term(each, pod) for each in terms)


def counted_by(constraint: SpreadConstraint, pod: Pod) -> PodTerm:
    """Return the pods that a spread constraint counts. To the scheduler, an empty selector is none."""
    selector = _selector(constraint.label_selector, pod, constraint.match_label_keys)
    return PodTerm(constraint.topology_key, selector or None, (pod.namespace,))


def _term(term: PodAffinityTerm, pod: Pod) -> PodTerm:
    selector = _selector(term.label_selector, pod, term.match_label_keys, term.mismatch_label_keys)
    spaces = _selector(term.namespace_selector, pod)
    own = (pod.namespace,) if spaces is None else ()
    return PodTerm(term.topology_key, selector, term.namespaces or own, spaces)


def _selector(
    selector: LabelSelector | None,
    pod: Pod,
    same: tuple[str, ...] = (),
    other: tuple[str, ...] = (),
) -> Selector | None:
    if selector is None:
        return None
    labels = pod.labels
    return (
        *(Requirement(key, "In", (value,)) for key, value in sorted(selector.match_labels.items())),
        *selector.match_expressions,
        *(Requirement(key, "In", (labels[key],)) for key in same if key in labels),
        *(Requirement(key, "NotIn", (labels[key],)) for key in other if key in labels),
    )


@dataclass(frozen=True, slots=True)
class Surroundings:
    """Surroundings is how a pass finds the objects that few gangs need. Pods are those on nodes."""

    pods_in: Callable[[str], Iterable[Pod]] = lambda namespace: ()
    excluding: Callable[[], Iterable[Pod]] = tuple  # With anti-affinity or a host port.
    namespaces: Callable[[], Iterable[Object]] = tuple


class Neighbours:
    """Neighbours answers questions about the placed pods, as if some were gone and others added."""

    def __init__(
        self,
        eligibility: Eligibility,
        surroundings: Surroundings,
        without: Container[str] = (),
        added: Sequence[Pod] = (),
    ) -> None:
        self._eligibility, self._surroundings, self._without = eligibility, surroundings, without
        self._added = added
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
            self._selected[term] = list(self._placed(pods, partial(self.selects, term)))
        return self._selected[term]

    def closed_by_others(self, pod: Pod) -> NodeSet:
        """Return the nodes from which other pods' anti-affinity and host ports keep this one."""
        return union(nodes for rule, nodes in self._exclusions.items() if self.selects(rule, pod))

    def near(self, term: PodTerm) -> NodeSet:
        """Return the nodes that share a domain with a pod that the term selects."""
        return union(self._eligibility.domain(term.key, node) for _, node in self.selected(term))

    def reaching_claims(self, pod: Pod) -> NodeSet:
        nodes = self._eligibility.every
        for affinity in pod.spec.confined:
            nodes &= self._eligibility.selected(Placement(affinity=affinity))
        return nodes

    @cached_property
    def _exclusions(self) -> dict[Rule, NodeSet]:
        closed: dict[Rule, NodeSet] = defaultdict(int)
        for pod, node in self._placed(self._surroundings.excluding(), bool):
            for rule in avoided(pod):
                closed[rule] |= self._eligibility.domain(rule.key, node)
        return closed

    def _placed(
        self, pods: Iterable[Pod], counts: Callable[[Pod], bool]
    ) -> Iterator[tuple[Pod, int]]:
        for pod in chain((each for each in pods if each.uid not in self._without), self._added):
            if (
                counts(pod)
                and (node := self._eligibility.numbers.get(pod.spec.node_name)) is not None
            ):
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
