"""What is on each node, reworked only where it has changed."""

from collections import Counter
from collections.abc import Callable, Iterator

from podsteward.core.pod import Pod
from podsteward.features.gang.rules.pod_rules import excludes_others
from podsteward.features.gang.rules.shape import Usage, effective_requests
from podsteward.features.gang.rules.urgency import Urgency
from podsteward.runtime.store import Store


def _occupies(pod: Pod | None) -> str | None:
    """Return the node on which the pod holds room. A terminating pod still does."""
    return pod.spec.node_name or None if pod and not pod.finished else None


def _footprint(pod: Pod | None) -> object:
    """Return all of a placed pod that bears on where other pods fit."""
    if pod is None or not _occupies(pod):
        return None
    status, resizing = pod.status, pod.condition("PodResizePending")
    containers = (*status.init_container_statuses, *status.container_statuses)
    resources = [(c.resources, c.allocated_resources) for c in containers if c.resources]
    whole = (status.resources, status.allocated_resources)
    return (pod.spec, pod.labels, pod.terminating, resources, whole, resizing)


class NodeIndex:
    """NodeIndex finds the pods that hold room, and what they request on each node."""

    def __init__(self, pods: Store[Pod], will_end: Callable[[Pod], bool]) -> None:
        self._pods, self._will_end = pods, will_end
        self._on_node = pods.index(_occupies)
        self.by_namespace = pods.index(lambda pod: pod.namespace if _occupies(pod) else None)
        self._excluding = pods.index(
            lambda pod: "" if _occupies(pod) and excludes_others(pod.spec) else None
        )
        self.used: dict[str, Usage] = {}
        self.passing: dict[str, Usage] = {}  # The part of `used` that gangs will give back.
        self._stale = set(self._on_node)

    def subscribe(self, changed: Callable[[Urgency], None]) -> None:

        def pod_changed(old: Pod | None, new: Pod | None) -> None:
            before, after = _occupies(old), _occupies(new)
            nodes, left = {node for node in (before, after) if node}, before not in (None, after)
            if left or (nodes - self._stale and _footprint(old) != _footprint(new)):
                self._stale |= nodes
                changed(Urgency.FOR_OTHERS if left else Urgency.LATER)

        self._pods.subscribe(pod_changed)

    def excluding(self) -> Iterator[Pod]:
        return iter(self._excluding[""])

    def refresh(self) -> Iterator[None]:
        """Bring `used` and `passing` up to date, a node at a step."""
        while self._stale:
            self.usage(next(iter(self._stale)))
            yield

    def usage(self, node: str) -> tuple[Usage, Usage]:
        if node in self._stale:
            self._stale.remove(node)
            self.used.pop(node, None)
            self.passing.pop(node, None)
            for pod in self._on_node[node]:
                requests = effective_requests(pod)
                self.used.setdefault(node, Counter()).update(requests)
                if self._will_end(pod):
                    self.passing.setdefault(node, Counter()).update(requests)
        return self.used.get(node, Counter()), self.passing.get(node, Counter())
