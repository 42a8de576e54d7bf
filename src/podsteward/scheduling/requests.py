"""What a pod needs of a node."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from podsteward.core.pod import (
    Container,
    ContainerStatus,
    Pod,
    PodSpec,
    PodStatus,
    Resources,
    Toleration,
)
from podsteward.core.quantity import amounts
from podsteward.core.selector import NodeSelector

Usage: TypeAlias = Counter[str]  # Its + and | are sum and maximum, for each resource separately.
Pairs: TypeAlias = tuple[tuple[str, int], ...]
_Numbers: TypeAlias = dict[str, int]


@dataclass(frozen=True, slots=True)
class Placement:
    node_selector: tuple[tuple[str, str], ...] = ()
    affinity: NodeSelector | None = None
    tolerations: tuple[Toleration, ...] = ()


@dataclass(frozen=True, slots=True)
class Shape:
    requests: Pairs
    limits: Pairs = ()  # For ResourceQuota alone.
    placement: Placement = Placement()

    def __hash__(self) -> int:
        return hash(self.requests)  # A pass looks up many shapes, and the rest is slow to hash.


def is_derived(resource: str) -> bool:
    """Return whether this is a measure that `claims` has made up. No real resource has a space."""
    return " " in resource


def shape_of(pod: Pod) -> Shape:
    spec = pod.spec
    return Shape(
        _pairs(_requests_of(pod)),
        _pairs(_effective(spec, lambda c: _limits(c.resources), _limits(spec.resources))),
        placement_of(spec),
    )


def placement_of(spec: PodSpec) -> Placement:
    selector = tuple(sorted((spec.node_selector or {}).items()))
    return Placement(selector, spec.required_affinity, spec.tolerations)


def effective_requests(pod: Pod) -> Usage:
    return Counter({name: number for name, number in _requests_of(pod).items() if number > 0})


def _requests_of(pod: Pod) -> _Numbers:
    resizing = pod.condition("PodResizePending")
    infeasible = resizing is not None and resizing.reason == "Infeasible"

    def resized(asked: _Numbers, status: ContainerStatus | PodStatus | None) -> _Numbers:
        if status is None or status.resources is None:
            return asked
        held = _larger(amounts(status.resources.requests), amounts(status.allocated_resources))
        return held if infeasible else _larger(held, asked)

    def requests(container: Container) -> _Numbers:
        return resized(_requests(container.resources), pod.container_status(container.name))

    own = amounts(pod.spec.resources.requests) if pod.spec.resources else {}
    # The status covers every resource, and counts only for those that the pod itself requests.
    whole = resized(own, pod.status) if own else own
    return _effective(pod.spec, requests, {n: whole.get(n, own[n]) for n in own}) | {"pods": 1}


def _effective(spec: PodSpec, of: Callable[[Container], _Numbers], pod_level: _Numbers) -> _Numbers:
    steady: _Numbers = {}
    peak: _Numbers = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            steady = _sum(steady, of(container))
        else:
            peak = _larger(peak, _sum(steady, of(container)))
    for container in spec.containers:
        steady = _sum(steady, of(container))
    whole = _larger(steady, peak)
    for name, number in pod_level.items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            whole[name] = number
    return _sum(whole, amounts(spec.overhead))


def _sum(one: _Numbers, other: _Numbers) -> _Numbers:
    return one | {name: number + one.get(name, 0) for name, number in other.items()}


def _larger(one: _Numbers, other: _Numbers) -> _Numbers:
    return one | {name: number for name, number in other.items() if number > one.get(name, -1)}


def _limits(resources: Resources | None) -> _Numbers:
    return amounts(resources.limits) if resources else {}


def _requests(resources: Resources | None) -> _Numbers:
    """Return a container's requests.

    A template is not defaulted. On the pod, a limit with no request becomes the request.
    """
    return _limits(resources) | amounts(resources.requests) if resources else {}


def _pairs(usage: Mapping[str, int]) -> Pairs:
    return tuple(sorted((name, number) for name, number in usage.items() if number > 0))


def total(shapes: Mapping[Shape, int]) -> Usage:
    usage: Usage = Counter()
    for shape, count in shapes.items():
        for name, number in shape.requests:
            usage[name] += number * count
    return usage


def equal_shares(usage: Mapping[str, int], *, among: int) -> Counter[Shape]:
    """Make up members that are known only by their sum. The first few carry the remainders."""
    cuts = sorted({0, among, *(number % among for number in usage.values())})
    shapes: Counter[Shape] = Counter()
    for first, end in pairwise(cuts):
        share = {name: n // among + (first < n % among) for name, n in usage.items()}
        shapes[Shape(_pairs(share | {"pods": 1}))] += end - first
    return shapes
