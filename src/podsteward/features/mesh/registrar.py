"""Brings one site in Consul into line with its pods."""

from collections.abc import Collection

from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.mesh.backends import Registry, Site, open_registry
from podsteward.features.mesh.consul import Consul, ConsulError, route
from podsteward.features.mesh.ghosts import Ghosts
from podsteward.features.mesh.rules.entries import DIGEST_META, Entry, Holdings, Listing
from podsteward.features.mesh.rules.health import awaits_release, health_of, holding, releasing
from podsteward.features.mesh.rules.registration import PROXY_SUFFIX, Pair, Service, plan_entries
from podsteward.features.mesh.settings import MeshSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, NotFound
from podsteward.kube.resources import PODS
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.store import Index


class Registrar:
    def __init__(
        self,
        settings: MeshSettings,
        *,
        cluster: str,
        consul: Consul,
        client: Client,
        events: Recorder,
        services: Index[Service],
        ghosts: Ghosts,
    ) -> None:
        self._settings, self._cluster, self._consul = settings, cluster, consul
        self._client, self._events, self._services, self._ghosts = client, events, services, ghosts

    async def sync(self, site: Site, pods: Collection[Pod]) -> bool:
        """Whether a drain still waits for the servers to hear what the site has been told."""
        registry = open_registry(self._consul, site, self._cluster)
        held = await registry.read()
        # One pod's trouble holds up no other. It is raised at the end, for a retry.
        failure: Exception | None = None
        waiting = False
        try:
            await self._ghosts.remove_entries(registry, held)
        except ApiError as error:
            failure = error
        for pod in sorted(pods, key=lambda pod: (pod.created, pod.key)):
            try:
                await self._write(pod, registry, held)
                waiting |= awaits_release(pod) and not await self._release(pod, held)
            except NotFound:
                pass
            except ApiError as error:
                failure = error
            except ConsulError as error:
                if not error.code:
                    raise
                notice = Notice("ConsulRefused", str(error), warning=True)
                self._events.record(PODS, pod, notice, once=True)
                failure = error
        if failure:
            raise failure
        if not pods:
            await self._ghosts.remove_node(registry, held)
        return waiting

    async def _write(self, pod: Pod, registry: Registry, held: Holdings) -> None:
        services = self._services[pod.namespace]
        plan = plan_entries(pod, services, held, self._settings, cluster=self._cluster)
        if plan.notice and pod.active:
            self._events.record(PODS, pod, plan.notice, once=True)
        for entry in plan.remove:
            await registry.remove(entry)
            del held.entries[entry.id]
        if (plan.pair or self._entries(pod, held)) and (hold := holding(pod, now=clock.now())):
            await self._client.patch(PODS.at(*pod.key), hold)
        health = health_of(pod)
        if (pair := plan.pair) and not _whole(pod, pair, registry, held):
            await registry.register(pod, pair, health, held)
            for fields, suffix in ((pair.service, ""), (pair.proxy, PROXY_SUFFIX)):
                entry = Entry(
                    fields["ID"], pair.name + suffix, fields.get("Kind", ""), fields["Meta"]
                )
                held.entries[entry.id] = entry
            return
        for entry in self._entries(pod, held):
            await registry.set_health(pod, entry, health, held)

    async def _release(self, pod: Pod, held: Holdings) -> bool:
        """Only the servers' word counts: they are whom callers ask."""
        query = {"filter": f'Service.Meta["pod-uid"] == "{pod.uid}"'}
        for entry in self._entries(pod, held):
            path = route("health/service", entry.service)
            listed = await self._consul.get(path, list[Listing], query)
            if any(each.service.uid == pod.uid and each.passing for each in listed):
                return False
        await self._client.patch(PODS.at(*pod.key), releasing(pod))
        return True

    def _entries(self, pod: Pod, held: Holdings) -> list[Entry]:
        return [e for e in held.entries.values() if e.uid == pod.uid and e.ours(self._cluster)]


def _whole(pod: Pod, pair: Pair, registry: Registry, held: Holdings) -> bool:
    entries = (held.entries.get(fields["ID"]) for fields in (pair.service, pair.proxy))
    return all(each and each.get(DIGEST_META) == pair.digest for each in entries) and all(
        each in held.checks for each in registry.check_ids(pod, pair.service["ID"])
    )
