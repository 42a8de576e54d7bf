"""Reports pods whose moved probes nobody runs."""

from datetime import datetime

from podsteward.core.lease import Lease
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.liveness.agents import Agents
from podsteward.features.liveness.rules.probe import has_stored_probes
from podsteward.kube.resources import PODS
from podsteward.runtime import clock, metrics
from podsteward.runtime.events import Recorder
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.store import Store

_UNPROBED = metrics.GaugeByNamespace(
    "podsteward_unprobed_pods", "Pods with moved probes on nodes with no live agent."
)


def _probed_on(pod: Pod | None) -> str | None:
    return pod.spec.node_name or None if pod and pod.active and has_stored_probes(pod) else None


class CoverageController:
    """CoverageController reports the pods whose moved probes nobody runs."""

    def __init__(self, *, events: Recorder, pods: Store[Pod], agents: Agents) -> None:
        self._events, self._pods, self._agents = events, pods, agents
        self._queue: WorkQueue[str] = WorkQueue("coverage", self._reconcile)
        self._by_node = pods.index(_probed_on)
        self._told: dict[str, str] = {}  # Namespaces by UID, until the node has an agent again.

    async def run(self) -> None:
        self._pods.subscribe(self._pod_changed)
        self._agents.leases.subscribe(self._agent_changed)
        with metrics.reporting({_UNPROBED: self._told.values}):
            await self._queue.run()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and (old.uid, _probed_on(old)) == (new.uid, _probed_on(new)):
            return
        if old:
            self._told.pop(old.uid, None)
        if node := _probed_on(new):
            self._queue.add(node)

    def _agent_changed(self, old: Lease | None, new: Lease | None) -> None:
        if lease := new or old:
            self._queue.add(lease.spec.holder_identity)

    async def _reconcile(self, node: str) -> datetime | None:
        pods = self._by_node[node]
        if clock.now() < (until := self._agents.live_until(node)):
            for pod in pods:
                self._told.pop(pod.uid, None)
            return until
        note = (
            "Only the kubelet's backstop, if any, runs this pod's liveness probes: "
            f"start `podsteward agent` on node {node}"
        )
        for pod in pods:
            if pod.uid not in self._told:
                self._told[pod.uid] = pod.namespace
                self._events.record(PODS, pod, Notice("NoLivenessAgent", note, warning=True))
        return None
