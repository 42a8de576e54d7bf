"""Puts the features together."""

import asyncio
from functools import partial

from podsteward.app import near_misses
from podsteward.app.caches import Caches
from podsteward.app.config import Config
from podsteward.app.path_keeper import PathKeeper
from podsteward.app.process import running, supervised
from podsteward.core.hooks import Guard, Hook, mode_here
from podsteward.core.objects import Object
from podsteward.core.verdict import Mode
from podsteward.features.drain import hooks as drain_hooks
from podsteward.features.drain.controller import DrainController
from podsteward.features.drain.stage import DrainStage
from podsteward.features.gang import hooks as gang_hooks
from podsteward.features.gang.controller import GangController
from podsteward.features.gang.rules.objects import PodGroup
from podsteward.features.gang.stage import GangStage
from podsteward.features.liveness import hooks as liveness_hooks
from podsteward.features.liveness.agents import Agents
from podsteward.features.liveness.controller import BudgetController
from podsteward.features.liveness.coverage import CoverageController
from podsteward.features.liveness.stage import LivenessStage
from podsteward.features.mesh import hooks as mesh_hooks
from podsteward.features.mesh.consul import Consul
from podsteward.features.mesh.controller import MeshController
from podsteward.features.mesh.stage import MeshStage
from podsteward.features.mesh.stray_holds import StrayHolds
from podsteward.runtime.events import Recorder
from podsteward.runtime.pipeline import Pipeline, Stage
from podsteward.runtime.store import Store


def feature_hooks(config: Config) -> dict[str, list[tuple[Hook, str]]]:
    return {
        "gang": gang_hooks.hooks(config.gang),
        "mesh": mesh_hooks.hooks(config.mesh),
        "liveness": liveness_hooks.hooks(),
        "drain": drain_hooks.hooks(config.drain),
    }


def in_mode(hook: Hook, condition: str, mode: str) -> str:
    """`mode` is CEL. A trial in audit mode must not be able to block a pod."""
    test = '== "enforce"' if hook.fails_closed else '!= "off"'
    return f"{mode} {test} && ({condition})"


def hooks(config: Config) -> list[tuple[Hook, str]]:
    """Each hook with the CEL that selects its requests."""
    wanted = [
        (hook, in_mode(hook, condition, mode_here(config.features[name])))
        for name, some in feature_hooks(config).items()
        for hook, condition in some
        if config.features[name].on
    ]
    return [*wanted, near_misses.HOOK] if wanted else []


def guards(config: Config) -> list[Guard]:
    """In every mode, since pods that we have touched outlive a change of mode."""
    return [liveness_hooks.guard(), drain_hooks.guard(config.drain)]


def _pipeline(config: Config, stages: dict[str, Stage]) -> Pipeline:
    features = config.features.values()

    def modes(namespace: str) -> list[Mode]:
        each = [feature.mode_in(namespace) for feature in features]
        return ["off" if set(each) == {"off"} else "enforce", *each]

    lineup = [near_misses.NearMissStage(), *(stages.get(name, Stage()) for name in config.features)]
    return Pipeline(
        zip(lineup, modes(""), strict=True),
        exempt=config.exempt,
        namespace_modes={name: modes(name) for each in features for name in each.namespace_modes},
    )


def live_pipeline(config: Config, caches: Caches, *, leads: bool = False) -> Pipeline:
    """A feature that is off watches nothing. A process that `leads` runs the controllers too."""
    stages: dict[str, Stage] = {}
    if config.gang.on:
        stages["gang"] = GangStage(
            config.gang, client=caches.client, groups=caches.groups, presence=caches.presence
        )
    if config.mesh.on:
        stages["mesh"] = MeshStage(config.mesh, client=caches.client, namespaces=caches.namespaces)
    if config.liveness.on:
        stages["liveness"] = LivenessStage(config.liveness, caches.agents)
    if config.drain.on:
        stages["drain"] = DrainStage(
            config.drain,
            client=caches.client,
            pods=caches.drained_pods if config.drain.evictions else [],
            namespaces=caches.namespaces,
            kusionstack=caches.kusionstack,
            home=config.namespace,
            leader=None if leads else caches.leader,
        )
    return _pipeline(config, stages)


def offline_pipeline(
    config: Config,
    *,
    groups: Store[PodGroup],
    agents: Agents | None,
    namespaces: Store[Object] | None = None,
) -> Pipeline:
    stages = (
        GangStage(config.gang, client=None, groups=groups, presence=None),
        MeshStage(config.mesh, client=None, namespaces=namespaces or Store()),
        LivenessStage(config.liveness, agents),
        DrainStage(config.drain, client=None, pods=[], namespaces=Store(), kusionstack=()),
    )
    return _pipeline(config, {stage.name: stage for stage in stages})


def watch_for_controllers(caches: Caches) -> None:
    """A standby keeps the leader's caches too, so that it knows they can be had."""
    _ = caches.pods, caches.workloads, caches.namespaces, caches.kusionstack
    _ = caches.agents, caches.groups, caches.capacity, caches.presence, caches.services
    _ = caches.validating


async def run_controllers(config: Config, caches: Caches) -> None:
    """One term as leader. All run in every mode, to see out what an earlier mode began."""
    client, pods, workloads = caches.client, caches.pods, caches.workloads
    events = Recorder(client, "controller")
    drains = config.drain.anywhere("enforce")
    with caches.borrowed():
        drain = DrainController(
            config.drain,
            client=client,
            events=events,
            pods=pods,
            nodes=caches.capacity.nodes,
            exempt=config.exempt,
            workloads=workloads,
            kusionstack=caches.kusionstack,
        )
        budget = BudgetController(
            config.liveness,
            drain_seconds=config.drain.restart_deadline_seconds if drains else 0,
            home=config.namespace,
            client=client,
            events=events,
            pods=pods,
            namespaces=caches.namespaces,
            workloads=workloads,
            agents=caches.agents,
        )
        coverage = CoverageController(events=events, pods=pods, agents=caches.agents)
        gang = GangController(
            config.gang,
            client=client,
            events=events,
            pods=pods,
            groups=caches.groups,
            workloads=workloads,
            capacity=caches.capacity,
            exempt=config.exempt,
            presence=caches.presence,
        )
        near_misses.report_new_pods(config, pods, events)
        mesh = partial(_run_mesh, config, caches, events)
        holds = StrayHolds(config.mesh, client=client, pods=pods)
        path = PathKeeper(
            client,
            home=config.namespace,
            configurations=caches.validating,
            deployments=workloads.informers["Deployment"],
            pods=pods,
        )
        parts = {"events": events.run, "drain": drain.run, "liveness": budget.run}
        parts |= {"coverage": coverage.run, "gang": gang.run, "mesh": mesh}
        parts |= {"mesh-holds": holds.run, "webhook-path": path.run}
        async with running(*(partial(supervised, *each) for each in parts.items())):
            await asyncio.Future()


async def _run_mesh(config: Config, caches: Caches, events: Recorder) -> None:
    if not config.mesh.consul_address:
        return
    system = caches.namespaces.get(("", "kube-system")) or Object()
    async with Consul(config.mesh) as consul:
        await MeshController(
            config.mesh,
            home=config.namespace,
            cluster=config.mesh.cluster(system),
            consul=consul,
            client=caches.client,
            events=events,
            pods=caches.pods,
            services=caches.services,
        ).run()
