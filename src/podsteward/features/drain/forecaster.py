"""Reads what a forecast needs, and is drain's part in `explain node/NAME`."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import cast

from podsteward.core import traffic
from podsteward.core.details import DetailedPod
from podsteward.core.errors import Problem
from podsteward.core.node import Node
from podsteward.core.objects import Object
from podsteward.core.selector import LabelSelector
from podsteward.core.settings import Unenforced
from podsteward.core.status import FeatureStatus
from podsteward.core.text import counted, nearest, quoted
from podsteward.features.drain.rules.forecast.facts import Facts, Snapshot
from podsteward.features.drain.rules.forecast.outcome import (
    Forecast,
    advising_the_label,
    forecast,
    spell,
    subject_of,
)
from podsteward.features.drain.rules.forecast.play import Upgrade
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube import resources
from podsteward.runtime.claims import Claims, ClaimStores
from podsteward.runtime.feature import Context
from podsteward.runtime.workloads import Workloads
from podsteward.scheduling.claims.needs import Needs
from podsteward.workloads.budgets import DisruptionBudget

# There is no verdict without these.
NEEDED = (resources.NODES, resources.PODS, resources.DISRUPTION_BUDGETS)
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


class Forecaster:
    """Forecaster asks for its stores when it is made, and forecasts once the cluster has been read."""

    def __init__(self, context: Context[DrainSettings]) -> None:
        self._context, cluster = context, context.cluster
        self._nodes = cluster.store(resources.NODES, Node)
        self._pods, self._inherited = (
            cluster.store(resources.PODS, DetailedPod),
            context.inherited(),
        )
        self._budgets = cluster.store(resources.DISRUPTION_BUDGETS, DisruptionBudget)
        self._namespaces = cluster.store(resources.NAMESPACES, Object)
        self._claims = ClaimStores.of(cluster)
        self._workloads = Workloads(cluster)

    def nodes(self, names: Sequence[str], selector: LabelSelector | None) -> list[str]:
        """Return the nodes to drain, in order. With no choice, that is all but the control plane."""
        known = sorted(each.name for each in self._nodes)
        for name in (each for each in names if self._nodes.get(("", each)) is None):
            close = nearest(name, known)
            hint = f"did you mean {close}?" if close else "see `kubectl get nodes`"
            raise Problem(f"there is no node {quoted(name)}; {hint}")
        if selector is None:
            workers = {each.name for each in self._nodes if _CONTROL_PLANE not in each.labels}
            chosen = list(dict.fromkeys(names)) or sorted(workers) or known
        else:
            matching = sorted(each.name for each in self._nodes if selector.matches(each.labels))
            chosen = list(dict.fromkeys((*names, *matching)))
        if not chosen:
            raise Problem("no node matches; see `kubectl get nodes --show-labels`")
        return chosen

    def forecast(self, nodes: Sequence[str], upgrade: Upgrade, now: datetime) -> Forecast:
        context = self._context
        for each in (each for each in NEEDED if not context.cluster.may_list(each)):
            raise Problem(
                f"a forecast must list {each.plural} in the whole cluster, and you may not"
            )
        unenforced, installed = Unenforced(context.settings, context.exempt), context.switched_on

        def cared_for(pod: DetailedPod, *, labelled: bool) -> bool:
            opts_in = traffic.opted_in(pod) or (labelled and traffic.OPT_IN not in pod.labels)
            return opts_in and context.settings.evictions and pod.namespace not in unenforced

        def with_devices(pod: DetailedPod) -> DetailedPod:
            if pod.spec.resource_claims:
                claims.devices.as_if_new(needs := Needs(pod))
                pod = cast(DetailedPod, needs.shown())
            return pod

        claims = Claims(self._claims)
        pods = [with_devices(self._inherited(pod, pod.namespace)) for pod in self._pods]
        snapshot = Snapshot(
            sorted(map(claims.node, self._nodes), key=lambda each: each.name),
            pods,
            list(self._budgets),
            list(self._namespaces),
            self._workloads.owner,
            self._claims.volume_claims.get,
            self._claims.volumes.get,
        )

        def facts(*, labelled: bool) -> Facts:
            """Read the cluster as it is, or as if every namespace had the drain label."""
            chosen = partial(cared_for, labelled=labelled)
            return Facts(snapshot, nodes, context.settings, cared_for=chosen, now=now)

        found = forecast(facts(labelled=not installed), upgrade, installed=installed)
        if installed and any(each.cause == "Budget" for each in found.actual.blockers):
            return advising_the_label(found, facts(labelled=True))
        return found

    def explain(self, name: str, now: datetime) -> list[FeatureStatus]:
        is_known = self._nodes.get(("", name)) is not None
        return list(_statuses(self.forecast([name], Upgrade(), now), name)) if is_known else []


def node_explainer(
    context: Context[DrainSettings],
) -> Callable[[str, datetime], list[FeatureStatus]]:
    return Forecaster(context).explain


def _statuses(found: Forecast, node: str) -> Iterator[FeatureStatus]:
    side = found.actual
    if side.seconds:
        pods = counted(side.nodes[0].pods, "pod")
        summary = f"`kubectl drain` would move {pods} in {spell(side.seconds)}"
        yield FeatureStatus(
            "drain", "Drainable", summary, advice=f"see `podsteward forecast {node}`"
        )
    for each in side.blockers:
        summary = f"{subject_of(each.workload)} blocks its drain: " if each.workload else ""
        yield FeatureStatus(
            "drain", "Blocked", summary + each.why, advice=each.remedy, reason=each.cause
        )
    for down in side.downtime:
        what = "be down" if down.loses == "all" else "have no quorum"
        yield FeatureStatus(
            "drain", "Downtime", f"{subject_of(down.workload)} would {what}: {spell(down.seconds)}"
        )
    for name, why in side.pending.items():
        yield FeatureStatus("drain", "NoRoom", f"{subject_of(name)}: {why}")
    yield from (FeatureStatus("drain", "NotKnown", each) for each in found.unknown)
