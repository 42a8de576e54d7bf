"""What a forecast knows of the cluster. It is worked out once, and every play reads it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple, TypeAlias

from msgspec import structs

from podsteward.core import traffic
from podsteward.core.details import DetailedPod
from podsteward.core.node import Node, NodeSpec
from podsteward.core.objects import Key, Object, OwnerReference
from podsteward.core.storage import PersistentVolume, VolumeClaim
from podsteward.core.workload import Workload
from podsteward.features.drain.rules.budget import replacement
from podsteward.features.drain.rules.pod.node_end import is_being_removed
from podsteward.features.drain.rules.pod.progress import only_sleeps, protection_finalizers
from podsteward.features.drain.rules.pod.sleep import seconds_before_deletion
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.settings import DrainSettings
from podsteward.scheduling.demand import Member
from podsteward.scheduling.nodes import HOSTNAME, NodeSet
from podsteward.scheduling.placer import Rules
from podsteward.scheduling.requests import Placement, shape_of
from podsteward.workloads.availability import eviction_cap
from podsteward.workloads.budgets import Covered, DisruptionBudget, budget_index, sync_failed
from podsteward.workloads.kinds import (
    DEPLOYMENT,
    REPLICA_SET,
    Kind,
    WorkloadName,
    custom_owner,
    kind_of,
    lineage,
    ordinal_of,
)

_LAG_SECONDS = 3  # Of controllers, the scheduler and a kubelet, for one step.
_PLAUSIBLE_START_SECONDS = 1800  # A pod that turned Ready later than this has been Ready before.
UNSEEN_START_SECONDS = 60


_Above: TypeAlias = tuple[OwnerReference, Workload | None]


class Span(NamedTuple):
    """Span is the least and the most seconds that something takes."""

    least: float
    most: float


@dataclass(frozen=True, slots=True)
class Snapshot:
    nodes: Sequence[Node]
    pods: Sequence[DetailedPod]  # With what they inherit.
    budgets: Sequence[DisruptionBudget] = ()
    namespaces: Sequence[Object] = ()
    owner_of: Callable[[Object], Workload | None] = lambda _: None
    claim: Callable[[Key], VolumeClaim | None] = lambda _: None
    volume: Callable[[Key], PersistentVolume | None] = lambda _: None


@dataclass(eq=False, slots=True)
class Owner:
    """Owner is a workload, or a pod that has none."""

    name: WorkloadName
    kind: Kind | None  # None for a bare pod.
    workload: Workload | None
    size: int = 0
    starts: list[float] = field(default_factory=list)  # How long its pods took to turn Ready.

    @property
    def start(self) -> Span:
        """Times are cut to whole seconds, so each may be a second off."""
        least, most = min(self.starts, default=0), max(self.starts, default=UNSEEN_START_SECONDS)
        return Span(max(0, least - 1), most + 1 + _LAG_SECONDS)

    @property
    def cap(self) -> int:
        return eviction_cap(self.kind, self.workload)

    @property
    def is_ordered(self) -> bool:
        """Return whether it makes a member only while all below it are Ready."""
        parallel = self.workload is None or self.workload.spec.pod_management_policy == "Parallel"
        return bool(self.kind and self.kind.numbered and not parallel)


@dataclass(frozen=True, slots=True)
class Care:
    """Care is what podsteward does at a pod's eviction."""

    drain: Span | None  # None if its preStop sleep is all that it needs.
    deadline: int
    replaces: bool  # Whether it may be replaced first,
    always: bool  # and is even when it is not the last.


@dataclass(eq=False, slots=True)
class PodFacts:
    """PodFacts is a pod, and stands for each of its replacements too."""

    pod: DetailedPod
    owner: Owner
    member: Member
    node: int | None
    budgets: Sequence[int]
    unscaled: bool = False
    prompt: bool = False  # It is replaced as soon as it is deleted, and not once it has gone.
    ordinal: int = -1
    reaches: NodeSet = -1  # Where its volumes can be mounted.
    exclusive: bool = False  # It has a volume that one node at a time can mount.
    pinned: bool = False  # Its template names its node.
    sleep: int = 0
    care: Care | None = None


