"""The kinds that own pods, with all that differs between them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from podsteward.core.objects import Object, OwnerReference
from podsteward.core.text import whole_number
from podsteward.core.workload import RollingUpdate, Strategy, Workload, int_or_percent


def _replicas(workload: Workload) -> int:
    return 1 if workload.spec.replicas is None else workload.spec.replicas  # As in a file.


def _jobs_size(job: Workload) -> int:
    spec, succeeded = job.spec, job.status.succeeded
    if spec.completions is None:  # A work queue, which starts no more after its first success.
        return 0 if succeeded else spec.parallelism
    return max(0, min(spec.parallelism, spec.completions - succeeded))


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    """Kind is one row of the table."""

    api_version: str
    name: str
    plural: str
    short: str  # As kubectl takes it.
    size: Callable[[Workload], int] = _replicas  # How many pods it wants now.
    strategy: Callable[[Workload], Strategy] | None = None  # None if it has no rollouts.
    makes: "Kind | None" = None  # What it has its pods through, if it does not own them itself.
    ends: bool = False  # Its pods run to completion. Else each lost one is made again, for ever.
    on_every_node: bool = False
    numbered: bool = False  # Each pod has a name and volumes that its successor takes over.
    template: tuple[str, ...] = ("spec", "template")
    wakes: bool = False  # A change to it makes it try at once to create a pod that was refused.
    watched: bool = True  # The controller caches it.
    custom: bool = False  # It is not in the table, and we know only what its `scale` says.

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def recreates(self) -> bool:
        return not (self.ends or self.makes)

    @property
    def scales(self) -> bool:
        """Return whether it has a number of pods that are alike, and chooses which of them goes."""
        return self.recreates and not (self.numbered or self.on_every_node)

    def reference(self, workload: Object) -> OwnerReference:
        return OwnerReference(self.api_version, self.name, workload.name, workload.uid, True)

    def max_unavailable(self, workload: Workload) -> int | None:
        """Return how many pods its rolling update may have out, rounded as its controller does.

        None if it has no rolling update.
        """
        strategy = self.strategy(workload) if self.strategy else None
        if strategy is None or strategy.type != "RollingUpdate":
            return None
        size, rolling = self.size(workload), strategy.rolling_update
        most = int_or_percent(rolling.max_unavailable or 0, of=size, round_up=self.on_every_node)
        return most or (0 if int_or_percent(rolling.max_surge or 0, of=size) else 1)


REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets", "rs", wakes=True)
DEPLOYMENT = Kind(
    "apps/v1",
    "Deployment",
    "deployments",
    "deploy",
    strategy=lambda w: w.spec.strategy,
    makes=REPLICA_SET,
)
STATEFUL_SET = Kind(
    "apps/v1",
    "StatefulSet",
    "statefulsets",
    "sts",
    strategy=lambda w: w.spec.update_strategy,
    numbered=True,
    wakes=True,
)
DAEMON_SET = Kind(
    "apps/v1",
    "DaemonSet",
    "daemonsets",
    "ds",
    size=lambda w: w.status.desired_number_scheduled,
    strategy=lambda w: w.spec.update_strategy,
    on_every_node=True,
)
JOB = Kind("batch/v1", "Job", "jobs", "job", size=_jobs_size, ends=True, wakes=True)
CRON_JOB = Kind(
    "batch/v1",
    "CronJob",
    "cronjobs",
    "cj",
    makes=JOB,
    ends=True,
    template=("spec", "jobTemplate", "spec", "template"),
    watched=False,
)
REPLICATION_CONTROLLER = Kind(
    "v1", "ReplicationController", "replicationcontrollers", "rc", watched=False
)

KINDS = {
    (each.group, each.name): each
    for each in (
        DEPLOYMENT,
        REPLICA_SET,
        STATEFUL_SET,
        DAEMON_SET,
        JOB,
        CRON_JOB,
        REPLICATION_CONTROLLER,
    )
}

WATCHED = [each for each in KINDS.values() if each.watched]
ROLLING = [each for each in KINDS.values() if each.strategy]


def kind_of(owner: OwnerReference | None) -> Kind | None:
    """Return an owner's row. Kruise's StatefulSet and Volcano's Job, of other groups, have none."""
    return KINDS.get((owner.api_version.rpartition("/")[0], owner.kind)) if owner else None


