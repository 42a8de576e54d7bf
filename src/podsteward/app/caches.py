"""The caches of one process. Each is made when a role first asks for it, and then shared."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, TypeVar

from podsteward.app.config import Config
from podsteward.core.lease import LEADER_LEASE, Lease
from podsteward.core.node import Node
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.trust import Webhooks
from podsteward.features.drain import keys as drain_keys
from podsteward.features.drain.kusionstack import WebhookConfiguration, is_operators
from podsteward.features.gang.controller import Capacity
from podsteward.features.gang.crds import POD_GROUPS, QUEUES
from podsteward.features.gang.presence import Presence
from podsteward.features.gang.rules.objects import PodGroup, PriorityClass, Queue, ResourceQuota
from podsteward.features.liveness import keys as liveness_keys
from podsteward.features.liveness.agents import Agents
from podsteward.features.mesh.rules.naming import Service
from podsteward.kube import resources
from podsteward.kube.client import Client
from podsteward.kube.resources import Resource
from podsteward.runtime.informer import Informer
from podsteward.runtime.leader_watch import LeaderWatch
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads

T = TypeVar("T", bound=Object)


class Caches:
    def __init__(self, client: Client, config: Config) -> None:
        self.client = client
        self._config = config
        self._informers: list[Informer[Any]] = []

    def _watch(self, resource: Resource, view: type[T], **options: Any) -> Store[T]:
        self._informers.append(informer := Informer(self.client, resource, view, **options))
        return informer

    @cached_property
    def pods(self) -> Store[Pod]:
        """All of them: an annotation cannot be selected by, and a gang competes with every pod."""
        return self._watch(resources.PODS, Pod)

    @cached_property
    def drained_pods(self) -> list[Store[Pod]]:
        if "pods" in vars(self):
            return [self.pods]
        return [
            self._watch(resources.PODS, Pod, labels=f"{key}=true") for key in drain_keys.OPT_INS
        ]

    @cached_property
    def namespaces(self) -> Store[Object]:
        return self._watch(resources.NAMESPACES, Object)

    @cached_property
    def services(self) -> Store[Service]:
        if not self._config.mesh.consul_address:
            return Store()
        return self._watch(resources.SERVICES, Service)

    @cached_property
    def kusionstack(self) -> Store[WebhookConfiguration]:
        return self._watch(resources.VALIDATING_WEBHOOKS, WebhookConfiguration, keep=is_operators)

    @cached_property
    def validating(self) -> Store[Webhooks]:
        return self._watch(resources.VALIDATING_WEBHOOKS, Webhooks)

    @cached_property
    def leader(self) -> LeaderWatch:
        where = {"namespace": self._config.namespace, "fields": f"metadata.name={LEADER_LEASE}"}
        leases = self._watch(resources.LEASES, Lease, **where)
        return LeaderWatch(leases, self.client, home=self._config.namespace)

    @cached_property
    def agents(self) -> Agents:
        where = {"namespace": self._config.namespace, "labels": liveness_keys.AGENT_LABEL}
        return Agents(self._watch(resources.LEASES, Lease, **where))

    @cached_property
    def groups(self) -> Store[PodGroup]:
        return self._watch(POD_GROUPS, PodGroup, optional=True)

    @cached_property
    def presence(self) -> Presence:
        presence = Presence(self._config.gang, self.client)
        self._informers += [presence.crd, presence.schedulers]
        return presence

    @cached_property
    def workloads(self) -> Workloads:
        workloads = Workloads(self.client)
        self._informers += workloads.informers.values()
        return workloads

    @cached_property
    def capacity(self) -> Capacity:
        return Capacity(
            self._watch(resources.NODES, Node),
            self._watch(QUEUES, Queue, optional=True),
            self._watch(resources.RESOURCE_QUOTAS, ResourceQuota),
            self._watch(resources.PRIORITY_CLASSES, PriorityClass),
        )

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for informer in self._informers:
                stack.enter_context(informer.borrowed())
            yield

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(informer.run())

    def unready(self) -> str | None:
        waiting = [each.resource.plural for each in self._informers if not each.listed]
        return f"waiting for a list of {', '.join(waiting)}" if waiting else None

    async def synced(self) -> None:
        for informer in self._informers:
            await informer.synced.wait()

    async def refresh(self) -> None:
        await asyncio.gather(*(informer.refresh() for informer in self._informers))
