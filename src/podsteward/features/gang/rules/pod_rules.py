"""The rules by which one pod's place depends on other pods, as the scheduler reads them."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from podsteward.core.pod import Pod, PodAffinityTerm, PodSpec, SpreadConstraint
from podsteward.core.selector import LabelSelector, Requirement
from podsteward.features.gang.rules.eligibility import NODE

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
        or claim_names(spec)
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
