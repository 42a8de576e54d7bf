"""Gathers from the caches what each node has, and what is on it. Only what has changed is worked out."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from functools import partial

from podsteward.core.devices import DeviceId
from podsteward.core.node import Node
from podsteward.core.pod import Pod
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.urgency import Urgency
from podsteward.runtime.claims import Claims
from podsteward.runtime.store import Store
from podsteward.scheduling.affinity import excludes_others
from podsteward.scheduling.requests import Usage, effective_requests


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
    return (
        pod.spec,
        pod.labels,
        pod.annotations.get(keys.MIN_MEMBER),
        pod.terminating,
        resources,
        whole,
        resizing,
    )


def _requested(pods: Iterable[Pod]) -> Usage:
    return sum(map(effective_requests, pods), Counter())


def _node_facts(node: Node | None) -> object:
    return node and (node.labels, node.spec, node.status.allocatable, node.ready)


class NodeIndex:
    """NodeIndex finds the pods that hold room, and what they request on each node."""

    def __init__(
        self, nodes: Store[Node], pods: Store[Pod], claims: Claims, will_end: Callable[[Pod], bool]
    ) -> None:
        self._nodes, self._pods, self._claims, self._will_end = nodes, pods, claims, will_end
        self._on_node = pods.index(_occupies)
        self.by_namespace = pods.index(lambda pod: pod.namespace if _occupies(pod) else None)
        self._excluding = pods.index(
            lambda pod: "" if _occupies(pod) and excludes_others(pod.spec) else None
        )
        self.used: dict[str, Usage] = {}
        self.passing: dict[str, Usage] = {}  # The part of `used` that gangs will give back.
        self._shown: dict[str, Node] = {}  # With their devices.
        self._sorted: Sequence[Node] | None = None
        self._unshown = {node.name for node in nodes}
        self._stale = self._unshown.union(self._on_node)
        self._changed: Callable[[Urgency], None] = lambda _: None

    def subscribe(self, changed: Callable[[Urgency], None]) -> None:
        def pod_changed(old: Pod | None, new: Pod | None) -> None:
            before, after = _occupies(old), _occupies(new)
            nodes, left = {node for node in (before, after) if node}, before not in (None, after)
            if left or (nodes - self._stale and _footprint(old) != _footprint(new)):
                self._stale |= nodes
                changed(Urgency.FOR_OTHERS if left else Urgency.LATER)

        def node_changed(old: Node | None, new: Node | None) -> None:
            if _node_facts(old) != _node_facts(new):  # Most updates are heartbeats.
                self._offer_changed((new or old or Node()).name)

        self._changed = changed
        self._pods.subscribe(pod_changed)
        self._nodes.subscribe(node_changed)

    def _offer_changed(self, node: str) -> None:
        self._unshown.add(node)
        self._stale.add(node)
        self._changed(Urgency.AT_ONCE)

    def _use_changed(self, node: str) -> None:
        self._stale.add(node)
        self._changed(Urgency.FOR_OTHERS)

    def excluding(self) -> Iterator[Pod]:
        return iter(self._excluding[""])

    def show(self) -> Iterator[None]:
        """Work out what the nodes offer, one at a step."""
        while self._unshown:
            name = self._unshown.pop()
            before = self._shown.pop(name, None)
            if node := self._nodes.get(("", name)):
                with self._claims.answering(("offer", name), partial(self._offer_changed, name)):
                    self._shown[name] = self._claims.node(node)
            else:
                self._claims.forget(("offer", name))
                self._claims.devices.note_plugins(name, None)
            if _node_facts(before) != _node_facts(self._shown.get(name)):
                self._sorted = None
            yield

    def shown(self) -> Sequence[Node]:
        """Return the nodes. It is the very same list for as long as none has changed."""
        list(self.show())
        if self._sorted is None:
            self._sorted = sorted(self._shown.values(), key=lambda node: node.name)
        return self._sorted

    def refresh(self) -> Iterator[None]:
        """Bring `used` and `passing` up to date, a node at a step."""
        while self._stale or self._unshown:
            yield from self.show()
            if self._stale:
                self._count(self._stale.pop())
                yield

    def claimed_by(self, gone: Collection[Pod], devices: Set[DeviceId]) -> dict[str, Usage]:
        """Return, by node, what these pods and devices hold of `used` beyond the pods' requests."""
        found, uids = {}, {pod.uid for pod in gone}
        for name in self._claims.nodes_of(devices).union(pod.spec.node_name for pod in gone):
            if node := self._with_claims(name):
                pods = self._on_node[name]
                leaving = [pod for pod in pods if pod.uid in uids]
                claimed = self._claims.use(node, pods, gone=leaving, freed=devices)
                left = _requested(pod for pod in pods if pod.uid not in uids) | claimed
                found[name] = Counter(self.used.get(name, {})) - left - _requested(leaving)
        return found

    def _with_claims(self, name: str) -> Node | None:
        """Return the node, if it offers anything to claims."""
        node = self._nodes.get(("", name))
        offers = node and self._shown.get(name, node).status.allocatable != node.status.allocatable
        return node if offers else None

    def _count(self, name: str) -> None:
        used, passing, ending = Counter[str](), Counter[str](), []
        for pod in (pods := self._on_node[name]):
            used.update(requests := effective_requests(pod))
            if self._will_end(pod):
                passing.update(requests)
                ending.append(pod)
        self._claims.forget(("use", name))
        if node := self._with_claims(name):
            with self._claims.answering(("use", name), partial(self._use_changed, name)):
                claimed = self._claims.use(node, pods)
                lasting = self._claims.use(node, pods, gone=ending) if ending else claimed
            # A pod that asks for a device as an extended resource is in both counts.
            used, passing = used | claimed, passing | (claimed - lasting)
        for counts, usage in ((self.used, used), (self.passing, passing)):
            counts.pop(name, None)
            counts |= {name: usage} if usage else {}
