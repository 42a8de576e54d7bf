"""The old functions and classes that have no successor of the same shape, built on today's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from podsteward.core.hooks import Hook
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.status import FeatureStatus
from podsteward.features import gang, liveness, mesh
from podsteward.features.drain.feature import opted_in_pods
from podsteward.features.drain.kusionstack import (
    WebhookConfiguration,
    has_kusionstack_webhook,
    kusionstack_webhooks,
)
from podsteward.features.drain.ops import DrainCleanup
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.rules.objects import PodGroup
from podsteward.features.gang.snapshots import Capacity
from podsteward.features.gang.volcano import VolcanoDetector
from podsteward.features.liveness.agent import role
from podsteward.features.liveness.agents import Agents
from podsteward.features.liveness.ops import LivenessCleanup
from podsteward.features.mesh.ops import MeshCleanup
from podsteward.features.mesh.rules.naming import Service
from podsteward.kube import resources
from podsteward.kube.client import Client
from podsteward.kube.config import Connection
from podsteward.manager import near_misses
from podsteward.manager.admission import build_pipeline
from podsteward.manager.config import Config
from podsteward.manager.features import FEATURES
from podsteward.manager.leader import Controllers
from podsteward.ops.cleanup import Cleanups
from podsteward.ops.dependents import Dependent, list_dependents
from podsteward.ops.feature_status import StatusReader
from podsteward.runtime.address import Address
from podsteward.runtime.cluster import Cluster, WatchedCluster
from podsteward.runtime.expectations import MAX_BACKOFF_SECONDS
from podsteward.runtime.feature import CleanupStep
from podsteward.runtime.pipeline import Pipeline
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads

PROBES, MESH, READINESS = LivenessCleanup.loss, MeshCleanup.loss, DrainCleanup.loss
NEAR_MISS_HOOK = near_misses.hook()
REST = timedelta(seconds=MAX_BACKOFF_SECONDS)


class Category(StrEnum):
    """Category is the parts that `check --only` took as an enum."""

    admission = "admission"
    certificates = "certificates"
    leader = "leader"
    agents = "agents"
    crds = "crds"
    consul = "consul"


class Caches(WatchedCluster):
    """Caches is a WatchedCluster with a named store for each thing that the first four features read."""

    def __init__(self, client: Client, config: Config) -> None:
        super().__init__(client)
        self._config = config

    @property
    def pods(self) -> Store[Pod]:
        return self.store(resources.PODS, Pod)

    @property
    def drained_pods(self) -> list[Store[Pod]]:
        return opted_in_pods(self)

    @property
    def namespaces(self) -> Store[Object]:
        return self.store(resources.NAMESPACES, Object)

    @cached_property
    def services(self) -> Store[Service]:
        has_consul = self._config.of(mesh.FEATURE).consul_address
        return self.store(resources.SERVICES, Service) if has_consul else Store()

    @property
    def kusionstack(self) -> Store[WebhookConfiguration]:
        return kusionstack_webhooks(self)

    @cached_property
    def agents(self) -> Agents:
        return Agents.of(self, self._config.namespace)

    @property
    def groups(self) -> Store[PodGroup]:
        return self.store(POD_GROUPS, PodGroup, optional=True)

    @cached_property
    def presence(self) -> VolcanoDetector:
        return VolcanoDetector(self._config.of(gang.FEATURE), self)

    @cached_property
    def workloads(self) -> Workloads:
        return Workloads(self)

    @cached_property
    def capacity(self) -> Capacity:
        return Capacity.of(self)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for informer in self._informers:
                stack.enter_context(borrowed(informer))
            yield

    async def refresh(self) -> None:
        self.relist()
        await self.synced()


@contextmanager
def borrowed(self: Store[Any]) -> Iterator[None]:
    """End, with the block, the indexes and listeners that are added to one store inside it."""
    indexes, listeners = list(self._indexes), list(self._listeners)
    try:
        yield
    finally:
        self._indexes, self._listeners = indexes, listeners


class Facts(StatusReader):
    """Facts is a StatusReader by its old method names."""

    @property
    def groups(self) -> Store[PodGroup]:
        return self.cluster.store(POD_GROUPS, PodGroup, optional=True)

    def following(self) -> AbstractAsyncContextManager[Callable[[], Exception | None]]:
        return self.cluster.following()

    def accounts(self, pod: Pod, now: datetime) -> list[FeatureStatus]:
        return self.statuses(pod, now)


def feature_hooks(config: Config) -> dict[str, list[tuple[Hook, str]]]:
    return {each.name: list(each.hooks(config.of(each))) for each in FEATURES}


def live_pipeline(config: Config, caches: Caches) -> Pipeline:
    return build_pipeline(config, caches)


def offline_pipeline(
    config: Config,
    *,
    groups: Store[PodGroup],
    agents: Agents | None,
    namespaces: Store[Object] | None = None,
) -> Pipeline:
    stores: dict[str, Store[Any] | None] = {"PodGroup": groups, "Namespace": namespaces}
    stores["Lease"] = agents.leases if agents else None
    cluster = Cluster(lambda selection: stores.get(selection.resource.kind))
    return build_pipeline(config, cluster, previewing=agents is None)


def watch_for_controllers(caches: Caches) -> None:
    Controllers(caches._config, caches)


async def run_controllers(config: Config, caches: Caches) -> None:
    await Controllers(config, caches).run()


async def agent(
    config: Config,
    connection: Connection,
    *,
    node: str,
    socket: Path | None,
    health: Address | None,
) -> None:
    await role.agent(
        config.of(liveness.FEATURE),
        connection,
        home=config.namespace,
        exempt=config.exempt,
        node=node,
        socket=socket,
        health=health,
    )


async def find_chores(
    client: Client, config: Config, pods: Iterable[Pod], *, tended: bool, hurry: bool = False
) -> list[CleanupStep]:
    cleanups = Cleanups(client, config, force=False)
    await cleanups.read()
    return await cleanups.steps(list(pods), leader_stays=tended, overdue=hurry)


async def find_dependents(client: Client, pods: Iterable[Pod]) -> list[Dependent]:
    cleanups = Cleanups(client, Config(), force=False)
    await cleanups.read()
    return await list_dependents(client, pods, cleanups.by_feature.values())


async def operator_runs(client: Client) -> bool:
    found = await client.list_all(resources.VALIDATING_WEBHOOKS.at(), WebhookConfiguration)
    return any(map(has_kusionstack_webhook, found))
