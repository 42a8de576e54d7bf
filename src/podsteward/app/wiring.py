"""Puts the features together."""

import asyncio

from podsteward.app.caches import Caches
from podsteward.app.config import Config
from podsteward.app.process import running
from podsteward.core.hooks import Guard, Hook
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
from podsteward.runtime.events import Recorder
from podsteward.runtime.pipeline import Pipeline, Stage
from podsteward.runtime.store import Store


def hooks(config: Config) -> list[tuple[Hook, str]]:
    """Each hook with the CEL that selects its requests."""
    features = (
        (config.gang.mode, gang_hooks.hooks(config.gang)),
        (config.liveness.mode, liveness_hooks.hooks()),
        (config.drain.mode, drain_hooks.hooks(config.drain)),
    )
    return [hook for mode, wanted in features if mode != "off" for hook in wanted]


def guards(config: Config) -> list[Guard]:
    """In every mode, since pods that we have touched outlive a change of mode."""
    return [liveness_hooks.guard(), drain_hooks.guard(config.drain)]


def _pipeline(config: Config, gang: Stage, liveness: Stage, drain: Stage) -> Pipeline:
    """Gang is first, as its refusal makes the others' work needless."""
    stages = [
        (gang, config.gang.mode),
        (liveness, config.liveness.mode),
        (drain, config.drain.mode),
    ]
    return Pipeline(stages, exempt=config.exempt)


def live_pipeline(config: Config, caches: Caches) -> Pipeline:
    gang = liveness = drain = Stage()  # A feature that is off watches nothing.
    if config.gang.mode != "off":
        gang = GangStage(
            config.gang, client=caches.client, groups=caches.groups, presence=caches.presence
        )
    if config.liveness.mode != "off":
        liveness = LivenessStage(config.liveness, caches.agents)
    if config.drain.mode != "off":
        drain = DrainStage(
            config.drain,
            client=caches.client,
            pods=caches.drained_pods if config.drain.evictions else [],
            namespaces=caches.namespaces,
            kusionstack=caches.kusionstack,
        )
    return _pipeline(config, gang, liveness, drain)


def offline_pipeline(config: Config, *, groups: Store[PodGroup], agents: Agents | None) -> Pipeline:
    return _pipeline(
        config,
        GangStage(config.gang, client=None, groups=groups, presence=None),
        LivenessStage(config.liveness, agents),
        DrainStage(config.drain, client=None, pods=[], namespaces=Store(), kusionstack=()),
    )


def watch_for_controllers(caches: Caches) -> None:
    """A standby keeps the leader's caches too, so that it knows they can be had."""
    _ = caches.pods, caches.workloads, caches.namespaces, caches.kusionstack
    _ = caches.agents, caches.groups, caches.capacity, caches.presence


async def run_controllers(config: Config, caches: Caches) -> None:
    """One term as leader. All run in every mode, to see out what an earlier mode began."""
    client, pods, workloads = caches.client, caches.pods, caches.workloads
    events = Recorder(client, "controller")
    drains = config.drain.mode == "enforce"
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
        async with running(events.run, drain.run, budget.run, coverage.run, gang.run):
            await asyncio.Future()
