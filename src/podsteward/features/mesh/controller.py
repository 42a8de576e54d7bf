"""Decides when a site is looked at. A site is one key, so a dead agent delays only its own pods."""

import asyncio
from datetime import datetime, timedelta
from typing import Literal

from prometheus_client import Gauge

from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.mesh import images
from podsteward.features.mesh.backends import Site, site_at
from podsteward.features.mesh.consul import Consul, ConsulError, route
from podsteward.features.mesh.names import Names
from podsteward.features.mesh.orphans import OrphanCollector, PodLookup
from podsteward.features.mesh.registrar import PartialFailure, Registrar, is_denial
from podsteward.features.mesh.report import Report
from podsteward.features.mesh.rules.entries import Server
from podsteward.features.mesh.rules.health import awaits_release, health_of
from podsteward.features.mesh.rules.naming import Service, registered
from podsteward.features.mesh.rules.registration import belongs
from podsteward.features.mesh.settings import MeshSettings
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS
from podsteward.runtime import clock, metrics
from podsteward.runtime.events import Recorder
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.store import Store

WORKERS = 128  # Most wait on the network, and each dead agent ties one up for a few seconds.
_ASK_AGAIN = timedelta(seconds=0.25)
_ASK_AGAIN_IF_REFUSED_SECONDS = 1
_TOKEN_DELAY_SECONDS = 2  # Consul lists every token at once, so one pass serves a whole rollout.

_PODS = metrics.GaugeByNamespace("podsteward_mesh_pods", "Injected pods that belong in Consul.")
_FAILING = Gauge("podsteward_mesh_failing_nodes", "Nodes whose entries in Consul may be stale.")
_DOWN = Gauge("podsteward_consul_unreachable", "1 while the sweep cannot read Consul.")


