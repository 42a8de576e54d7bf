"""The containers of a simulated node, and a CRI socket to them.

Only the demo's own server really runs, as a local process on the pod's loopback address. Any other
container is a fiction that counts as running.
"""

import asyncio
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from grpclib.const import Cardinality, Handler

from podsteward.core.objects import Json, timestamp
from podsteward.kube import cri
from podsteward.kube.grpc_messages import MESSAGES
from podsteward.runtime import clock
from podsteward.sandbox.images import WEB_COMMAND, WEB_IMAGE, WEB_SCRIPT
from podsteward.sandbox.load import answers

_RESTART_SECONDS = 1  # About what a kubelet takes. Its back-off is not simulated.


class SimulatedContainer:
    """SimulatedContainer stands in for one container on a simulated node."""

    def __init__(self, spec: Json, ip: str, changed: Callable[[], None]) -> None:
        self.name: str = spec["name"]
        self.id = ""  # Empty while it is not running.
        self._spec, self._ip, self._changed = spec, ip, changed
        self._restarts = 0
        self._started = clock.now()
        self._stop = asyncio.Event()
        self.task = asyncio.create_task(self._live())

    def stop(self) -> None:
        self._stop.set()

    def status(self) -> Json:
        running = {"running": {"startedAt": timestamp(self._started)}}
        return {
            "name": self.name,
            "image": self._spec["image"],
            "imageID": "",
            "containerID": f"simulated://{self.id}" if self.id else None,
            "ready": bool(self.id),
            "started": bool(self.id),
            "restartCount": self._restarts,
            "state": running if self.id else {"waiting": {"reason": "ContainerCreating"}},
        }

    async def _live(self) -> None:
        while True:
            process = await self._start_process()
            try:
                if process:
                    await self._listening(process)
                self.id, self._started = uuid.uuid4().hex, clock.now()
                self._stop.clear()
                self._changed()
                probe = self._spec.get("livenessProbe", {})
                await (self._probe(probe) if process and "httpGet" in probe else self._stop.wait())
            finally:
                if process and process.returncode is None:
                    process.kill()
            self.id = ""
            self._changed()
            await asyncio.sleep(_RESTART_SECONDS)
            self._restarts += 1

    async def _start_process(self) -> asyncio.subprocess.Process | None:
        if self._spec["image"] != WEB_IMAGE or tuple(self._spec.get("command", ())) != WEB_COMMAND:
            return None
        arguments = ("-I", "-S", str(WEB_SCRIPT), *self._spec.get("args", ()))
        # Any other variable could change what this machine's Python does.
        given = {each["name"]: each.get("value", "") for each in self._spec.get("env", ())}
        env = {"POD_IP": self._ip, "START_SECONDS": given.get("START_SECONDS", "0")}
        return await asyncio.create_subprocess_exec(sys.executable, *arguments, env=env)

    async def _listening(self, process: asyncio.subprocess.Process) -> None:
        while process.returncode is None:
            with suppress(OSError):
                _, writer = await asyncio.open_connection(self._ip, 8080)
                return writer.close()
            await asyncio.sleep(0.05)
        return None

    async def _probe(self, probe: Json) -> None:
        """Probe as the stock kubelet does: return at the threshold, and so restart at once."""
        failures = 0
        while failures < probe["failureThreshold"] and not self._stop.is_set():
            await asyncio.sleep(probe["periodSeconds"])
            passed = await answers(self._ip, 8080, probe["httpGet"]["path"])
            failures = 0 if passed else failures + 1


class CriService:
    """CriService answers the agent's CRI calls for a simulated node."""

    def __init__(self, containers: dict[str, list[SimulatedContainer]]) -> None:
        self._containers = containers  # By pod UID.

    def __mapping__(self) -> dict[str, Handler]:
        methods = {
            "Version": self._version,
            "ListContainers": self._list,
            "StopContainer": self._stop,
        }
        return {f"{cri.SERVICE}/{name}": _handler(name, answer) for name, answer in methods.items()}

    def _version(self, _: Any) -> Json:
        return {"runtime_name": "simulated"}

    def _list(self, request: Any) -> Json:
        labels = {each.key: each.value for each in request.filter.label_selector}
        of_pod = self._containers.get(labels.get(cri.POD_LABEL, ""), ())
        named = (each for each in of_pod if each.name == labels.get(cri.CONTAINER_LABEL))
        return {"containers": [{"id": each.id} for each in named if each.id]}

    def _stop(self, request: Any) -> Json:
        for container in (each for of_pod in self._containers.values() for each in of_pod):
            if container.id == request.container_id:
                container.stop()
        return {}


def _handler(method: str, answer: Callable[[Any], Json]) -> Handler:
    request, reply = (MESSAGES[name] for name in cri.METHODS[method])

    async def handle(stream: Any) -> None:
        await stream.send_message(reply(**answer(await stream.recv_message())))

    return Handler(handle, Cardinality.UNARY_UNARY, request, reply)
