"""Carries out one probe, or one preStop hook."""

import asyncio
import ipaddress
from collections.abc import Sequence

from grpclib.const import Status

from podsteward.core.pod import Pod
from podsteward.features.liveness.agent.grpc import check_health
from podsteward.features.liveness.agent.http import (
    call_hook,
    probe_headers,
    probe_http,
    probe_url,
)
from podsteward.features.liveness.agent.local_faults import LagMonitor, is_local_fault
from podsteward.features.liveness.agent.wire import MAX_BODY_BYTES
from podsteward.features.liveness.rules.kubelet import Action, Result, Target, expand, resolve_port
from podsteward.kube.cri import CriError, Runtime, bare_id

ATTEMPTS = 3  # For errors only, as in the kubelet.


class _CannotProbe(Exception):
    pass


class Prober:
    """Prober runs probes and preStop hooks as the kubelet does."""

    def __init__(self, runtime: Runtime, lag: LagMonitor) -> None:
        self.version = "1.30"  # The kubelet's major and minor, once the node has told us.
        self._runtime, self._lag = runtime, lag

    async def probe(self, pod: Pod, target: Target, container_id: str) -> Result | None:
        """Probe once. None if the container has exited, which the API's status may not show yet."""
        for _ in range(ATTEMPTS):
            if (result := await self._attempt(pod, target, container_id)).outcome != "error":
                break
        if result.outcome in ("success", "warning"):
            return result
        try:
            running = await self._runtime.running(pod.uid, target.name)
        except CriError as error:
            return Result("error", str(error))
        return result if running and running.id == bare_id(container_id) else None

    async def _attempt(self, pod: Pod, target: Target, container_id: str) -> Result:
        loop = asyncio.get_running_loop()
        started, seconds = loop.time(), target.probe.timeout_seconds
        try:
            result = await self._run(pod, target, container_id, seconds)
        except _CannotProbe as cause:
            return Result("error", str(cause))
        timed_out = result.outcome == "failure" and loop.time() - started >= seconds - 0.01
        if timed_out and (lost := self._lag.lost_since(started)) > seconds / 4:
            return Result("error", f"the agent itself was stalled for {lost:.0f} s or so")
        return result

    async def _run(self, pod: Pod, target: Target, container_id: str, seconds: int) -> Result:
        probe = target.probe
        if http := probe.http_get:
            url = probe_url(http.scheme, _address(pod), _port(http.port, target), http.path)
            own = ((header.name, header.value) for header in http.http_headers)
            headers = probe_headers(own, user_agent=f"kube-probe/{self.version}")
            return await probe_http(url, headers, seconds)
        if probe.tcp_socket:
            return await _connect(_address(pod), _port(probe.tcp_socket.port, target), seconds)
        if probe.grpc:
            return await check_health(
                _address(pod), probe.grpc.port, probe.grpc.service or "", seconds
            )
        command = probe.exec.command if probe.exec else ()
        return await self._exec(
            container_id, [expand(a, target.container.env) for a in command], seconds
        )

    async def _exec(self, container_id: str, command: Sequence[str], seconds: int) -> Result:
        try:
            code, output = await self._runtime.exec(container_id, command, seconds)
        except CriError as error:
            if error.status is Status.DEADLINE_EXCEEDED:
                return Result("failure", f"command timed out after {seconds}s")
            return Result("error", str(error))
        return Result(
            "failure" if code else "success", output[:MAX_BODY_BYTES].decode(errors="replace")
        )

    async def pre_stop(self, pod: Pod, target: Target, container_id: str, seconds: int) -> bool:
        """Run the hook for `seconds` at most. Whether it ended well in that time."""
        hook = target.container.lifecycle.pre_stop
        if hook is None or seconds <= 0:
            return True
        try:
            async with asyncio.timeout(seconds):
                if hook.sleep:
                    await asyncio.sleep(hook.sleep.seconds)
                    return True
                if hook.exec:
                    # Its time limit is ours. The runtime's would kill it before the stop signal.
                    result = await self._exec(container_id, hook.exec.command, seconds + 60)
                    return result.outcome == "success"
                return hook.http_get is not None and await self._call(pod, target, hook.http_get)
        except (TimeoutError, _CannotProbe):
            return False

    async def _call(self, pod: Pod, target: Target, action: Action) -> bool:
        if action.host not in ("", pod.status.pod_ip):
            raise _CannotProbe("the agent dials only the pod's IP")
        own = ((header.name, header.value) for header in action.http_headers)
        headers = probe_headers(own, user_agent=f"kube-lifecycle/{self.version}")
        url = probe_url(action.scheme, _address(pod), _port(action.port, target), action.path)
        return await call_hook(url, headers)


def _address(pod: Pod) -> str:
    """Return the pod's IP, if it is safe to dial.

    An empty or unspecified address would reach the node itself, and a name could be anything.
    """
    try:
        if not ipaddress.ip_address(pod.status.pod_ip).is_unspecified:
            return pod.status.pod_ip
    except ValueError:
        pass
    raise _CannotProbe("the pod has no IP")


def _port(port: int | str, target: Target) -> int:
    if (number := resolve_port(port, target.container)) is None:
        raise _CannotProbe(f"container {target.name} has no port named {port}")
    return number


async def _connect(ip: str, port: int, seconds: float) -> Result:
    try:
        async with asyncio.timeout(seconds):
            transport, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, ip, port
            )
    except OSError as error:
        output = f"dial tcp {ip}:{port}: {error.strerror or 'timed out'}"
        return Result("error" if is_local_fault(error) else "failure", output)
    transport.close()
    return Result("success")
