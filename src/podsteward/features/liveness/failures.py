"""Says what several failing pods have in common: their workload, or their node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from podsteward.core.objects import Metadata, Object, OwnerReference
from podsteward.core.pod import Pod
from podsteward.core.text import some_of
from podsteward.core.verdict import Notice
from podsteward.features.liveness.rules.replacement import is_shared_outage
from podsteward.features.liveness.rules.restart import failure_of
from podsteward.kube.resources import NODES, Resource
from podsteward.runtime.events import Recorder


@dataclass(frozen=True, slots=True)
class Failing:
    """Failing is the pods of one workload that have failed their probes."""

    workload: OwnerReference
    pods: list[Pod]
    replicas: int

    @property
    def is_outage(self) -> bool:
        return is_shared_outage(len(self.pods), self.replicas)


class FailureReporter:
    """FailureReporter records one Event for a shared outage, and one for a suspect node."""

    def __init__(self, events: Recorder) -> None:
        self._events = events
        self._outages: dict[str, set[str]] = {}  # The workloads' UIDs, by namespace.
        # By namespace and node: the workloads that fail there, and not everywhere.
        self._on_nodes: dict[str, dict[str, set[str]]] = {}

    def namespaces(self) -> Iterator[str]:
        """Yield the namespace of each workload that is in a shared outage."""
        return (namespace for namespace, uids in self._outages.items() for _ in uids)

    def in_outage(self, namespace: str, failing: Failing) -> bool:
        return failing.workload.uid in self._outages.get(namespace, ())

    def report(self, namespace: str, failing: Iterable[Failing]) -> None:
        before, outages = self._outages.pop(namespace, set()), set()
        known, on_nodes = self._on_nodes.pop(namespace, {}), defaultdict(set)
        for each in failing:
            # While its pods recover one by one, it is still the same outage.
            if each.is_outage or (each.workload.uid in before and len(each.pods) > 1):
                outages.add(each.workload.uid)
                if each.workload.uid not in before:
                    self._name_outage(namespace, each)
                continue
            # With no sibling that passes, a dependency is as likely as the node.
            suspects = each.pods if each.replicas > len(each.pods) else ()
            for pod in filter(_outlasted_a_restart, suspects):
                name = f"{namespace}/{each.workload.kind.lower()}/{each.workload.name}"
                on_nodes[pod.spec.node_name].add(name)
        if outages:
            self._outages[namespace] = outages
        if on_nodes:
            self._on_nodes[namespace] = dict(on_nodes)
        for node in (node for node, names in on_nodes.items() if names != known.get(node)):
            self._name_node(node)

    def _name_outage(self, namespace: str, failing: Failing) -> None:
        top, errors = failing.workload, (r.failure for p in failing.pods if (r := failure_of(p)))
        note = (
            f"{len(failing.pods)} of its {failing.replicas} pods fail their liveness probe at once, "
            f"so look for a dependency that is down: {next(filter(None, errors), 'no output')}"
        )
        about = Object(Metadata(top.name, namespace=namespace, uid=top.uid))
        notice = Notice("SharedOutage", note, warning=True)
        self._events.record(Resource(top.api_version, top.kind, ""), about, notice)

    def _name_node(self, node: str) -> None:
        names = sorted(name for each in self._on_nodes.values() for name in each.get(node, ()))
        if len(names) > 1:
            note = f"Pods of several workloads fail their liveness probes here: {some_of(names)}"
            # The kubelet too gives a node's name as its UID, and kubectl looks for both.
            about = Object(Metadata(node, uid=node))
            notice = Notice("FailingPodsShareNode", note, warning=True)
            self._events.record(NODES, about, notice, once=True)


def _outlasted_a_restart(pod: Pod) -> bool:
    """Return whether a restart has been tried. The first pods of an outage also share nodes."""
    request = failure_of(pod)
    return request is not None and request.restarts > 0