class MeshController:
    """MeshController keeps Consul's entries in step with the injected pods."""

    def __init__(
        self,
        settings: MeshSettings,
        *,
        home: str,
        cluster: str,
        consul: Consul,
        client: Client,
        events: Recorder,
        pods: Store[Pod],
        services: Store[Service],
        names: Names,
    ) -> None:
        self._settings, self._events, self._pods, self._services = settings, events, pods, services
        self._by_site = pods.index(self._place)
        self._by_namespace = pods.index(lambda pod: pod.namespace if self._place(pod) else None)
        self._serving = pods.index(self._serves_as)
        self._names, self._consul = names, consul
        self._lookup = PodLookup(settings, client, pods)
        self._orphans = OrphanCollector(consul, cluster, self._lookup.is_gone)
        self._report = Report(client, home, every=settings.sweep_seconds)
        self._registrar = Registrar(
            settings,
            cluster=cluster,
            consul=consul,
            client=client,
            events=events,
            services=services.index(lambda service: service.namespace),
            serving=self._serving,
            orphans=self._orphans,
            names=names,
        )
        self._sites: WorkQueue[Site] = WorkQueue("mesh", self._reconcile, workers=WORKERS)
        self._sweeps: WorkQueue[Literal["entries", "tokens"]] = WorkQueue(
            "mesh-sweep", self._sweep, workers=2
        )
        self._with_orphans: set[Site] = set()  # Worth a retry even with no pod left.
        self._failing: dict[Site, ConsulError] = {}
        self._news: dict[Site, set[Key]] = {}  # Pods with changes that Consul has not heard.

    async def run(self) -> None:
        self._pods.subscribe(self._pod_changed)
        self._services.subscribe(self._service_changed)
        self._names.leases.subscribe(self._name_may_be_free)
        self._names.namespaces.subscribe(self._name_may_be_free)
        self._sweeps.add("entries")
        gauges = {
            _PODS: lambda: (p.namespace for place in self._by_site for p in self._by_site[place]),
            _FAILING: lambda: len(self._failing),
            _DOWN: lambda: bool(self._report.fault),
        }
        with metrics.reporting(gauges):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._sites.run())
                tasks.create_task(self._sweeps.run())

    def _site(self, pod: Pod) -> Site:
        return site_at(self._settings.backend, node=pod.spec.node_name, host=pod.status.host_ip)

    def _place(self, pod: Pod) -> str | None:
        return self._site(pod).place or None if belongs(pod, self._settings) else None

    def _serves_as(self, pod: Pod) -> str | None:
        record = registered(pod) if self._place(pod) and health_of(pod).passing else None
        return record.service if record else None

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and self._is_ready_agent(new) and self._by_site[self._site(new).place]:
            self._sites.add(self._site(new))  # It may have come back without its data.
        stays = new is not None and self._place(new) is not None
        if old and self._place(old) and not (new and stays and new.uid == old.uid):
            self._with_orphans.add(self._site(old))
            self._sites.add(self._site(old))
            self._sweeps.add_after("tokens", _TOKEN_DELAY_SECONDS)
            self._name_may_be_free()
        if new and stays and (old is None or _facts(old) != _facts(new)):
            self._news.setdefault(self._site(new), set()).add(new.key)
            self._sites.add(self._site(new))

    def _name_may_be_free(self, *_: object) -> None:
        for key in list(self._registrar.kept_out):
            if (pod := self._pods.get(key)) and self._place(pod):
                self._sites.add(self._site(pod))
            else:
                self._registrar.kept_out.discard(key)

    def _is_ready_agent(self, pod: Pod) -> bool:
        return (
            self._settings.backend == "agent"
            and self._settings.agent_selector.items() <= pod.labels.items()
            and pod.status.phase == "Running"
            and pod.ready
        )

    def _service_changed(self, old: Service | None, new: Service | None) -> None:
        for service in filter(None, (old, new)):
            for pod in filter(service.selects, self._by_namespace[service.namespace]):
                self._sites.add(self._site(pod))

    async def _reconcile(self, site: Site) -> datetime | None:
        pods = list(self._by_site[site.place]) if site.backend == self._settings.backend else []
        news = self._news.pop(site, set())
        if not pods and site not in self._with_orphans:
            self._failing.pop(site, None)
            return None
        try:
            waiting = await self._registrar.sync(site, pods)
        except PartialFailure as error:
            self._failing[site] = error
            if any(map(awaits_release, pods)):  # No drain waits out a neighbour's back-off.
                self._sites.add_after(site, _ASK_AGAIN_IF_REFUSED_SECONDS)
            raise
        except ConsulError as error:
            self._failing[site] = error
            notice = Notice("ConsulUnavailable", f"Will retry: {error}", warning=True)
            for pod in pods:
                if pod.key in news:
                    self._events.record(PODS, pod, notice, once=True)
            raise
        self._failing.pop(site, None)
        return clock.now() + _ASK_AGAIN if waiting else None

    async def _sweep(self, what: Literal["entries", "tokens"]) -> datetime | None:
        if what == "tokens":
            if self._settings.auth_method:
                await self._orphans.remove_tokens(
                    self._settings.auth_method, self._lookup.has_ended
                )
            return None
        earlier = set(self._with_orphans)
        try:
            listed = await self._orphans.survey()
            servers = await self._consul.get(route("catalog/service/consul"), list[Server])
        except ConsulError as error:
            await self._report.tell(str(error))
            raise
        # A token with no rights is shown an empty Consul, and only its writes are refused.
        denials = (str(error) for error in self._failing.values() if is_denial(error))
        version = images.oldest((each.service_meta or {}).get("version", "") for each in servers)
        await self._report.tell("" if listed else next(denials, ""), version)
        with_orphans = {
            site
            for site, entries in listed.items()
            if not entries or any(self._lookup.suspects(e.pod, e.uid) for e in entries)
        }
        self._with_orphans = (self._with_orphans - earlier) | with_orphans
        for site in (
            *with_orphans,
            *(Site(self._settings.backend, each) for each in self._by_site),
        ):
            self._sites.add(site)
        self._sweeps.add("tokens")
        return clock.now() + timedelta(seconds=self._settings.sweep_seconds)


def _facts(pod: Pod) -> tuple[object, ...]:
    """Return all that a pod's entries and its hold depend on."""
    where = (pod.uid, pod.status.pod_ip, pod.status.host_ip, pod.labels, pod.annotations)
    return (*where, health_of(pod), awaits_release(pod))
