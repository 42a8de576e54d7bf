"""The two places where entries live: a node's own agent, or a virtual node in the catalog."""

from typing import NamedTuple, Protocol

import msgspec

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.features.mesh import keys
from podsteward.features.mesh.consul import Consul, route
from podsteward.features.mesh.rules.entries import CLUSTER_META, Check, Entry, Node, Registrations
from podsteward.features.mesh.rules.health import Health
from podsteward.features.mesh.rules.naming import PROXY_SUFFIX
from podsteward.features.mesh.rules.registration import Pair
from podsteward.features.mesh.settings import Backend


class Site(NamedTuple):
    backend: Backend
    place: str  # The agent's host, or the name of the catalog's node.


def site_at(backend: Backend, *, node: str, host: str) -> Site:
    return Site(backend, host if backend == "agent" else f"{node}-virtual")


class Registry(Protocol):
    async def read(self) -> Registrations: ...

    def check_ids(self, pod: Pod, identity: str) -> list[str]:
        """List every check that a whole registration has."""

    async def register(self, pod: Pod, pair: Pair, health: Health, held: Registrations) -> None: ...

    async def set_health(self, pod: Pod, entry: Entry, health: Health, held: Registrations) -> None:
        """Bring an entry's health up to date, writing only what differs."""

    async def remove(self, entry: Entry) -> None: ...


def open_registry(consul: Consul, site: Site, cluster: str) -> Registry:
    if site.backend == "agent":
        return Agent(consul.agent(site.place))
    return Catalog(consul, site.place, cluster)


def _differs(check: Check | None, health: Health) -> bool:
    return check is not None and (check.status, check.output) != (health.status, health.output)


class Agent:
    """Agent is the Registry on one node's Consul agent."""

    def __init__(self, consul: Consul) -> None:
        self._consul = consul

    async def read(self) -> Registrations:
        return Registrations(
            await self._consul.get(route("agent/services"), dict[str, Entry]),
            await self._consul.get(route("agent/checks"), dict[str, Check]),
        )

    def check_ids(self, pod: Pod, identity: str) -> list[str]:
        proxy = f"service:{identity}{PROXY_SUFFIX}"
        return [f"{pod.namespace}/{identity}/kubernetes-health-check", f"{proxy}:1", f"{proxy}:2"]

    async def register(self, pod: Pod, pair: Pair, health: Health, held: Registrations) -> None:
        identity = pair.service["ID"]
        readiness, _, alias = self.check_ids(pod, identity)
        check = {
            "CheckID": readiness,
            "Name": "Kubernetes Health Check",
            "TTL": "100000h",
            "Status": health.status,
            "SuccessBeforePassing": 1,
            "FailuresBeforeCritical": 1,
        }
        checks = [
            self._listener(pod, identity, pair.proxy["Port"], health),
            {"CheckID": alias, "Name": "Destination Alias", "AliasService": identity},
        ]
        path = route("agent/service/register")
        await self._consul.put(path, pair.service | {"Name": pair.name, "Checks": [check]})
        await self._consul.put(
            path, pair.proxy | {"Name": pair.name + PROXY_SUFFIX, "Checks": checks}
        )
        await self._update(pod, identity, health, held)  # A check that was there keeps its status.

    async def set_health(self, pod: Pod, entry: Entry, health: Health, held: Registrations) -> None:
        """Update the service's check. The proxy follows it through the alias."""
        check = held.checks.get(self.check_ids(pod, entry.id)[0])
        if not entry.is_proxy and _differs(check, health):
            await self._update(pod, entry.id, health, held)

    async def _update(self, pod: Pod, identity: str, health: Health, held: Registrations) -> None:
        readiness, listener, _ = self.check_ids(pod, identity)
        proxy, check = held.entries.get(identity + PROXY_SUFFIX), held.checks.get(listener)
        if health.passing and proxy and check and check.status != "passing":
            # The agent last dialled before the proxy was up, and would not again for up to 10 s.
            # By then a rollout has drained the old pods. The kubelet has just seen it listen.
            await self._consul.put(route("agent/check/deregister", listener))
            fresh = self._listener(pod, identity, proxy.port or keys.PROXY_PORT, health)
            fresh |= {"ID": fresh.pop("CheckID"), "ServiceID": identity + PROXY_SUFFIX}
            await self._consul.put(route("agent/check/register"), fresh)
        update = {"Status": health.status, "Output": health.output}
        await self._consul.put(route("agent/check/update", readiness), update)

    def _listener(self, pod: Pod, identity: str, port: int, health: Health) -> Json:
        ip = pod.status.pod_ip
        return {
            "CheckID": self.check_ids(pod, identity)[1],
            "Name": "Proxy Public Listener",
            "TCP": f"{f'[{ip}]' if ':' in ip else ip}:{port}",
            "Interval": "10s",
            "DeregisterCriticalServiceAfter": "10m",
            "Status": health.status,
        }

    async def remove(self, entry: Entry) -> None:
        await self._consul.put(route("agent/service/deregister", entry.id))


