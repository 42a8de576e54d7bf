"""The pod as the caches keep it."""

from typing import TypeAlias

import msgspec

from podsteward.core.objects import Condition, Object, Time, View
from podsteward.core.selector import LabelSelector, NodeSelector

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


class Container(View, frozen=True):
    name: str = ""
    restart_policy: str = ""
    resources: Resources | None = None
    ports: tuple[Port, ...] = ()


class ReadinessGate(View, frozen=True):
    condition_type: str = ""


class Named(View, frozen=True):
    name: str = ""


class Toleration(View, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class NodeAffinity(View, frozen=True):
    required: NodeSelector | None = msgspec.field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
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


class Volume(View, frozen=True):
    """Volume leaves out its name, which differs from pod to pod and so could not be shared."""

    persistent_volume_claim: ClaimSource | None = None


class _KeywordSpec(View, frozen=True, kw_only=True):
    """_KeywordSpec is the fields of PodSpec that take no place among its positional arguments."""

    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    active_deadline_seconds: int | None = None
    claim_volumes: tuple[Volume, ...] = msgspec.field(default=(), name="volumes")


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
    scheduling_group: View | None = None  # and later.
    service_account_name: str = ""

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


class ContainerState(View, frozen=True):
    running: Running | None = None
    waiting: Waiting | None = None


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