def custom_kind(api_version: str, name: str, *, has_replica_sets: bool) -> Kind:
    """Return a row for a kind that is not in the table.

    We cannot read its strategy. One that has its pods through ReplicaSets, as an Argo Rollout does,
    is taken to roll as a Deployment does by default.
    """
    usual = Strategy(rolling_update=RollingUpdate("25%", "25%"))
    return Kind(
        api_version,
        name,
        plural="",
        short="",
        strategy=(lambda _: usual) if has_replica_sets else None,
        makes=REPLICA_SET if has_replica_sets else None,
        watched=False,
        custom=True,
    )


def custom_owner(owners: Sequence[OwnerReference]) -> Kind | None:
    """Return a row for the last of a pod's `owners`, if that is of a custom kind which sizes the pods.

    An operator's resource above a StatefulSet or a Deployment does not: its `scale` may count shards.
    """
    if not owners or any(kind_of(each) is not REPLICA_SET for each in owners[:-1]):
        return None
    top = owners[-1]
    if kind_of(top):
        return None
    return custom_kind(top.api_version, top.kind, has_replica_sets=len(owners) > 1)


def is_controlled_by(child: Object, kind: Kind) -> bool:
    return kind_of(child.controller) is kind


def ordinal_of(pod: Object, workload: Workload) -> int:
    """Return a numbered pod's place among its siblings, from 0. Negative if it has none."""
    number = whole_number(pod.name.rpartition("-")[2])
    return -1 if number is None else number - workload.spec.ordinals.start


def revision_of(pod: Object) -> str | None:
    """Return the revision of its StatefulSet from which a member was made."""
    return pod.labels.get("controller-revision-hash")


def is_outdated(pod: Object, workload: Workload) -> bool:
    """Return whether a StatefulSet's rolling update means to replace this pod."""
    strategy, status = workload.spec.update_strategy, workload.status
    return (
        strategy.type == "RollingUpdate"
        and status.observed_generation >= workload.metadata.generation
        and status.update_revision not in ("", revision_of(pod))
        and ordinal_of(pod, workload) >= (strategy.rolling_update.partition or 0)
    )


class WorkloadName(NamedTuple):
    """WorkloadName is stored as an array of these three, in the Lease of evictions."""

    namespace: str
    kind: str
    name: str


def is_like(owner: OwnerReference | WorkloadName, *kinds: Kind) -> bool:
    """Return whether an owner has one of these kinds' names, as Kruise's versions of them do."""
    return any(owner.kind == each.name for each in kinds)


def lineage(
    child: Object, owner_of: Callable[[Object], Workload | None]
) -> Iterator[tuple[OwnerReference, Workload | None]]:
    """Yield the controllers from the nearest to the top. We cannot see above a custom kind."""
    current: Object | None = child
    for _ in KINDS:  # Users write owner references, and can write a circle.
        if current is None or (reference := current.controller) is None:
            return
        current = owner = owner_of(current)
        yield reference, owner


def top_owner(pod: Object) -> OwnerReference | None:
    """Return the pod's workload with no look-up. A Deployment is told by its ReplicaSet's name."""
    owner, suffix = pod.controller, f"-{pod.labels.get('pod-template-hash', '')}"
    if owner and kind_of(owner) is REPLICA_SET and owner.name.endswith(suffix):
        name = owner.name.removesuffix(suffix)
        return OwnerReference(DEPLOYMENT.api_version, DEPLOYMENT.name, name)
    return owner


def workload_of(pod: Object) -> WorkloadName | None:
    owner = top_owner(pod)
    return WorkloadName(pod.namespace, owner.kind, owner.name) if owner else None
