"""Drain's parts, put together as one value."""

from functools import partial

from podsteward.core.details import DetailedPod
from podsteward.core.node import Node
from podsteward.core.pod import Pod
from podsteward.core.settings import Unenforced
from podsteward.features.drain import declarations, hooks, keys
from podsteward.features.drain.agent.reporter import Reporter
from podsteward.features.drain.controller.autoscalers import Vouching
from podsteward.features.drain.controller.budgets import BudgetKeeper
from podsteward.features.drain.controller.loop import DrainController
from podsteward.features.drain.forecaster import node_explainer
from podsteward.features.drain.ops import DrainCleanup, DrainExplainer, sample
from podsteward.features.drain.rules.admission.other_webhooks import WebhookConfiguration
from podsteward.features.drain.rules.pod.records import labelled
from podsteward.features.drain.scanner import DrainScanner
from podsteward.features.drain.settings import DrainSettings
from podsteward.features.drain.webhook.removals import Removals
from podsteward.features.drain.webhook.stage import DrainStage
from podsteward.kube.resources import DISRUPTION_BUDGETS, NODES, PODS, VALIDATING_WEBHOOKS
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.feature import Context, Controller, Feature, OwnKind
from podsteward.runtime.leader_watch import LeaderWatch
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads
from podsteward.workloads.budgets import DisruptionBudget


def opted_in_pods(cluster: Cluster, *, evictions: bool = True) -> list[Store[Pod]]:
    """Return the stores of marked pods, and of those that an eviction may be for.

    A webhook alone caches no other pod.
    """
    if cluster.has(PODS, Pod):
        return [cluster.store(PODS, Pod)]
    selectors = (*(f"{key}=true" for key in keys.OPT_INS if evictions), keys.TO_DELETE)
    return [cluster.store(PODS, Pod, labels=each) for each in selectors]


def _stage(context: Context[DrainSettings]) -> DrainStage:
    cluster, client = context.cluster, context.cluster.client
    settings, inherited = context.settings, context.inherited()
    if client is None:
        return DrainStage(settings, inherited=inherited, webhooks=(), leader=None, removals=None)
    leader = None
    if not context.leads:
        leader = LeaderWatch(cluster, client, home=context.home, controller="drain")
    webhooks = cluster.store(VALIDATING_WEBHOOKS, WebhookConfiguration)
    removals = Removals(
        settings,
        client=client,
        pods=opted_in_pods(cluster, evictions=settings.evictions),
        webhooks=webhooks,
        inherited=inherited,
        leader=leader,
        home=context.home,
    )
    return DrainStage(
        settings, inherited=inherited, webhooks=webhooks, leader=leader, removals=removals
    )


def _controllers(context: Context[DrainSettings]) -> dict[str, Controller]:
    cluster, client = context.cluster, context.client
    pods = context.inheriting(cluster.store(PODS, Pod))
    build = partial(
        DrainController,
        context.settings,
        client=client,
        pods=pods,
        nodes=cluster.store(NODES, Node),
        exempt=context.exempt,
        workloads=Workloads(cluster),
        webhooks=cluster.store(VALIDATING_WEBHOOKS, WebhookConfiguration),
    )
    reporter = partial(Reporter, context.settings, client=client, pods=pods, exempt=context.exempt)
    vouching = partial(
        Vouching,
        context.settings,
        client=client,
        pods=pods,
        budgets=cluster.store(DISRUPTION_BUDGETS, DisruptionBudget),
        unenforced=Unenforced(context.settings, context.exempt),
    )
    return {
        "drain": lambda events: build(events=events).run(),
        "drain-budgets": lambda _: BudgetKeeper(client=client, pods=pods).run(),
        "drain-reports": lambda events: reporter(events=events).run(),
        "drain-autoscaler": lambda _: vouching().run(),
    }


def _node_controllers(context: Context[DrainSettings], node: str) -> dict[str, Controller]:
    marked = context.cluster.store(PODS, DetailedPod, fields=f"spec.nodeName={node}", keep=labelled)
    pods = context.inheriting(marked)
    reporter = partial(
        Reporter,
        context.settings,
        client=context.client,
        pods=pods,
        exempt=context.exempt,
        node=node,
    )
    return {"drain-reports": lambda events: reporter(events=events).run()}


def _withdrawal_seconds(settings: DrainSettings) -> int:
    return settings.restart_deadline_seconds if settings.anywhere("enforce") else 0


FEATURE = Feature(
    name="drain",
    settings=DrainSettings,
    keys=declarations.KEYS,
    events=declarations.EVENTS,
    rights=declarations.RIGHTS,
    risks=declarations.RISKS,
    actions=declarations.ACTIONS,
    own_kinds={NODES: OwnKind("no", node_explainer)},
    hooks=hooks.hooks,
    guards=lambda settings: [hooks.guard(settings), hooks.leader_guard()],
    stage=_stage,
    controllers=_controllers,
    node_controllers=_node_controllers,
    withdrawal_seconds=_withdrawal_seconds,
    explainer=DrainExplainer,
    scanner=DrainScanner,
    sample=sample,
    cleanup=lambda context, force: DrainCleanup(context, force=force),
)
