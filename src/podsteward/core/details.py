"""Pods and workloads in more detail than the leader's caches keep. Only their readers pay for it."""

import msgspec

from podsteward.core.objects import Json, View
from podsteward.core.pod import (
    Container,
    Lifecycle,
    Named,
    Pod,
    PodStatus,
    Port,
    Sleep,
    SpecWithOwnVolumes,
    StopHook,
)
from podsteward.core.selector import LabelSelector
from podsteward.core.workload import Template, Workload, WorkloadSpec


class Header(View, frozen=True):
    name: str = ""
    value: str = ""


class Action(Sleep, frozen=True):
    """Action is what a probe or a hook does. Each kind fills only its own fields."""

    port: int | str = 0
    path: str = "/"
    scheme: str = "HTTP"
    http_headers: tuple[Header, ...] = ()
    service: str = ""  # gRPC
    command: tuple[str, ...] = ()


class Handler(StopHook, frozen=True):
    """Handler is a probe or a lifecycle hook."""

    http_get: Action | None = None
    tcp_socket: Action | None = None
    grpc: Action | None = None
    exec: Action | None = None
    sleep: Action | None = None
    period_seconds: int = 10
    failure_threshold: int = 3


class _Lifecycle(Lifecycle, frozen=True):
    pre_stop: Handler | None = None


class DetailedContainer(Container, frozen=True):
    image: str = ""
    ports: tuple[Port, ...] = ()
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[Named, ...] = ()  # Names alone, as values may be secret.
    liveness_probe: Handler | None = None
    readiness_probe: Handler | None = None
    startup_probe: Handler | None = None
    lifecycle: _Lifecycle = _Lifecycle()

    def port_number(self, port: int | str) -> int | str:
        return next((each.container_port for each in self.ports if each.name == port), port)


class DetailedSpec(SpecWithOwnVolumes, frozen=True):
    containers: tuple[DetailedContainer, ...] = ()
    init_containers: tuple[DetailedContainer, ...] = ()
    host_network: bool = False
    subdomain: str = ""
    volumes: tuple[Json, ...] = ()

    @property
    def running_containers(self) -> list[DetailedContainer]:
        """Return the containers that run for the pod's life, sidecars included."""
        return [
            *self.containers,
            *(c for c in self.init_containers if c.restart_policy == "Always"),
        ]


class _Address(View, frozen=True):
    ip: str = ""


class _Status(PodStatus, frozen=True):
    pod_ips: tuple[_Address, ...] = msgspec.field(default=(), name="podIPs")


class DetailedPod(Pod, frozen=True):
    spec: DetailedSpec = DetailedSpec()
    status: _Status = _Status()

    @property
    def ips(self) -> list[str]:
        return [each.ip for each in self.status.pod_ips] or [self.status.pod_ip]


class _Template(Template, frozen=True):
    spec: DetailedSpec = DetailedSpec()


class _WorkloadSpec(WorkloadSpec, frozen=True):
    template: _Template = msgspec.field(default_factory=_Template)
    selector: LabelSelector = msgspec.field(default_factory=LabelSelector)
    completion_mode: str = ""  # Job
    backoff_limit_per_index: int | None = None  # Job


class DetailedWorkload(Workload, frozen=True):
    spec: _WorkloadSpec = msgspec.field(default_factory=_WorkloadSpec)
