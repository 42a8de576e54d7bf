"""Finds and removes what Consul still holds for pods that are gone. `uninstall` uses it too."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

import msgspec

from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.text import is_object_name
from podsteward.features.mesh.backends import Catalog, Registry, Site
from podsteward.features.mesh.consul import Consul, route
from podsteward.features.mesh.rules.annotations import NAME
from podsteward.features.mesh.rules.entries import (
    CLUSTER_META,
    Entry,
    Listing,
    Node,
    Registrations,
    Token,
)
from podsteward.features.mesh.rules.naming import PROXY_SUFFIX
from podsteward.features.mesh.rules.registration import belongs, proxies_first
from podsteward.features.mesh.settings import MeshSettings
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS
from podsteward.runtime.store import Store

IsGone: TypeAlias = Callable[[Key, str], Awaitable[bool]]  # A pod's key and its UID.


class PodLookup:
    """PodLookup tells whether the pod behind an entry or a token is gone."""

    def __init__(self, settings: MeshSettings, client: Client, pods: Store[Pod]) -> None:
        self._settings, self._client, self._pods = settings, client, pods

    def suspects(self, key: Key, uid: str) -> bool:
        pod = self._pods.get(key)
        return pod is None or pod.uid != uid or not belongs(pod, self._settings)

    async def is_gone(self, key: Key, uid: str) -> bool:
        """Return whether the pod is out of the mesh, which it is too while it has lost its address."""
        if not self.suspects(key, uid):
            return False
        pod = await self._living(key, uid)
        return pod is None or not belongs(pod, self._settings)

    async def has_ended(self, key: Key, uid: str) -> bool:
        """Return whether the pod has ended for good, so that its token can go.

        An entry can be put back, but a running proxy never logs in again.
        """
        return self.suspects(key, uid) and await self._living(key, uid) is None

    async def _living(self, key: Key, uid: str) -> Pod | None:
        """Read the pod from the API server, unless it has ended.

        A cache may be behind, so the API server has the last word. Raises if it gives none.
        """
        pod = await self._client.find(PODS.at(*key), Pod) if all(map(is_object_name, key)) else None
        return pod if pod and pod.uid == uid and not pod.finished else None


class OrphanCollector:
    """OrphanCollector finds and removes the entries, nodes and tokens of pods that are gone."""

    def __init__(self, consul: Consul, cluster: str, is_gone: IsGone) -> None:
        self._consul, self._cluster, self._is_gone = consul, cluster, is_gone

    async def survey(self) -> dict[Site, list[Entry]]:
        """List all our entries in Consul, by where they can be removed."""
        sites: dict[Site, list[Entry]] = {}
        ours = {"node-meta": f"{CLUSTER_META}:{self._cluster}"}
        for node in await self._consul.get(route("catalog/nodes"), list[Node], ours):
            sites[Site("catalog", node.node)] = []
        ours = {"filter": f'Service.Meta["{CLUSTER_META}"] == "{self._cluster}"'}
        for name in await self._consul.get(route("catalog/services"), dict[str, msgspec.Raw]):
            if not NAME.fullmatch(name.removesuffix(PROXY_SUFFIX)):
                continue  # Consul takes any name, and its routes do not. We write no such name.
            for each in await self._consul.get(route("health/service", name), list[Listing], ours):
                if each.service.ours(self._cluster):
                    # A live agent would put back what we took from the catalog.
                    agent, listed = (
                        Site("agent", each.node.address),
                        Site("catalog", each.node.node),
                    )
                    sites.setdefault(agent if each.agent_alive else listed, []).append(each.service)
        return sites

    async def remove_entries(self, registry: Registry, held: Registrations) -> int:
        gone: dict[str, bool] = {}
        removed = 0
        for entry in proxies_first(e for e in held.entries.values() if e.ours(self._cluster)):
            if entry.uid not in gone:
                gone[entry.uid] = await self._is_gone(entry.pod, entry.uid)
            if gone[entry.uid]:
                await registry.remove(entry)
                del held.entries[entry.id]
                removed += 1
        return removed

    async def remove_node(self, registry: Registry, held: Registrations) -> None:
        if isinstance(registry, Catalog) and held.node and not held.entries:
            await registry.remove_if_empty()

    async def remove_tokens(self, auth_method: str, has_ended: IsGone) -> None:
        """Delete the tokens of pods that have ended.

        An auth method trusts one API server, so its tokens are all of this cluster.
        """
        query = {"authmethod": auth_method}
        for token in await self._consul.get(route("acl/tokens"), list[Token], query):
            holder = token.holder() if token.auth_method == auth_method else None
            if holder and await has_ended(*holder):
                await self._consul.call("DELETE", route("acl/token", token.accessor))
