"""Liveness's part in `scan`, `explain`, `status`, `check` and `uninstall`."""

from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from datetime import datetime

from podsteward.core.lease import Lease
from podsteward.core.node import Node
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.settings import Unenforced
from podsteward.core.status import FeatureStatus
from podsteward.core.text import some_of
from podsteward.features.liveness import keys
from podsteward.features.liveness.agents import Agents, lease_name
from podsteward.features.liveness.history import last_replacements, last_restarts
from podsteward.features.liveness.rules.probe import has_stored_probes
from podsteward.features.liveness.rules.restart import paused
from podsteward.features.liveness.rules.risks import restart_storm
from podsteward.features.liveness.rules.status import NO_PROBE, status_of
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.kube.resources import (
    LEASES,
    NAMESPACES,
    NODES,
)
from podsteward.runtime import clock
from podsteward.runtime.cluster import Names
from podsteward.runtime.feature import (
    Cleanup,
    Context,
    Detail,
    Explainer,
    Finding,
    Sample,
    Scanner,
    logs_command,
)
from podsteward.workloads.risks import Exposure, Scanned


class LivenessExplainer(Explainer):
    """LivenessExplainer says who runs a pod's probes, and what its restart waits for."""

    skipped_states = ("NotOptedIn", "WithKubelet")
    covered_states = ("Moved", "Probed", "Restarting", "Deferred")
    uncovered_states = ("Unprobed", "Unreadable")

    def __init__(self, context: Context[LivenessSettings]) -> None:
        self._context = context
        self._agents = Agents.of(context.cluster, context.home)
        self._namespaces = context.cluster.store(NAMESPACES, Object)
        self._home = context.cluster.store(
            NAMESPACES, Object, fields=f"metadata.name={context.home}"
        )

    def needs(self, pods: Sequence[Pod], groups: Collection[str]) -> Names:
        return {
            self._agents.leases: {lease_name(p.spec.node_name) for p in pods if p.spec.node_name}
        }

    def leaves_uncovered(self, status: FeatureStatus) -> bool:
        unmovable = status.state == "WithKubelet" and status.summary != NO_PROBE
        return unmovable or super().leaves_uncovered(status)

    async def details(self, pods: Sequence[Pod]) -> list[Detail]:
        sources = (last_replacements, last_restarts)
        return [each for source in sources async for each in source(self._context.client, pods)]

    def status(self, pod: Pod, now: datetime) -> FeatureStatus:
        context = self._context
        namespaces = (self._namespaces.get(("", pod.namespace)), self._home.get(("", context.home)))
        unknown = not context.cluster.may_list(LEASES)
        return status_of(
            pod,
            context.settings,
            agent_live=unknown or now < self._agents.live_until(pod.spec.node_name),
            paused=context.settings.paused or any(map(paused, (pod, *namespaces))),
            excluded=pod.namespace in context.exempt,
            now=now,
        )


class LivenessScanner(Scanner):
    """LivenessScanner finds the workloads that a shared outage would restart all at once."""

    def __init__(self, context: Context[LivenessSettings]) -> None:
        self._unenforced = Unenforced(context.settings, context.exempt)

    def scan(self, workloads: Sequence[Scanned]) -> Iterable[tuple[Scanned, Exposure]]:
        for each in workloads:
            if found := restart_storm(each, enforced=each.namespace not in self._unenforced):
                yield each, found


def sample(settings: LivenessSettings, namespace: str) -> Sample:
    return Sample(
        labels={keys.OPT_IN_LABEL: "true"},
        container={"livenessProbe": {"tcpSocket": {"port": 8080}}},
        worked=lambda pod, warnings: has_stored_probes(pod) or "no podsteward agent" in warnings,
    )


async def check_agents(context: Context[LivenessSettings]) -> AsyncIterator[Finding]:
    if not context.settings.anywhere("enforce"):
        yield Finding("liveness is not enforced, so no agent is needed")
        return
    selector = {"labelSelector": keys.AGENT_LABEL}
    leases = await context.client.list_all(LEASES.at(context.home), Lease, selector)
    live = {each.holder(clock.now()) for each in leases}
    nodes = [
        node.name
        for node in await context.client.list_all(NODES.at(), Node)
        if node.ready and node.labels.get("kubernetes.io/os") != "windows"
    ]
    if bare := [name for name in nodes if name not in live]:
        logs = logs_command(context.home, "agent")
        yield Finding(
            f"no agent runs on {some_of(bare)}, so moved probes are not run there",
            f"start one there; check agent.criSocket and the taints: {logs}",
        )
    else:
        yield Finding(f"one runs on every Ready Linux node ({len(nodes)})")


class LivenessCleanup(Cleanup):
    """LivenessCleanup names the pods whose probes we moved.

    Nothing can put those back on a live pod.
    """

    loss = "liveness probes"
    keeps_guards = True  # Agents run whatever a pod's annotation says.

    def is_needed_by(self, pod: Pod, template: Pod) -> bool:
        # Where the template itself has the annotation, we moved nothing.
        return pod.active and has_stored_probes(pod) and not has_stored_probes(template)