class _NodeServices(msgspec.Struct, rename="pascal"):
    node: Node | None = None
    services: list[Entry] | None = None


class Catalog:
    """Catalog is the Registry on one virtual node in Consul's catalog."""

    def __init__(self, consul: Consul, node: str, cluster: str) -> None:
        self._consul, self._node, self._cluster = consul, node, cluster

    async def read(self) -> Registrations:
        body = await self._consul.call("GET", route("catalog/node-services", self._node))
        found = (
            _NodeServices() if body.strip() == b"null" else self._consul.decode(body, _NodeServices)
        )
        checks = await self._consul.get(route("health/node", self._node), list[Check])
        entries = {each.id: each for each in found.services or ()}
        return Registrations(entries, {each.id: each for each in checks}, found.node)

    def check_ids(self, pod: Pod, identity: str) -> list[str]:
        return [f"{pod.namespace}/{identity}{suffix}" for suffix in ("", PROXY_SUFFIX)]

    async def register(self, pod: Pod, pair: Pair, health: Health, held: Registrations) -> None:
        for fields, name in ((pair.service, pair.name), (pair.proxy, pair.name + PROXY_SUFFIX)):
            await self._write(pod, fields["ID"], health, Service=fields | {"Service": name})

    async def set_health(self, pod: Pod, entry: Entry, health: Health, held: Registrations) -> None:
        """Update the check on either entry, as callers look at the proxy's checks alone."""
        if _differs(held.checks.get(f"{pod.namespace}/{entry.id}"), health):
            await self._write(pod, entry.id, health)

    async def _write(self, pod: Pod, identity: str, health: Health, **service: Json) -> None:
        check = {
            "CheckID": f"{pod.namespace}/{identity}",
            "Name": "Kubernetes Readiness Check",
            "Type": "kubernetes-readiness",
            "ServiceID": identity,
            "Status": health.status,
            "Output": health.output,
        }
        node = {
            "Node": self._node,
            "Address": pod.status.host_ip or pod.status.pod_ip,
            "NodeMeta": {"synthetic-node": "true", CLUSTER_META: self._cluster},
            "SkipNodeUpdate": True,
        }
        await self._consul.put(route("catalog/register"), {**node, **service, "Check": check})

    async def remove(self, entry: Entry) -> None:
        await self._consul.put(
            route("catalog/deregister"), {"Node": self._node, "ServiceID": entry.id}
        )

    async def remove_if_empty(self) -> None:
        """Remove the node if it is ours and has no entries.

        Removing a node removes its services, and another cluster's node may have this name.
        """
        held = await self.read()
        ours = held.node and (held.node.meta or {}).get(CLUSTER_META) == self._cluster
        if ours and not held.entries:
            await self._consul.put(route("catalog/deregister"), {"Node": self._node})
