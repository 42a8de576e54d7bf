"""Gathers the workloads for `scan`, of whatever kind, each with its pods and its least size."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from podsteward.core.details import DetailedPod, DetailedWorkload
from podsteward.core.errors import Problem
from podsteward.core.objects import Object, OwnerReference, View
from podsteward.core.pod import Pod
from podsteward.kube import resources
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden
from podsteward.manager.config import inheritance
from podsteward.manager.features import FEATURES
from podsteward.ops.files import Item
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.feature import Inherited
from podsteward.runtime.scales import Scales
from podsteward.workloads.kinds import (
    CRON_JOB,
    DEPLOYMENT,
    KINDS,
    REPLICA_SET,
    Kind,
    WorkloadName,
    custom_kind,
    custom_owner,
    is_controlled_by,
    kind_of,
    workload_of,
)
from podsteward.workloads.risks import Scanned

_SCALED_OBJECTS = resources.Resource("keda.sh/v1alpha1", "ScaledObject", "scaledobjects")
# A file does not show this, as a cluster does.
_OWNERS_OF_REPLICA_SETS = {("argoproj.io", "Rollout")}


class _AutoscalerSpec(View, frozen=True):
    scale_target_ref: OwnerReference = OwnerReference()
    min_replicas: int = 1
    min_replica_count: int = 1  # KEDA's name. At 0 there is nothing to evict, and 1 comes next.


class _Autoscaler(Object, frozen=True):
    spec: _AutoscalerSpec = _AutoscalerSpec()

    @property
    def target(self) -> WorkloadName:
        reference = self.spec.scale_target_ref
        return WorkloadName(self.namespace, reference.kind or DEPLOYMENT.name, reference.name)


class _CronJobSpec(View, frozen=True):
    job_template: DetailedWorkload = msgspec.field(default_factory=DetailedWorkload)


class _CronJob(Object, frozen=True):
    spec: _CronJobSpec = msgspec.field(default_factory=_CronJobSpec)


@dataclass(frozen=True, slots=True)
class _Custom:
    kind: Kind
    object: DetailedWorkload


def _stands_alone(replica_set: Object) -> bool:
    return not is_controlled_by(replica_set, DEPLOYMENT)


class Gatherer:
    """Gatherer asks for its stores when it is made, and gathers once the cluster has been read."""

    def __init__(self, cluster: Cluster) -> None:
        self._stores = {
            kind: cluster.store(resources.resource_of(kind), DetailedWorkload)
            for kind in KINDS.values()
            if kind not in (CRON_JOB, REPLICA_SET)
        }
        self._replica_sets = cluster.store(
            resources.REPLICA_SETS, DetailedWorkload, keep=_stands_alone
        )
        self._cron_jobs = cluster.store(resources.CRON_JOBS, _CronJob)
        self._pods = cluster.store(resources.PODS, Pod)
        self._autoscalers = {  # KEDA comes last, as it would undo an edit of the HPA that it makes.
            "hpa": cluster.store(resources.AUTOSCALERS, _Autoscaler),
            "scaledobject": cluster.store(_SCALED_OBJECTS, _Autoscaler, optional=True),
        }
        self.inherited = Inherited(inheritance(), cluster.store(resources.NAMESPACES, Object))
        self._custom: dict[WorkloadName, _Custom] = {}

    def add_from_file(self, item: Item, namespace: str) -> bool:
        """Take a manifest of a custom kind if it is shaped like a Deployment, and return whether it is."""
        match item.value:
            case {"spec": {"template": {"spec": {"containers": [_, *_]}}} as spec} if (
                "replicas" in spec or "selector" in spec
            ):
                with suppress(Problem):
                    found = item.decode(item.value, DetailedWorkload)
                    found = replace(
                        found,
                        metadata=replace(found.metadata, namespace=found.namespace or namespace),
                    )
                    sets = item.kind in _OWNERS_OF_REPLICA_SETS
                    kind = custom_kind(
                        item.value["apiVersion"], item.kind[1], has_replica_sets=sets
                    )
                    self._custom[WorkloadName(found.namespace, kind.name, found.name)] = _Custom(
                        kind, found
                    )
                    return True
        return False

    async def read_custom(self, client: Client) -> None:
        """Make up each custom workload from one of its pods and its `scale`, as we may not read it."""
        by_owner: dict[tuple[OwnerReference, ...], list[Pod]] = defaultdict(list)
        for pod in self._pods:
            if (
                pod.active
                and custom_owner(owners := self._owners_of(pod))
                and owners[-1].kind != "Node"
            ):
                by_owner[
                    (*(OwnerReference("apps/v1", "ReplicaSet") for _ in owners[1:]), owners[-1])
                ].append(pod)
        scales, at_once = Scales(client), asyncio.Semaphore(16)

        async def read(owners: Sequence[OwnerReference], pods: Sequence[Pod]) -> None:
            top, newest = owners[-1], max(pods, key=lambda pod: pod.created)
            async with at_once:
                scale, pod = await scales.read(newest.namespace, top), None
                with suppress(Forbidden):
                    pod = await client.find(resources.PODS.at(*newest.key), DetailedPod)
            if pod and (kind := custom_owner(owners)):
                labels = dict(set.intersection(*(set(each.labels.items()) for each in pods)))
                spec = DetailedWorkload().spec
                template = replace(
                    spec.template, metadata=replace(pod.metadata, labels=labels), spec=pod.spec
                )
                size = scale.spec.replicas if scale else len(pods)
                metadata = replace(
                    DetailedWorkload().metadata, name=top.name, namespace=pod.namespace
                )
                made = DetailedWorkload(metadata, replace(spec, replicas=size, template=template))
                self._custom[WorkloadName(pod.namespace, top.kind, top.name)] = _Custom(kind, made)

        await asyncio.gather(*(read(*each) for each in by_owner.items()))

    def _owners_of(self, pod: Pod) -> list[OwnerReference]:
        if (owner := pod.controller) is None:
            return []
        found = (
            self._replica_sets.get((pod.namespace, owner.name))
            if kind_of(owner) is REPLICA_SET
            else None
        )
        return [owner, found.controller] if found and found.controller else [owner]

    def _workloads(self) -> Iterator[tuple[Kind, DetailedWorkload]]:
        yield from ((kind, each) for kind, store in self._stores.items() for each in store)
        yield from ((REPLICA_SET, each) for each in self._replica_sets if not each.controller)
        yield from (
            (CRON_JOB, replace(c.spec.job_template, metadata=c.metadata)) for c in self._cron_jobs
        )
        yield from ((each.kind, each.object) for each in self._custom.values())

    def gather(self, running_here: bool | None) -> Iterator[Scanned]:
        """`running_here` says whether podsteward runs in the cluster. None for files."""
        running = defaultdict(list)
        for pod in (pod for pod in self._pods if pod.active and pod.spec.node_name):
            above = self._owners_of(pod)[1:]
            name = (
                WorkloadName(pod.namespace, above[0].kind, above[0].name)
                if above
                else workload_of(pod)
            )
            running[name].append(pod)
        autoscalers = {
            each.target: (
                f"{kind}/{each.name}",
                max(each.spec.min_replicas, each.spec.min_replica_count),
            )
            for kind, store in self._autoscalers.items()
            for each in store
        }
        for kind, workload in self._workloads():
            if workload.terminating:
                continue
            name, template = (
                WorkloadName(workload.namespace, kind.name, workload.name),
                workload.spec.template,
            )
            metadata = replace(template.metadata, namespace=workload.namespace)
            pod = self.inherited(DetailedPod(metadata, template.spec), workload.namespace)
            pod = _without_opt_ins(pod) if running_here is False else pod
            autoscaler, least = autoscalers.get(name, ("", 0))
            size = _replicas(kind, workload)
            # An HPA leaves a workload at 0, and KEDA wakes it.
            size = least if least and (size or not autoscaler.startswith("hpa/")) else size
            yield Scanned(kind, workload, pod, size, running[name], bool(running_here), autoscaler)


def _without_opt_ins(pod: DetailedPod) -> DetailedPod:
    names = {key.name for each in FEATURES for key in each.keys if key.use in ("switch", "opt-in")}
    labels, annotations = (
        {k: v for k, v in each.items() if k not in names} for each in (pod.labels, pod.annotations)
    )
    return replace(pod, metadata=replace(pod.metadata, labels=labels, annotations=annotations))


def _replicas(kind: Kind, workload: DetailedWorkload) -> int | None:
    if kind.on_every_node and not workload.status.observed_generation:
        return None
    if kind.ends:  # The risk is that of its next run.
        workload = replace(workload, status=replace(workload.status, succeeded=0))
    return (kind.makes or kind).size(workload)
