"""What a pod needs of a node."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from podsteward.core.pod import Container, Pod, PodSpec, Resources, Toleration
from podsteward.core.quantity import amounts
from podsteward.core.selector import NodeSelector

Usage: TypeAlias = Counter[str]  # Its + and | are sum and maximum, for each resource separately.
Pairs: TypeAlias = tuple[tuple[str, int], ...]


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


def shape_of(pod: Pod) -> Shape:
    spec = pod.spec
    return Shape(
        _pairs(effective_requests(pod)),
        _pairs(_effective(spec, lambda c: _limits(c.resources), _limits(spec.resources))),
        Placement(
            tuple(sorted((spec.node_selector or {}).items())),
            spec.required_affinity,
            spec.tolerations,
        ),
    )


def effective_requests(pod: Pod) -> Usage:
    resizing = pod.condition("PodResizePending")
    infeasible = resizing is not None and resizing.reason == "Infeasible"

    reported = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    statuses = {each.name: each for each in reported}

    def requests(container: Container) -> Usage:
        asked = _requests(container.resources)
        status = statuses.get(container.name)
        if status is None or status.resources is None:
            return asked
        held = Counter(amounts(status.resources.requests)) | Counter(
            amounts(status.allocated_resources)
        )
        return held if infeasible else held | asked

    own = Counter(amounts((pod.spec.resources or Resources()).requests))
    return _effective(pod.spec, requests, own) + Counter(pods=1)


def _effective(spec: PodSpec, of: Callable[[Container], Usage], pod_level: Usage) -> Usage:
    sidecars: Usage = Counter()
    peak: Usage = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars += of(container)
        else:
            peak |= of(container) + sidecars
    total = sum(map(of, spec.containers), sidecars) | peak
    for name, number in pod_level.items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            total[name] = number
    return total + Counter(amounts(spec.overhead))


def _limits(resources: Resources | None) -> Usage:
    return Counter(amounts((resources or Resources()).limits))


def _requests(resources: Resources | None) -> Usage:
    """Return a container's requests.

    A template is not defaulted. On the pod, a limit with no request becomes the request.
    """
    return Counter({**_limits(resources), **amounts((resources or Resources()).requests)})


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
