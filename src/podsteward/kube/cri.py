"""The container runtime, through its CRI socket.

The agent needs only a dozen messages. A descriptor in protobuf's text format has them, so no `protoc`
is needed.
"""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from podsteward.core.errors import Problem
from podsteward.kube.grpc_messages import MESSAGES

# k3s first: where its socket exists, another containerd is likely to be Docker's.
SOCKETS = (
    Path("/run/k3s/containerd/containerd.sock"),
    Path("/run/containerd/containerd.sock"),
    Path("/run/crio/crio.sock"),
    Path("/var/run/crio/crio.sock"),
)
SERVICE = "/runtime.v1.RuntimeService"
METHODS = {
    "Version": ("Empty", "Version"),
    "ListContainers": ("ListRequest", "ListResponse"),
    "ContainerStatus": ("StatusRequest", "StatusResponse"),
    "ExecSync": ("ExecRequest", "ExecResponse"),
    "StopContainer": ("StopRequest", "Empty"),
}
POD_LABEL, CONTAINER_LABEL = "io.kubernetes.pod.uid", "io.kubernetes.container.name"

_RUNNING = 1
_QUERY_SECONDS = 10
_SLACK_SECONDS = 120  # The kubelet's, beyond the timeout that it hands to the runtime.


class CriError(Exception):
    """CriError is a failed call to the container runtime."""

    def __init__(self, message: str, status: Status | None = None) -> None:
        super().__init__(message)
        self.status = status  # None if the runtime gave no answer.


@dataclass(frozen=True, slots=True)
class RunningContainer:
    id: str
    created: datetime


def bare_id(container_id: str) -> str:
    return container_id.rpartition("://")[2]


class Runtime:
    """Runtime is a client for a container runtime's CRI socket."""

    def __init__(self, socket: Path) -> None:
        self.socket = socket
        self._channel = Channel(path=str(socket))

    @classmethod
    async def find(cls, candidates: Iterable[Path] = SOCKETS) -> Self:
        """Return the first that answers as a CRI runtime. If all are down, the first that exists."""
        paths = list(candidates)
        present = [path for path in paths if path.is_socket()]
        if not present:
            tried = ", ".join(map(str, paths))
            raise Problem(f"no container runtime at {tried}; name its socket with --cri-socket")
        for path in present:
            runtime = cls(path)
            try:
                await runtime.version()
            except CriError:
                runtime.close()
            else:
                return runtime
        return cls(present[0])

    def close(self) -> None:
        self._channel.close()

    async def version(self) -> str:
        reply = await self._call("Version", _QUERY_SECONDS)
        return f"{reply.runtime_name} {reply.runtime_version}"

    async def running(self, pod_uid: str, name: str) -> RunningContainer | None:
        labels = [{"key": POD_LABEL, "value": pod_uid}, {"key": CONTAINER_LABEL, "value": name}]
        wanted = {"state": {"state": _RUNNING}, "label_selector": labels}
        reply = await self._call("ListContainers", _QUERY_SECONDS, filter=wanted)
        newest = max(reply.containers, key=lambda each: each.created_at, default=None)
        if newest is None:
            return None
        return RunningContainer(newest.id, datetime.fromtimestamp(newest.created_at / 1e9, UTC))

    async def log_file(self, container_id: str) -> Path:
        """Return the file with a container's log.

        The node's files are where its socket's `run` folder is: at /, or where they are mounted.
        """
        reply = await self._call(
            "ContainerStatus", _QUERY_SECONDS, container_id=bare_id(container_id)
        )
        root = re.sub(r"(/var)?/run/(?!.*/run/).*", "", str(self.socket.absolute()))
        return Path(root + str(reply.status.log_path))

    async def exec(
        self, container_id: str, command: Sequence[str], seconds: int
    ) -> tuple[int, bytes]:
        """Run a command, and return its exit code and output.

        We add a bound to the runtime's timeout.
        """
        fields = {"container_id": bare_id(container_id), "cmd": command, "timeout": seconds}
        reply = await self._call("ExecSync", seconds + _SLACK_SECONDS, **fields)
        return reply.exit_code, reply.stdout + reply.stderr

    async def stop(self, container_id: str, seconds: int) -> None:
        """Stop a container.

        The runtime sends SIGKILL only while this call is alive. After a failure, call again.
        """
        fields = {"container_id": bare_id(container_id), "timeout": seconds}
        try:
            await self._call("StopContainer", seconds + _SLACK_SECONDS, **fields)
        except CriError as error:
            if error.status is not Status.NOT_FOUND:
                raise

    async def _call(self, name: str, seconds: float, /, **fields: object) -> Any:
        request, reply = (MESSAGES[each] for each in METHODS[name])
        method = UnaryUnaryMethod(self._channel, f"{SERVICE}/{name}", request, reply)
        try:
            async with asyncio.timeout(seconds):
                return await method(request(**fields))
        except GRPCError as error:
            raise CriError(error.message or error.status.name, error.status) from None
        except TimeoutError:
            raise CriError(
                f"the runtime did not answer in {seconds} s", Status.DEADLINE_EXCEEDED
            ) from None
        except (OSError, StreamTerminatedError, ProtocolError) as error:
            raise CriError(f"the runtime at {self.socket} is not reachable: {error}") from None