class Facts:
    """Facts is the cluster's nodes, pods and budgets by number. Each node to drain has a twin."""

    def __init__(
        self,
        snapshot: Snapshot,
        drained: Sequence[str],
        settings: DrainSettings,
        *,
        cared_for: Callable[[DetailedPod], bool],
        now: datetime,
    ) -> None:
        self._snapshot, self._settings, self.now = snapshot, settings, now
        self.real = len(snapshot.nodes)
        numbers = {node.name: n for n, node in enumerate(snapshot.nodes)}
        self.drained = [numbers[name] for name in drained]
        self.twins = {node: self.real + n for n, node in enumerate(self.drained)}
        self.nodes = [*snapshot.nodes, *(_twin(snapshot.nodes[each]) for each in self.drained)]
        self.rules = Rules(self.nodes, snapshot.namespaces, snapshot.pods)
        self.budgets, self.covered = snapshot.budgets, [Covered() for _ in snapshot.budgets]
        self.owners: dict[WorkloadName, Owner] = {}
        self._budget_numbers = {each.key: n for n, each in enumerate(snapshot.budgets)}
        self._index = budget_index(snapshot.budgets)
        self._sized: dict[int, set[str]] = defaultdict(set)  # By budget: the owners that it counts.
        self._under: dict[int, list[PodFacts]] = defaultdict(list)
        self.pods = [self._read(pod, numbers, cared_for(pod)) for pod in snapshot.pods]

    def under(self, budget: int) -> list[PodFacts]:
        return self._under[budget]

    def _read(self, pod: DetailedPod, numbers: Mapping[str, int], cared_for: bool) -> PodFacts:
        above = list(lineage(pod, self._snapshot.owner_of))
        direct, template = (kind_of(above[0][0]), above[0][1]) if above else (None, None)
        owner = self._owner_of(pod, above)
        owner.size += pod.active
        if (took := _seconds_to_ready(pod)) is not None:
            owner.starts.append(took)
        budgets = [
            self._budget_numbers[b.key] for b in self._index.matching(pod.namespace, pod.labels)
        ]
        shape = shape_of(pod)
        if template:  # A gang's steering ties a pod to one node, and does not tie its replacement.
            placement = replace(
                shape.placement, affinity=template.spec.template.spec.required_affinity
            )
            shape = replace(shape, placement=placement)
        facts = PodFacts(pod, owner, Member(pod, shape), numbers.get(pod.spec.node_name), budgets)
        facts.prompt = direct is not None and not direct.numbered
        facts.pinned = bool(template and template.spec.template.spec.node_name)
        facts.ordinal = ordinal_of(pod, template) if template and direct and direct.numbered else -1
        facts.sleep = min((each.sleep_seconds for each in pod.spec.containers), default=0)
        claims = {
            name: self._snapshot.claim((pod.namespace, name))
            for name in replacement.mounted_claims(pod.spec)
        }
        for claim in filter(None, claims.values()):
            facts.exclusive |= not replacement.is_shared(claim)
            volume = self._snapshot.volume(("", claim.spec.volume_name))
            if volume and (affinity := volume.spec.node_affinity.required):
                facts.reaches &= self.rules.eligibility.selected(Placement(affinity=affinity))
        self._count(facts, direct, above)
        if cared_for and not (direct and direct.ends):
            scaler = owner.workload if owner.kind is DEPLOYMENT else template
            twin = bool(scaler and not replacement.second_copy_obstacle(scaler, pod.spec, claims))
            facts.care = self._care(pod, has_replica_set=direct is REPLICA_SET, may_have_twin=twin)
        return facts

    def _owner_of(self, pod: DetailedPod, above: Sequence[_Above]) -> Owner:
        references = [reference for reference, _ in above]
        custom = custom_owner(references)
        # An operator's resource above a StatefulSet says less than the StatefulSet does.
        known = [each for each in above if custom or kind_of(each[0])]
        reference, workload = known[-1] if known else (OwnerReference("v1", "Pod", pod.name), None)
        name = WorkloadName(pod.namespace, reference.kind, reference.name)
        if name not in self.owners:
            self.owners[name] = Owner(name, custom or kind_of(reference), workload)
        return self.owners[name]

    def _count(self, facts: PodFacts, direct: Kind | None, above: Sequence[_Above]) -> None:
        """Add a pod to its budgets, with the size of the owner that the disruption controller asks."""
        deployment = next((each for each in above[:2] if kind_of(each[0]) is DEPLOYMENT), None)
        reference, sizing = deployment or (above[0] if above else (None, None))
        has_no_size = direct is not None and (direct.ends or direct.on_every_node)
        for number in facts.budgets:
            covered, pod = self.covered[number], facts.pod
            # Of a custom owner, the budget's own status tells whether it has a `scale`.
            is_custom = reference is not None and direct is None
            facts.unscaled = has_no_size or (is_custom and sync_failed(self.budgets[number]))
            self._under[number].append(facts)
            covered.pods += 1
            covered.healthy += pod.active and pod.ready
            covered.unscaled += facts.unscaled
            if reference is None or facts.unscaled:
                continue
            if sizing is None:
                covered.scale += pod.active
            elif reference.uid not in self._sized[number]:
                self._sized[number].add(reference.uid)
                covered.scale += DEPLOYMENT.size(sizing)

    def _care(self, pod: DetailedPod, *, has_replica_set: bool, may_have_twin: bool) -> Care:
        times, drain = timing(pod, self._settings), None
        if not only_sleeps(pod, self._settings, now=self.now):
            seconds = min(seconds_before_deletion(pod, times), times.deadline_seconds)
            is_open_ended = times.check or times.quiet or protection_finalizers(pod)
            mesh = 5 * (traffic.MESH_LABEL in pod.labels)  # Consul keeps a last pod for so long.
            most = times.deadline_seconds if is_open_ended else seconds + 1 + mesh
            drain = Span(seconds, most + _LAG_SECONDS)
        wanted = may_have_twin if times.replace_first is None else times.replace_first
        return Care(
            drain, times.deadline_seconds, wanted and has_replica_set, bool(times.replace_first)
        )


