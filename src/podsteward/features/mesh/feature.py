"""Mesh's parts, put together as one value."""

from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.features.mesh import declarations, hooks
from podsteward.features.mesh.consul import Consul
from podsteward.features.mesh.controller import MeshController
from podsteward.features.mesh.names import Names, name_leases
from podsteward.features.mesh.ops import (
    MeshCleanup,
    MeshExplainer,
    check_consul,
    preview_warnings,
    sample,
)
from podsteward.features.mesh.report import reports
from podsteward.features.mesh.rules.naming import Service
from podsteward.features.mesh.settings import MeshSettings
from podsteward.features.mesh.stage import MeshStage
from podsteward.features.mesh.stray_holds import StrayHolds
from podsteward.features.mesh.trial import try_mesh
from podsteward.kube.resources import NAMESPACES, PODS, SERVICES
from podsteward.runtime.events import Recorder
from podsteward.runtime.feature import Context, Controller, Feature


def _stage(context: Context[MeshSettings]) -> MeshStage:
    namespaces = context.cluster.store(NAMESPACES, Object)
    return MeshStage(
        context.settings,
        client=context.cluster.client,
        namespaces=namespaces,
        reports=reports(context.cluster, context.home),
    )


def _controllers(context: Context[MeshSettings]) -> dict[str, Controller]:
    settings, client = context.settings, context.client
    pods = context.inheriting(context.cluster.store(PODS, Pod))  # A namespace may opt in to drain.
    controllers: dict[str, Controller] = {
        "mesh-holds": lambda _: StrayHolds(settings, client=client, pods=pods).run()
    }
    if not settings.consul_address:
        return controllers
    namespaces = context.cluster.store(NAMESPACES, Object)
    services = context.cluster.store(SERVICES, Service)
    leases = name_leases(context.cluster, context.home)

    async def register(events: Recorder) -> None:
        async with Consul(settings) as consul:
            await MeshController(
                settings,
                home=context.home,
                cluster=settings.cluster(namespaces.get(("", "kube-system")) or Object()),
                consul=consul,
                client=client,
                events=events,
                pods=pods,
                services=services,
                names=Names(
                    settings, home=context.home, leases=leases, namespaces=namespaces, pods=pods
                ),
            ).run()

    return controllers | {"mesh": register}


FEATURE = Feature(
    name="mesh",
    settings=MeshSettings,
    keys=declarations.KEYS,
    events=declarations.EVENTS,
    rights=declarations.RIGHTS,
    hooks=hooks.hooks,
    stage=_stage,
    controllers=_controllers,
    preview_warnings=preview_warnings,
    explainer=MeshExplainer,
    sample=sample,
    checks={"consul": check_consul},
    trial=try_mesh,
    cleanup=MeshCleanup,
)
