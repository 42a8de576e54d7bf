"""Stops one container as the kubelet would, after it has kept the evidence."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from grpclib.const import Status
from prometheus_client import Counter

from podsteward.core.verdict import Notice
from podsteward.features.liveness.agent.prober import Prober
from podsteward.features.liveness.rules.evidence import log_entries
from podsteward.features.liveness.rules.kubelet import NodePod, Target, stop_timeout
from podsteward.kube.cri import CriError, Runtime
from podsteward.kube.resources import PODS
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.logs import Log
from podsteward.runtime.metrics import Bounded

_RETRY_STOP_SECONDS = 1
_RUNTIME_SLACK_SECONDS = 2  # For the runtime to end a command that has run out of time.

_RESTARTS = Bounded(
    Counter("podsteward_restarts_total", "Containers stopped.", ["namespace", "authority"])
)

log = Log(__name__)


class Stopper:
    """Stopper stops the containers of one target."""

    def __init__(
        self,
        target: Target,
        command: Sequence[str],
        seconds: int,
        *,
        runtime: Runtime,
        prober: Prober,
        events: Recorder,
    ) -> None:
        """`command` runs before each stop, if there is one, for `seconds` at most."""
        self._target, self._command = target, command
        self.evidence_seconds = seconds if command else 0
        self._runtime, self._prober, self._events = runtime, prober, events

    async def stop(self, pod: NodePod, container_id: str, authority: str) -> None:
        loop, target = asyncio.get_running_loop(), self._target
        _RESTARTS.labels(pod.namespace, authority).inc()
        log.info("stopping", object="/".join(pod.key), container=target.name, authority=authority)
        if self._command and authority != "resumed":
            await self._keep_evidence(pod, container_id)
        if authority == "ordered":
            note = f"Container {target.name} is restarted on request"
        elif target.sidecar:
            note = f"Init container {target.name} failed liveness probe"
        else:
            note = f"Container {target.name} failed liveness probe, will be restarted"
        self._record(pod, Notice("Killing", note))
        started, grace = loop.time(), target.grace_seconds(pod)
        if not await self._prober.pre_stop(pod, target, container_id, grace):
            self._record(pod, Notice("FailedPreStopHook", "PreStopHook failed", warning=True))
        while True:
            seconds = stop_timeout(grace, hook_seconds=loop.time() - started)
            try:
                return await self._runtime.stop(container_id, seconds)
            except CriError as error:
                log.warning("the stop failed; retrying", object="/".join(pod.key), error=str(error))
                await asyncio.sleep(_RETRY_STOP_SECONDS)

    async def _keep_evidence(self, pod: NodePod, container_id: str) -> None:
        output, ending = await self._run_command(container_id)
        entries = log_entries(container_id, output, ending, now=clock.on_this_node())
        try:
            _append(await self._runtime.log_file(container_id), entries)
        except (CriError, OSError) as error:
            note = f"The output of before-restart could not be added to the log: {error}"
            self._record(pod, Notice("EvidenceLost", note, warning=True))

    async def _run_command(self, container_id: str) -> tuple[bytes, str]:
        seconds = self.evidence_seconds
        late = f"did not end within {seconds} s"
        try:
            async with asyncio.timeout(seconds + _RUNTIME_SLACK_SECONDS):
                code, output = await self._runtime.exec(container_id, self._command, seconds)
        except TimeoutError:
            return b"", late
        except CriError as error:
            return b"", late if error.status is Status.DEADLINE_EXCEEDED else f"failed: {error}"
        return output, f"exited with {code}"

    def _record(self, pod: NodePod, notice: Notice) -> None:
        self._events.record(PODS, pod, notice, field_path=self._target.field_path)


def _append(log_file: Path, entries: bytes) -> None:
    """Add to the log in one write, as the runtime writes to it too. No file is created."""
    with open(os.open(log_file, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW), "wb", 0) as file:
        file.write(entries)
