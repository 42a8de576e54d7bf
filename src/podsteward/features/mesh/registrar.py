"""Brings one site in Consul into line with its pods."""

from collections.abc import Collection
from contextlib import suppress
from itertools import islice

from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.mesh.backends import Registry, Site, open_registry
from podsteward.features.mesh.consul import Consul, ConsulError, route
from podsteward.features.mesh.names import Names
from podsteward.features.mesh.orphans import OrphanCollector
from podsteward.features.mesh.rules.entries import DIGEST_META, Entry, Listing, Registrations
from podsteward.features.mesh.rules.health import (
    awaits_release,
    health_of,
    hold_annotations,
    may_stay_passing,
    releasing,
)
from podsteward.features.mesh.rules.naming import PROXY_SUFFIX, Service, registered_names
from podsteward.features.mesh.rules.registration import Pair, plan_entries, recording
from podsteward.features.mesh.settings import MeshSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, NotFound
from podsteward.kube.resources import PODS
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.store import Index

_PEERS_ASKED = 3  # A large service's whole list would be megabytes, for each pod that leaves.


class PartialFailure(ConsulError):
    """PartialFailure is one write that failed. The site's other pods have been served."""


class Refusal(PartialFailure):
    """Refusal is one write that Consul turned down."""


class Registrar:
    """Registrar registers the pods of one site, and releases their holds."""

    def __init__(
        self,
        settings: MeshSettings,
        *,
        cluster: str,
        consul: Consul,
        client: Client,
        events: Recorder,
        services: Index[Service],
        serving: Index[Pod],
        orphans: OrphanCollector,
        names: Names,
    ) -> None:
        """`services` are by namespace, and the pods that are `serving` by their name in Consul."""
        self._settings, self._cluster, self._consul = settings, cluster, consul
        self._client, self._events, self._orphans = client, events, orphans
        self._services, self._serving, self._names = services, serving, names
        self.kept_out: set[Key] = set()  # Pods that have or dial a name of another namespace.

    async def sync(self, site: Site, pods: Collection[Pod]) -> bool:
        """Update a site, and return whether a drain still waits for the servers to hear of it."""
        try:
            await self._update(site, pods)
        except (ApiError, ConsulError) as error:
            with suppress(ApiError, ConsulError):  # The servers may know that the agent is dead.
                await self._release(pods, denied=is_denial(error))
            raise
        return await self._release(pods, denied=False)

    async def _update(self, site: Site, pods: Collection[Pod]) -> None:
        registry = open_registry(self._consul, site, self._cluster)
        held = await registry.read()
        # One pod's trouble holds up no other. It is raised at the end, for a retry.
        failures: list[Exception] = []
        try:
            await self._orphans.remove_entries(registry, held)
        except (ApiError, ConsulError) as error:
            failures.append(_deferred(error))
        for pod in sorted(pods, key=lambda pod: (pod.created, pod.key)):
            try:
                await self._write(pod, registry, held)
            except NotFound:
                pass
            except (ApiError, ConsulError) as error:
                failures.append(_deferred(error))
                if isinstance(error, ConsulError):
                    self._events.record(PODS, pod, notice_of(error), once=True)
        if failures:
            raise max(failures, key=is_denial)
        if not pods:
            await self._orphans.remove_node(registry, held)

    async def _write(self, pod: Pod, registry: Registry, held: Registrations) -> None:
        if await self._stays_passing(pod, held):
            return
        services = self._services[pod.namespace]
        plan = plan_entries(
            pod, services, held, self._settings, cluster=self._cluster, holder_of=self._names.holder
        )
        is_kept_out = plan.notice is not None and plan.notice.reason == "NameTaken"
        (self.kept_out.add if is_kept_out else self.kept_out.discard)(pod.key)
        for pair in plan.pairs:
            await self._names.record(self._client, pair.name, pod.namespace)
        if plan.notice and pod.active:
            self._events.record(PODS, pod, plan.notice, once=True)
        for entry in plan.remove:
            await registry.remove(entry)
            del held.entries[entry.id]
        entries, health = self._entries(pod, held), health_of(pod)
        notes = {key: text for pair in plan.pairs for key, text in recording(pod, pair).items()}
        if hold := hold_annotations(pod, now=clock.now()) if plan.pair or entries else {}:
            # Unless its gate has closed.
            metadata = pod.preconditions | {"annotations": notes | hold}
            await self._client.patch(PODS.at(*pod.key), {"metadata": metadata})
        elif notes:
            metadata = {"uid": pod.uid, "annotations": notes}
            await self._client.patch(PODS.at(*pod.key), {"metadata": metadata})
        for entry in entries:  # First, as Consul may refuse a new definition.
            await registry.set_health(pod, entry, health, held)
        for pair in plan.pairs:
            if _whole(pod, pair, registry, held):
                continue
            await registry.register(pod, pair, health, held)
            for fields in (pair.service, pair.proxy):
                held.entries[fields["ID"]] = Entry(fields["ID"], meta=fields["Meta"])

    async def _stays_passing(self, pod: Pod, held: Registrations) -> bool:
        """Return whether a leaving pod stays passing, until Consul lists its replacement.

        The replacement may be on another site, whose turn has not come.
        """
        if not (may_stay_passing(pod, now=clock.now()) and self._entries(pod, held)):
            return False
        names = registered_names(pod)
        others = list(islice(self._serving[names[0]], _PEERS_ASKED)) if names else []
        for other in others:
            shared = (name for name in names if name in registered_names(other))
            listed = [await self._listed(other, name + PROXY_SUFFIX) for name in shared]
            if all(any(each.passing for each in service) for service in listed):
                return False
        return bool(others)

    async def _release(self, pods: Collection[Pod], *, denied: bool) -> bool:
        """Release the holds of pods that the servers no longer show as passing.

        Return whether any stays.
        """
        waiting = False
        for pod in filter(awaits_release, pods):
            names = [name + end for name in registered_names(pod) for end in ("", PROXY_SUFFIX)]
            listed = [each for name in names for each in await self._listed(pod, name)]
            # A token that may not write may not read either, and is then shown an empty list.
            if any(each.passing for each in listed) or (denied and not listed):
                waiting = True
                continue
            with suppress(NotFound):
                await self._client.patch(PODS.at(*pod.key), releasing(pod))
        return waiting

    async def _listed(self, pod: Pod, name: str) -> list[Listing]:
        query = {"filter": f'Service.Meta["pod-uid"] == "{pod.uid}"'}
        listed = await self._consul.get(route("health/service", name), list[Listing], query)
        return [each for each in listed if each.service.uid == pod.uid]

    def _entries(self, pod: Pod, held: Registrations) -> list[Entry]:
        return [e for e in held.entries.values() if e.uid == pod.uid and e.ours(self._cluster)]


def notice_of(error: ConsulError) -> Notice:
    if error.transient:
        return Notice("ConsulUnavailable", f"Will retry: {error}", warning=True)
    return Notice("ConsulRefused", str(error), warning=True)


def is_denial(error: Exception) -> bool:
    return isinstance(error, ConsulError) and error.code == 403


def _deferred(error: ApiError | ConsulError) -> Exception:
    """Return an error to raise after the other pods, or raise one that cannot wait.

    Where no answer came, the site's next pod would only wait as long again, and after a 429 it
    would add to the load. A 500 may be about this pod alone.
    """
    if isinstance(error, ApiError):
        return error
    if error.code in (0, 429):
        raise error
    return (PartialFailure if error.transient else Refusal)(str(error), code=error.code)


def _whole(pod: Pod, pair: Pair, registry: Registry, held: Registrations) -> bool:
    entries = (held.entries.get(fields["ID"]) for fields in (pair.service, pair.proxy))
    return all(each and each.get(DIGEST_META) == pair.digest for each in entries) and all(
        each in held.checks for each in registry.check_ids(pod, pair.service["ID"])
    )
