"""The kubelet's rules for when to probe a container and how to stop it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import msgspec

from podsteward.core.copies import ManagedMetadata
from podsteward.core.objects import View
from podsteward.core.pod import Container, Lifecycle, Pod, PodSpec, Sleep, StopHook
from podsteward.core.text import quoted, whole_number
from podsteward.features.liveness.rules.move import always_restarts, has_copied_probes
from podsteward.features.liveness.rules.probe import BadProbe, Probe, parse_probe, stored_probes

MINIMUM_GRACE_SECONDS = 2

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")


class NameValue(View, frozen=True):
    name: str = ""
    value: str = ""


class Action(Sleep, frozen=True):
    """Action is any handler of a lifecycle hook. The API server has validated it."""

    command: tuple[str, ...] = ()
    path: str = "/"
    port: int | str = 0
    host: str = ""
    scheme: str = "HTTP"
    http_headers: tuple[NameValue, ...] = ()


class Handler(StopHook, frozen=True):
    exec: Action | None = None
    http_get: Action | None = None
    sleep: Action | None = None


class _Lifecycle(Lifecycle, frozen=True):
    pre_stop: Handler | None = None


class NativeProbe(View, frozen=True):
    initial_delay_seconds: int = 0
    timeout_seconds: int = 1
    period_seconds: int = 10
    failure_threshold: int = 3


class NodeContainer(Container, frozen=True):
    env: tuple[NameValue, ...] = ()
    lifecycle: _Lifecycle = _Lifecycle()
    startup_probe: NativeProbe | None = None
    liveness_probe: NativeProbe | None = None
    readiness_probe: NativeProbe | None = None


class NodePodSpec(PodSpec, frozen=True):
    containers: tuple[NodeContainer, ...] = ()
    init_containers: tuple[NodeContainer, ...] = ()


class NodePod(Pod, frozen=True):
    """NodePod is a pod with what it takes to probe and stop it. Only agents pay for these fields."""

    metadata: ManagedMetadata = msgspec.field(default_factory=ManagedMetadata)
    spec: NodePodSpec = NodePodSpec()


@dataclass(frozen=True, slots=True)
class Result:
    """Result is the outcome of one probe.

    An error is a probe that could not be carried out. It neither counts nor resets the count.
    """

    outcome: Literal["success", "warning", "failure", "error"]
    output: str = ""


@dataclass(frozen=True, slots=True)
class Target:
    container: NodeContainer
    probe: Probe
    sidecar: bool

    @property
    def name(self) -> str:
        return self.container.name

    @property
    def field_path(self) -> str:
        return f"spec.{'initContainers' if self.sidecar else 'containers'}{{{self.name}}}"

    @property
    def startup_seconds(self) -> int:
        """Return the longest from a container's start to its first liveness probe."""
        delay, startup = self.probe.initial_delay_seconds, self.container.startup_probe
        if startup is None:
            return delay
        each_try = max(startup.period_seconds, startup.timeout_seconds)
        return max(delay, startup.initial_delay_seconds + startup.failure_threshold * each_try)

    def grace_seconds(self, pod: Pod) -> int:
        """Return the grace period for a restart.

        The probe's own wins even when it is longer. It never applies to a deletion.
        """
        return (
            self.probe.termination_grace_period_seconds or pod.spec.termination_grace_period_seconds
        )


def targets(pod: NodePod) -> tuple[list[Target], list[str]]:
    """Return what to probe, and what is wrong with the rest.

    The annotation is its author's word only.
    """
    if has_copied_probes(pod, pod.metadata):  # The copy was made while the webhook was down.
        return [], []
    try:
        stored = stored_probes(pod)
    except BadProbe as cause:
        return [], [str(cause)]
    found, faults = [], []
    containers = {each.name: (each, True) for each in pod.spec.init_containers}
    containers |= {each.name: (each, False) for each in pod.spec.containers}
    for name, raw in stored.items():
        try:
            if name not in containers:
                raise BadProbe("the pod has no such container")
            found += _target(pod, *containers[name], raw)
        except BadProbe as cause:
            faults.append(f"the stored probe of container {quoted(name)} is not run: {cause}")
    return found, faults


def _target(
    pod: NodePod, container: NodeContainer, sidecar: bool, raw: msgspec.Raw
) -> list[Target]:
    probe, native = parse_probe(raw), container.liveness_probe
    if native and native.failure_threshold <= probe.failure_threshold:
        return []  # The kubelet has this one, and not just a backstop.
    if not always_restarts(pod, container, init=sidecar):
        raise BadProbe("the restart policy is not Always")
    return [Target(container, probe, sidecar)]


def unprobed_target(pod: NodePod, name: str) -> Target:
    """Return one of the pod's containers with no probe, for a restart that a user has ordered."""
    sidecar = all(each.name != name for each in pod.spec.containers)
    containers = pod.spec.init_containers if sidecar else pod.spec.containers
    return Target(next(each for each in containers if each.name == name), Probe(), sidecar)


def due_container(pod: Pod, target: Target, age: Callable[[str, datetime], float]) -> str | None:
    """Return the ID of the container to probe on this tick, or None to skip the tick.

    `age` gives the seconds for which a container has run, from its ID and its start.
    """
    status = pod.container_status(target.name)
    if not pod.active or status is None or status.state.running is None or not status.started:
        return None
    seconds = age(status.container_id, status.state.running.started_at or pod.created)
    return status.container_id or None if seconds >= target.probe.initial_delay_seconds else None


def stop_timeout(grace: int, *, hook_seconds: float) -> int:
    return max(MINIMUM_GRACE_SECONDS, grace - int(hook_seconds))


def resolve_port(port: int | str, container: NodeContainer) -> int | None:
    if isinstance(port, str):
        named = (each.container_port for each in container.ports if each.name == port)
        port = next(named, None) or whole_number(port) or 0
    return port if 0 < port <= 65535 else None


def expand(argument: str, env: Iterable[NameValue]) -> str:
    """Expand `$(VAR)` once, over literal values. A `valueFrom` variable comes out empty."""
    values = {each.name: each.value for each in env}

    def substitute(match: re.Match[str]) -> str:
        return "$" if match[1] is None else values.get(match[1], match[0])

    # No reference can end past the last bracket. Looking there for each `$(` would be quadratic.
    head, bracket, tail = argument.rpartition(")")
    return _REFERENCE.sub(substitute, head + bracket) + tail.replace("$$", "$")