def stop_time(facts: PodFacts, longest_grace: float) -> Span:
    """Return how long a pod takes from its deletion until it has gone."""
    grace = min(facts.pod.spec.termination_grace_period_seconds, longest_grace)
    return Span(min(facts.sleep, grace), grace + _LAG_SECONDS)


def _seconds_to_ready(pod: DetailedPod) -> float | None:
    ready, scheduled = pod.condition("Ready"), pod.condition("PodScheduled")
    restarted = any(each.restart_count for each in pod.status.container_statuses)
    if restarted or not (pod.ready and ready and ready.last_transition_time):
        return None
    since = (scheduled and scheduled.last_transition_time) or pod.created
    seconds = (ready.last_transition_time - since).total_seconds()
    return max(0, seconds) if seconds <= _PLAUSIBLE_START_SECONDS else None


def _twin(node: Node) -> Node:
    """Return a new node like this one."""
    name = f"{node.name} (new)"
    metadata = structs.replace(node.metadata, name=name, labels=node.labels | {HOSTNAME: name})
    lasting = (
        each
        for each in node.spec.taints
        if not each.key.startswith("node.kubernetes.io/")
        and not is_being_removed(Node(spec=NodeSpec(taints=(each,))))
    )
    return Node(metadata, NodeSpec(taints=tuple(lasting)), node.status)
