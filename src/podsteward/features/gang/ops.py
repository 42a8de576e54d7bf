"""Gang's part in `scan`, `explain`, `status`, `check` and `uninstall`."""

from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial

from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.settings import Unenforced
from podsteward.core.status import FeatureStatus
from podsteward.core.text import some_of
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.controller.autoscalers import asking_objects
from podsteward.features.gang.crds import POD_GROUPS, definitions
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.features.gang.rules.group.membership import (
    gated,
    group_of,
    group_of_template,
    own_group,
    releasing,
    suspending,
)
from podsteward.features.gang.rules.group.risks import partial_start
from podsteward.features.gang.rules.group.status import status_of, status_of_group
from podsteward.features.gang.settings import GangSettings
from podsteward.kube.resources import CRDS, JOBS, NODES, PODS
from podsteward.runtime import clock
from podsteward.runtime.cluster import Names
from podsteward.runtime.feature import (
    Cleanup,
    CleanupStep,
    Context,
    Explainer,
    Finding,
    GroupStatus,
    Scanner,
)
from podsteward.scheduling.steering import NODE_LABEL
from podsteward.workloads.risks import Exposure, Scanned


class GangExplainer(Explainer):
    """GangExplainer says what a PodGroup and its members wait for."""

    skipped_states = ("NotOptedIn", "LeftToOthers")
    assumed_states = ("Released",)
    covered_states = ("Held", "Released")

    def __init__(self, context: Context[GangSettings]) -> None:
        self._settings = context.settings
        self._groups = context.cluster.store(POD_GROUPS, PodGroup, optional=True)

    def status(self, pod: Pod, now: datetime) -> FeatureStatus:
        group = self._groups.get((pod.namespace, self.group_name(pod) or ""))
        return status_of(pod, group, self._settings, now)

    def needs(self, pods: Sequence[Pod], groups: Collection[str]) -> Names:
        return {self._groups: groups}

    def groups(self) -> Iterable[GroupStatus]:
        for each in self._groups:
            workload = each.annotations.get(keys.WORKLOAD, "")
            yield GroupStatus(POD_GROUPS, each, status_of_group(each, clock.now()), workload)

    def group_name(self, member: Pod | Workload) -> str | None:
        if isinstance(member, Pod):
            return group_of(member, self._settings) or (
                own_group(member) if gated(member) else None
            )
        return group_of_template(member, self._settings)


class GangScanner(Scanner):
    """GangScanner finds the Jobs that may start in part, and then hold what they got."""

    def __init__(self, context: Context[GangSettings]) -> None:
        self._settings = context.settings
        self._unenforced = Unenforced(context.settings, context.exempt)

    def scan(self, workloads: Sequence[Scanned]) -> Iterable[tuple[Scanned, Exposure]]:
        for each in workloads:
            if found := partial_start(
                each, self._settings, enforced=each.namespace not in self._unenforced
            ):
                yield each, found


async def check_crds(context: Context[GangSettings]) -> AsyncIterator[Finding]:
    names = [each["metadata"]["name"] for each in definitions()]
    if not context.settings.on:
        yield Finding("gang is off, so no CRD is needed")
    elif absent := [n for n in names if not await context.client.find(CRDS.at(name=n), Object)]:
        remedy = "restart the controllers, which create absent ones; or install Volcano's"
        yield Finding(f"absent: {some_of(absent)}", remedy)
    else:
        yield Finding("PodGroup and Queue exist")


class GangCleanup(Cleanup):
    """GangCleanup removes our scheduling gates, and resumes the Jobs that we suspended."""

    def __init__(self, context: Context[GangSettings]) -> None:
        self._patch, self._jobs = context.client.patch, context.cluster.store(JOBS, Workload)
        self._delete, self._asking = (
            context.client.delete,
            asking_objects(context.cluster, context.home),
        )
        self._labelled = context.cluster.store(NODES, Object, labels=NODE_LABEL)

    async def steps(
        self, pods: Sequence[Pod], *, leader_stays: bool, overdue: bool
    ) -> list[CleanupStep]:
        return (
            [
                CleanupStep(
                    "remove the scheduling gate of",
                    f"{pod.namespace}/pod/{pod.name}",
                    partial(self._patch, PODS.at(*pod.key), releasing(pod)),
                )
                for pod in pods
                if gated(pod) and pod.active
            ]
            + [
                CleanupStep(
                    "resume",
                    f"{job.namespace}/job/{job.name}",
                    partial(self._patch, JOBS.at(*job.key), suspending(job, False)),
                )
                for job in self._jobs
                if job.annotations.get(keys.SUSPENDED) == job.uid
            ]
            + ([] if leader_stays else list(self._of_scale_ups()))
        )

    def _of_scale_ups(self) -> Iterator[CleanupStep]:
        for kind, store in self._asking.items():
            for each in (each for each in store if not each.terminating):
                subject = f"{each.namespace}/{kind.kind.lower()}/{each.name}"
                yield CleanupStep("delete", subject, partial(self._delete, kind.at(*each.key)))
        for node in self._labelled:
            patch = partial(
                self._patch, NODES.at(name=node.name), {"metadata": {"labels": {NODE_LABEL: None}}}
            )
            yield CleanupStep("take our label off", f"node/{node.name}", patch)
