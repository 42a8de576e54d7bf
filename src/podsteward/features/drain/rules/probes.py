"""Finds the probes of a pod, so that they are not taken for its traffic."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from podsteward.core import traffic
from podsteward.core.objects import View
from podsteward.core.pod import Container, Pod, PodSpec, PodStatus
from podsteward.features.drain.rules.packets import Probes
from podsteward.features.drain.rules.tuning import Check

CHECK_USER_AGENT = "podsteward-drain-check"


class _Header(View, frozen=True):
    name: str = ""
    value: str = ""


class _Action(View, frozen=True):
    port: int | str = 0
    scheme: str = "HTTP"
    http_headers: tuple[_Header, ...] = ()


class _Probe(View, frozen=True):
    http_get: _Action | None = None
    tcp_socket: _Action | None = None
    grpc: _Action | None = None


class _Container(Container, frozen=True):
    liveness_probe: _Probe = _Probe()
    readiness_probe: _Probe = _Probe()


class _Spec(PodSpec, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    host_network: bool = False


class _Address(View, frozen=True):
    ip: str = ""


class _Status(PodStatus, frozen=True):
    pod_ips: tuple[_Address, ...] = msgspec.field(default=(), name="podIPs")


class WatchedPod(Pod, frozen=True):
    """WatchedPod is a pod with what it takes to watch its traffic. Only agents pay for these fields."""

    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def ips(self) -> list[str]:
        return [each.ip for each in self.status.pod_ips] or [self.status.pod_ip]

    @property
    def ports(self) -> list[tuple[str, int]]:
        containers = self.spec.containers + self.spec.init_containers
        return [(port.name, port.container_port) for each in containers for port in each.ports]


def probes_of(pod: WatchedPod, check: Check | None) -> Probes:
    ports, opaque = {check.port} if check else set(), set()
    agents = {"kube-probe/", CHECK_USER_AGENT}
    for probe in _probes(pod):
        if action := probe.http_get or probe.tcp_socket or probe.grpc:
            named = {number for name, number in pod.ports if name == action.port}
            ports |= (numbers := {action.port} if isinstance(action.port, int) else named)
            opaque |= numbers if probe.grpc or action.scheme == "HTTPS" else set()
            agents |= {h.value for h in action.http_headers if h.name.lower() == "user-agent"}
    return Probes(ports, opaque, [each.encode() for each in agents if each])


def _probes(pod: WatchedPod) -> Iterator[_Probe]:
    containers = [*pod.spec.containers, *pod.spec.init_containers]
    for key in traffic.STORED_PROBES:
        with suppress(msgspec.DecodeError, RecursionError):  # Liveness reports a bad one.
            containers += msgspec.json.decode(pod.annotations.get(key, "[]"), type=list[_Container])
    for each in containers:
        yield from (each.liveness_probe, each.readiness_probe)
