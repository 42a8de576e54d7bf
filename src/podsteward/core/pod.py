"""The pod as the caches keep it."""

from typing import TypeAlias

import msgspec

from podsteward.core.objects import Condition, Object, Time, View
from podsteward.core.selector import LabelSelector, NodeSelector, NodeSelectorTerm

Amounts: TypeAlias = dict[str, str | int | float]  # Resource name to quantity, as written.

DEFAULT_GRACE_SECONDS = 30


class Resources(View, frozen=True):
    requests: Amounts | None = None
    limits: Amounts | None = None


class Port(View, frozen=True):
    name: str = ""
    container_port: int = 0
    protocol: str = "TCP"
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")


class Sleep(View, frozen=True):
    seconds: int = 0


class StopHook(View, frozen=True):
    sleep: Sleep | None = None


class Lifecycle(View, frozen=True):
    pre_stop: StopHook | None = None


class Container(View, frozen=True):
    name: str = ""
    restart_policy: str = ""
    resources: Resources | None = None
    ports: tuple[Port, ...] = ()
    lifecycle: Lifecycle | None = None

    @property
    def pre_stop(self) -> StopHook | None:
        return self.lifecycle.pre_stop if self.lifecycle else None

    @property
    def sleep_seconds(self) -> int:
        """Return how long its preStop hook sleeps. 0 for any other hook, as we cannot tell."""
        hook = self.pre_stop
        return hook.sleep.seconds if hook and hook.sleep else 0


class ReadinessGate(View, frozen=True):
    condition_type: str = ""


class Named(View, frozen=True):
    name: str = ""


class Toleration(View, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Preference(View, frozen=True):
    weight: int = 1
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(View, frozen=True, omit_defaults=True):
    required: NodeSelector | None = msgspec.field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[Preference, ...] = msgspec.field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class PodAffinityTerm(View, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PodAffinity(View, frozen=True):
    required: tuple[PodAffinityTerm, ...] = msgspec.field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(View, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(View, frozen=True):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class ClaimSource(View, frozen=True):
    claim_name: str = ""


class VolumeClaimSpec(View, frozen=True):
    access_modes: tuple[str, ...] = ()
    volume_name: str = ""
    storage_class_name: str | None = None
    resources: Resources = Resources()


class _VolumeClaimTemplate(View, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()


class _Ephemeral(View, frozen=True):
    volume_claim_template: _VolumeClaimTemplate = _VolumeClaimTemplate()


class ClaimReference(View, frozen=True):
    """ClaimReference is an entry of a pod's `resourceClaims`, or of their statuses."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(View, frozen=True):
    pod_group_name: str = ""


class Volume(View, frozen=True):
    """Volume leaves out its name, which differs from pod to pod and so could not be shared."""

    persistent_volume_claim: ClaimSource | None = None
    ephemeral: _Ephemeral | None = None


class Tie(View, frozen=True):
    """Tie is a claim that several pods share. The first to be placed decides where it is."""

    claim: str
    key: str  # The node label whose value all of them must share.


class _KeywordSpec(View, frozen=True, kw_only=True):
    """_KeywordSpec is the fields of PodSpec that take no place among its positional arguments."""

    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    active_deadline_seconds: int | None = None
    preemption_policy: str = ""
    claim_volumes: tuple[Volume, ...] = msgspec.field(default=(), name="volumes")
    resource_claims: tuple[ClaimReference, ...] = ()
    # No pod has these. `scheduling.claims` notes here where a pod's volumes and devices are, and
    # which of them have no place yet.
    confined: tuple[NodeSelector, ...] = msgspec.field(default=(), name="-confined")
    ties: tuple[Tie, ...] = msgspec.field(default=(), name="-ties")


class PodSpec(_KeywordSpec, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    node_name: str = ""
    restart_policy: str = "Always"
    termination_grace_period_seconds: int = DEFAULT_GRACE_SECONDS
    readiness_gates: tuple[ReadinessGate, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    scheduler_name: str = "default-scheduler"
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    resources: Resources | None = None
    overhead: Amounts | None = None
    priority: int = 0
    priority_class_name: str = ""
    workload_ref: View | None = None  # The scheduler's own gangs (KEP-4671), in 1.35
    scheduling_group: SchedulingGroup | None = None  # and later.
    service_account_name: str = ""

    @property
    def node_affinity(self) -> NodeAffinity:
        return (self.affinity and self.affinity.node_affinity) or NodeAffinity()

    @property
    def required_affinity(self) -> NodeSelector | None:
        affinity = self.affinity.node_affinity if self.affinity else None
        return affinity.required if affinity else None


class SpecWithOwnVolumes(PodSpec, frozen=True, kw_only=True):
    """SpecWithOwnVolumes is the base of a view that reads `volumes` in a form of its own."""

    claim_volumes: tuple[Volume, ...] = msgspec.field(default=(), name="-")


class Running(View, frozen=True):
    started_at: Time | None = None


class Waiting(View, frozen=True):
    reason: str = ""


class Terminated(View, frozen=True):
    finished_at: Time | None = None


class ContainerState(View, frozen=True):
    running: Running | None = None
    waiting: Waiting | None = None
    terminated: Terminated | None = None


class ContainerStatus(View, frozen=True):
    name: str = ""
    container_id: str = msgspec.field(default="", name="containerID")
    state: ContainerState = ContainerState()
    started: bool = False
    restart_count: int = 0
    resources: Resources | None = None
    allocated_resources: Amounts | None = None
    ready: bool = False


class PodStatus(View, frozen=True):
    phase: str = ""
    pod_ip: str = msgspec.field(default="", name="podIP")
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    host_ip: str = msgspec.field(default="", name="hostIP")
    resources: Resources | None = None  # These two tell of a resize of the pod as a whole.
    allocated_resources: Amounts | None = None
    resource_claim_statuses: tuple[ClaimReference, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def active(self) -> bool:
        """Return whether a ReplicaSet would count this pod as a replica."""
        return not self.finished and not self.terminating

    @property
    def ready(self) -> bool:
        condition = self.condition("Ready")
        return condition is not None and condition.status == "True"

    @property
    def containers_ready(self) -> bool:
        condition = self.condition("ContainersReady")
        return condition is not None and condition.status == "True"

    def condition(self, kind: str) -> Condition | None:
        for condition in self.status.conditions:
            if condition.type == kind:
                return condition
        return None

    def container_status(self, name: str) -> ContainerStatus | None:
        for status in (*self.status.container_statuses, *self.status.init_container_statuses):
            if status.name == name:
                return status
        return None

    def running_id(self, name: str) -> str | None:
        """Return the ID of the named container, while it runs."""
        status = self.container_status(name)
        return status.container_id if status and status.state.running else None
