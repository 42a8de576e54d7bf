"""Liveness's parts, put together as one value. The agent is a role of its own."""

from functools import partial

from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.features.liveness import declarations, hooks
from podsteward.features.liveness.agents import Agents
from podsteward.features.liveness.controller import BudgetController
from podsteward.features.liveness.coverage import CoverageController
from podsteward.features.liveness.ops import (
    LivenessCleanup,
    LivenessExplainer,
    LivenessScanner,
    check_agents,
    sample,
)
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.features.liveness.stage import LivenessStage
from podsteward.kube.resources import (
    NAMESPACES,
    PODS,
)
from podsteward.runtime.feature import (
    Context,
    Controller,
    Feature,
)
from podsteward.runtime.workloads import Workloads


def _stage(context: Context[LivenessSettings]) -> LivenessStage:
    agents = None if context.previewing else Agents.of(context.cluster, context.home)
    return LivenessStage(context.settings, agents, context.inherited())


def _controllers(context: Context[LivenessSettings]) -> dict[str, Controller]:
    cluster = context.cluster
    pods, agents = context.inheriting(cluster.store(PODS, Pod)), Agents.of(cluster, context.home)
    budget = partial(
        BudgetController,
        context.settings,
        drain_seconds=context.withdrawal_seconds,
        home=context.home,
        client=context.client,
        pods=pods,
        namespaces=cluster.store(NAMESPACES, Object),
        workloads=Workloads(cluster),
        agents=agents,
        withdraws_in=context.withdraws_in,
    )
    return {
        "liveness": lambda events: budget(events=events).run(),
        "coverage": lambda events: CoverageController(
            events=events, pods=pods, agents=agents
        ).run(),
    }


FEATURE = Feature(
    name="liveness",
    settings=LivenessSettings,
    keys=declarations.KEYS,
    events=declarations.EVENTS,
    rights=declarations.RIGHTS,
    risks=[declarations.RESTART_STORM],
    actions=declarations.ACTIONS,
    hooks=lambda _: hooks.hooks(),
    guards=lambda _: [hooks.guard()],
    stage=_stage,
    controllers=_controllers,
    explainer=LivenessExplainer,
    scanner=LivenessScanner,
    sample=sample,
    checks={"agents": check_agents},
    cleanup=lambda *_: LivenessCleanup(),
)
