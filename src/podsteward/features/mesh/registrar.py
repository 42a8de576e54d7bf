"""Brings one site in Consul into line with its pods."""

from collections.abc import Collection
from contextlib import suppress

from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.mesh.backends import Registry, Site, open_registry
from podsteward.features.mesh.consul import Consul, ConsulError, route
from podsteward.features.mesh.ghosts import Ghosts
from podsteward.features.mesh.rules.entries import DIGEST_META, Entry, Holdings, Listing
from podsteward.features.mesh.rules.health import awaits_release, health_of, holding, releasing
from podsteward.features.mesh.rules.naming import PROXY_SUFFIX, Service, registered
from podsteward.features.mesh.rules.registration import Pair, plan_entries, recording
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
        try:
            await self._update(site, pods)
        except (ApiError, ConsulError):
            with suppress(ApiError, ConsulError):  # The servers may know that the agent is dead.
                await self._release(pods)
            raise
        return await self._release(pods)

    async def _update(self, site: Site, pods: Collection[Pod]) -> None:
        registry = open_registry(self._consul, site, self._cluster)
        held = await registry.read()
        # One pod's trouble holds up no other. It is raised at the end, for a retry.
        failure: Exception | None = None
        try:
            await self._ghosts.remove_entries(registry, held)
        except ApiError as error:
            failure = error
        for pod in sorted(pods, key=lambda pod: (pod.created, pod.key)):
            try:
                await self._write(pod, registry, held)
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

    async def _write(self, pod: Pod, registry: Registry, held: Holdings) -> None:
        services = self._services[pod.namespace]
        plan = plan_entries(pod, services, held, self._settings, cluster=self._cluster)
        if plan.notice and pod.active:
            self._events.record(PODS, pod, plan.notice, once=True)
        for entry in plan.remove:
            await registry.remove(entry)
            del held.entries[entry.id]
        pair, entries, health = plan.pair, self._entries(pod, held), health_of(pod)
        notes = recording(pod, pair) if pair else {}
        if hold := holding(pod, now=clock.now()) if pair or entries else {}:
            metadata = pod.unchanged | {"annotations": notes | hold}  # Unless its gate has closed.
            await self._client.patch(PODS.at(*pod.key), {"metadata": metadata})
        elif notes:
            metadata = {"uid": pod.uid, "annotations": notes}
            await self._client.patch(PODS.at(*pod.key), {"metadata": metadata})
        for entry in entries:  # First, as Consul may refuse a new definition.
            await registry.set_health(pod, entry, health, held)
        if pair and not _whole(pod, pair, registry, held):
            await registry.register(pod, pair, health, held)
            for fields in (pair.service, pair.proxy):
                held.entries[fields["ID"]] = Entry(fields["ID"], meta=fields["Meta"])

    async def _release(self, pods: Collection[Pod]) -> bool:
        """Only the servers' word counts: they are whom callers ask. Says whether a hold stays."""
        waiting = False
        for pod in filter(awaits_release, pods):
            if await self._passing(pod):
                waiting = True
                continue
            with suppress(NotFound):
                await self._client.patch(PODS.at(*pod.key), releasing(pod))
        return waiting

    async def _passing(self, pod: Pod) -> bool:
        record, query = registered(pod), {"filter": f'Service.Meta["pod-uid"] == "{pod.uid}"'}
        for name in (record.service, record.service + PROXY_SUFFIX) if record else ():
            listed = await self._consul.get(route("health/service", name), list[Listing], query)
            if any(each.service.uid == pod.uid and each.passing for each in listed):
                return True
        return False

    def _entries(self, pod: Pod, held: Holdings) -> list[Entry]:
        return [e for e in held.entries.values() if e.uid == pod.uid and e.ours(self._cluster)]


def _whole(pod: Pod, pair: Pair, registry: Registry, held: Holdings) -> bool:
    entries = (held.entries.get(fields["ID"]) for fields in (pair.service, pair.proxy))
    return all(each and each.get(DIGEST_META) == pair.digest for each in entries) and all(
        each in held.checks for each in registry.check_ids(pod, pair.service["ID"])
    )
