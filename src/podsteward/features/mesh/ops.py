"""Mesh's part in `preview`, `explain`, `status`, `check` and `uninstall`."""

from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from datetime import datetime

from podsteward.core.errors import Problem
from podsteward.core.lease import Lease
from podsteward.core.objects import Key, Metadata, Object, timestamp
from podsteward.core.pod import Pod
from podsteward.core.status import FeatureStatus
from podsteward.features.mesh import keys, names
from podsteward.features.mesh.backends import open_registry
from podsteward.features.mesh.consul import Consul, ConsulError, users_token
from podsteward.features.mesh.orphans import OrphanCollector, PodLookup
from podsteward.features.mesh.report import reports
from podsteward.features.mesh.rules.annotations import TRUE
from podsteward.features.mesh.rules.member import injected_by_us, namespace_allowed
from podsteward.features.mesh.rules.naming import Service
from podsteward.features.mesh.rules.status import status_of
from podsteward.features.mesh.settings import MeshSettings
from podsteward.kube.resources import LEASES, NAMESPACES, SERVICES
from podsteward.runtime import clock
from podsteward.runtime.cluster import Names
from podsteward.runtime.feature import Cleanup, Context, Explainer, Finding, Sample, logs_command
from podsteward.runtime.store import Store


def preview_warnings(settings: MeshSettings, pod: Metadata) -> Iterator[str]:
    if pod.annotations.get(keys.INJECT) in TRUE and settings.missing():
        yield f"{settings.missing()}; pass --config"


class MeshExplainer(Explainer):
    """MeshExplainer says how a pod stands in Consul, as far as Kubernetes can tell."""

    skipped_states = ("NotOptedIn", "NamespaceDenied", "LeftToOthers")
    covered_states = ("Injected", "Registering", "Member", "ConsulDown")
    uncovered_states = ("Abandoned", "Unregistered")

    def __init__(self, context: Context[MeshSettings]) -> None:
        self._settings, self._report = context.settings, (context.home, keys.LEASE)
        self._all_services = context.cluster.store(SERVICES, Service)
        self._services = self._all_services.index(lambda each: each.namespace)
        cluster, home = context.cluster, context.home
        self._leases = reports(cluster, home)
        self._names = names.Names(
            context.settings,
            home=home,
            leases=names.name_leases(cluster, home),
            namespaces=cluster.store(NAMESPACES, Object),
            pods=Store(),
        )

    def leaves_uncovered(self, status: FeatureStatus) -> bool:
        return status.reason in ("Open", "OpenOnPurpose") or super().leaves_uncovered(status)

    def needs(self, pods: Sequence[Pod], groups: Collection[str]) -> Names:
        return (
            {}
            if any(map(injected_by_us, pods))
            else dict.fromkeys((self._all_services, self._leases, self._names.leases), ())
        )

    def status(self, pod: Pod, now: datetime) -> FeatureStatus:
        fault = (self._leases.get(self._report) or Lease()).annotations.get(keys.FAULT, "")
        return status_of(
            pod,
            self._services[pod.namespace],
            self._settings,
            fault=fault,
            holder_of=self._names.holder,
        )


def sample(settings: MeshSettings, namespace: str) -> Sample:
    return Sample(
        annotations={
            keys.INJECT: str(settings.on).lower(),
            keys.TRANSPARENT_PROXY: "false",
            keys.INBOUND: "open",  # PodSecurity may forbid closing here.
        },
        container={"image": settings.init_image},  # A policy on images is sure to allow it.
        worked=lambda pod, _: injected_by_us(pod) or not namespace_allowed(namespace, settings),
    )


async def check_consul(context: Context[MeshSettings]) -> AsyncIterator[Finding]:
    """Report the leader's word on Consul, since its way there is the one that counts."""
    if missing := context.settings.missing():
        yield Finding(missing)
        return
    effect = f"; {effect}" if (effect := context.settings.outage_effect) else ""
    report = await context.client.find(LEASES.at(context.home, keys.LEASE), Lease)
    if report is None or clock.now() > report.expires:
        logs = logs_command(context.home, "controller")
        yield Finding("no controller has swept Consul lately", f"read {logs}")
    elif fault := report.annotations.get(keys.FAULT):
        remedy = "see that Consul is up, and check mesh.consulAddress, the CA and the token"
        yield Finding(fault + effect, remedy)
    else:
        when = timestamp(report.spec.renew_time or report.created)
        yield Finding(f"the leader read {context.settings.server_url} at {when}{effect}")


class MeshCleanup(Cleanup):
    """MeshCleanup takes the pods that are gone out of Consul, or with `force` all of ours."""

    loss = "mesh"

    def __init__(self, context: Context[MeshSettings], force: bool) -> None:
        self._settings, self._client, self._force = context.settings, context.client, force
        if self._settings.consul_address:
            self.last_step = f"take {'all pods' if force else 'pods that are gone'} out of Consul"

    def is_needed_by(self, pod: Pod, template: Pod) -> bool:
        return injected_by_us(pod) and not pod.finished  # A terminating pod is still in Consul.

    def undone_by_leader(self, pods: Sequence[Pod]) -> str:
        stay = self._force and any(self.is_needed_by(pod, Pod()) for pod in pods)
        return "a controller will register the pods again" if stay else ""

    async def finish(self) -> str:
        if not self._settings.consul_address:
            return ""
        try:
            return f"take {await self._deregister()} entries out of Consul"
        except ConsulError as error:
            raise Problem(f"Consul may keep entries of ours: {error}") from None

    async def _deregister(self) -> int:
        async def everybody(key: Key, uid: str) -> bool:
            return True

        settings, client = self._settings, self._client
        cluster = settings.cluster(await client.get(NAMESPACES.at(name="kube-system"), Object))
        # By the pod alone: what is left running keeps its entries, whatever the configuration.
        is_gone = everybody if self._force else PodLookup(settings, client, Store()).has_ended
        async with Consul(settings, lambda: users_token(settings)) as consul:
            orphans, removed = OrphanCollector(consul, cluster, is_gone), 0
            for site in await orphans.survey():
                registry = open_registry(consul, site, cluster)
                removed += await orphans.remove_entries(registry, held := await registry.read())
                await orphans.remove_node(registry, held)
            if settings.auth_method:
                await orphans.remove_tokens(settings.auth_method, is_gone)
        return removed
