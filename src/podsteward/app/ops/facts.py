"""What `status` and `explain` read, and each feature's account from it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any, TypeVar

from podsteward.app.config import Config
from podsteward.app.process import running
from podsteward.core.account import Account
from podsteward.core.lease import Lease
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.features.drain.rules import account as drain
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.rules import account as gang
from podsteward.features.gang.rules.membership import group_of
from podsteward.features.gang.rules.objects import PodGroup
from podsteward.features.liveness import keys as liveness_keys
from podsteward.features.liveness.rules import account as liveness
from podsteward.features.liveness.rules.restart import paused
from podsteward.features.mesh import keys as mesh_keys
from podsteward.features.mesh.rules import account as mesh
from podsteward.features.mesh.rules.naming import Service
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden, NotFound
from podsteward.kube.resources import LEASES, NAMESPACES, PODS, SERVICES, Resource
from podsteward.runtime.informer import Informer
from podsteward.runtime.store import Store

T = TypeVar("T", bound=Object)

# Accounts that only say that a feature did nothing. The mode then gives the better reason.
_UNTOUCHED = ("NotOptedIn", "Missed", "WithKubelet", "NamespaceDenied", "LeftToOthers")


class Facts:
    def __init__(
        self, client: Client, config: Config, namespace: str, view: type[Pod] = Pod
    ) -> None:
        self.config, self._client = config, client
        self.unread: list[str] = []  # Kinds that this user may not list.
        self._sources: list[tuple[Store[Any], Resource, type[Object], str]] = []
        self.pods = self._source(PODS, view, namespace)
        self.groups = self._source(POD_GROUPS, PodGroup, namespace)
        self._leases = self._source(LEASES, Lease, config.namespace)
        self._namespaces = self._source(NAMESPACES, Object, "")
        self._services = self._source(SERVICES, Service, namespace).index(lambda s: s.namespace)
        self._agents = self._leases.index(
            lambda lease: (
                lease.spec.holder_identity if liveness_keys.AGENT_LABEL in lease.labels else None
            )
        )

    def _source(self, resource: Resource, view: type[T], namespace: str) -> Store[T]:
        store: Store[T] = Store()
        self._sources.append((store, resource, view, namespace))
        return store

    async def read(self) -> None:
        async def fill(
            store: Store[Any], resource: Resource, view: type[Object], within: str
        ) -> None:
            try:
                store.swap(
                    {e.key: e for e in await self._client.list_all(resource.at(within), view)}
                )
            except NotFound:
                pass  # There is no such CRD.
            except Forbidden:
                if resource is PODS:
                    raise
                self.unread.append(resource.plural)

        await asyncio.gather(*(fill(*source) for source in self._sources))

    @asynccontextmanager
    async def following(self) -> AsyncIterator[Callable[[], Exception | None]]:
        """Keep what `read` found up to date. The block gets a way to ask why it is not."""
        informers = []
        for store, resource, view, within in self._sources:
            if resource.plural not in self.unread:
                informer = Informer(self._client, resource, view, namespace=within, optional=True)
                informers.append((store, informer))
        async with running(*(informer.run for _, informer in informers)):
            for store, informer in informers:
                await informer.synced.wait()
                store.swap({})
                informer.subscribe(_mirror(store))
            yield lambda: next((each.failure for _, each in informers if each.failure), None)

    def accounts(self, pod: Pod, now: datetime) -> list[Account]:
        config = self.config
        group = self.groups.get((pod.namespace, group_of(pod, config.gang) or ""))
        report = self._leases.get((config.namespace, mesh_keys.LEASE)) or Lease()
        agents = self._agents[pod.spec.node_name]
        holders = (self._namespaces.get(("", name)) for name in (pod.namespace, config.namespace))
        found = (
            gang.account_of(pod, group, config.gang),
            mesh.account_of(
                pod,
                self._services[pod.namespace],
                config.mesh,
                fault=report.annotations.get(mesh_keys.FAULT, ""),
            ),
            liveness.account_of(
                pod,
                config.liveness,
                agent_live="leases" in self.unread or any(now < each.expires for each in agents),
                paused=config.liveness.paused or any(map(paused, (pod, *holders))),
                excluded=pod.namespace in config.exempt,
                now=now,
            ),
            drain.account_of(pod, config.drain, now=now),
        )
        return [self._by_mode(each, pod.namespace) for each in found]

    def _by_mode(self, account: Account, namespace: str) -> Account:
        name = account.feature
        mode = self.config.features[name].mode_in(namespace)
        if account.state not in _UNTOUCHED and (account.state != "Released" or mode == "enforce"):
            return account
        if namespace in self.config.exempt:
            return Account(name, "Exempt", f"podsteward leaves the namespace {namespace} alone")
        if name == "mesh" and not self.config.mesh.consul_address:
            return Account(name, "Off", "mesh is off, as no mesh.consulAddress is set")
        if mode == "enforce" or (mode == "audit" and account.state not in ("Missed", "Released")):
            return account
        advice = f"set {name}.mode, or {name}.namespaceModes, to enforce"
        return Account(name, mode.title(), f"its mode is {mode} in this namespace", advice=advice)


def _mirror(store: Store[Any]) -> Callable[[Object | None, Object | None], None]:
    return lambda old, new: store.put((new or old or Object()).key, new)
