"""Gang's parts, put together as one value."""

from functools import partial

from podsteward.core.pod import Pod
from podsteward.features.gang import declarations, hooks
from podsteward.features.gang.controller.autoscalers import Autoscalers
from podsteward.features.gang.controller.capacity import Capacity
from podsteward.features.gang.controller.loop import GangController
from podsteward.features.gang.crds import POD_GROUPS, QUEUES, definitions
from podsteward.features.gang.ops import GangCleanup, GangExplainer, GangScanner, check_crds
from podsteward.features.gang.queues import QueueReader
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.features.gang.rules.group.risks import PARTIAL_START
from podsteward.features.gang.settings import GangSettings
from podsteward.features.gang.stage import GangStage
from podsteward.features.gang.tenants import Tenants
from podsteward.features.gang.volcano import VolcanoDetector
from podsteward.kube.resources import (
    PODS,
)
from podsteward.runtime.feature import (
    Context,
    Controller,
    Feature,
    OwnKind,
)
from podsteward.runtime.workloads import Workloads


def _stage(context: Context[GangSettings]) -> GangStage:
    cluster = context.cluster
    return GangStage(
        context.settings,
        client=cluster.client,
        groups=cluster.store(POD_GROUPS, PodGroup, optional=True),
        volcano=VolcanoDetector(context.settings, cluster) if cluster.client else None,
        tenants=Tenants(context.settings, cluster),
    )


def _controllers(context: Context[GangSettings]) -> dict[str, Controller]:
    cluster = context.cluster
    build = partial(
        GangController,
        context.settings,
        client=context.client,
        pods=cluster.store(PODS, Pod),
        groups=cluster.store(POD_GROUPS, PodGroup, optional=True),
        workloads=Workloads(cluster),
        capacity=Capacity.of(cluster, preempts=context.settings.preemption),
        tenants=Tenants(context.settings, cluster),
        autoscalers=Autoscalers.of(cluster, context.home),
        volcano=VolcanoDetector(context.settings, cluster),
        exempt=context.exempt,
    )
    return {"gang": lambda events: build(events=events).run()}


FEATURE = Feature(
    name="gang",
    settings=GangSettings,
    keys=declarations.KEYS,
    events=declarations.EVENTS,
    rights=declarations.RIGHTS,
    risks=[PARTIAL_START],
    actions=[declarations.HELD],
    crds=definitions,
    group_kinds={POD_GROUPS: "pg"},
    own_kinds={QUEUES: OwnKind("q", lambda context: QueueReader(context).explain)},
    hooks=hooks.hooks,
    stage=_stage,
    controllers=_controllers,
    explainer=GangExplainer,
    scanner=GangScanner,
    checks={"crds": check_crds},
    cleanup=lambda context, _: GangCleanup(context),
)
