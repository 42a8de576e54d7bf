"""Pods that run tests/data/subject.py, and what they report."""

import asyncio
import json
import sysconfig
import time
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from podsteward.sandbox.images import WEB_IMAGE
from podsteward.sandbox.lab import template, until


class Life(list):
    """What one container reported, in order."""

    def all(self, what):
        return [each for each in self if each["what"] == what]

    def at(self, what):
        return self.all(what)[0]["at"]


class Witness:
    def __init__(self, sandbox):
        self.lives = defaultdict(list)  # By pod name.
        self._layout = sandbox.layout
        self._address = ""

    @classmethod
    @asynccontextmanager
    async def listening(cls, sandbox):
        witness = cls(sandbox)
        server = await asyncio.start_server(witness._listen, sandbox.layout.host, 0)
        witness._address = "{}:{}".format(*server.sockets[0].getsockname())
        try:
            yield witness
        finally:
            server.close()

    async def _listen(self, reader, writer):
        life = Life()
        with suppress(OSError, asyncio.CancelledError):  # Or asyncio would log each open one.
            async for line in reader:
                life.append(json.loads(line))
                if len(life) == 1:
                    self.lives[life[0]["pod"]].append(life)
        life.append({"what": "death", "at": time.time()})
        writer.close()

    async def sees(self, pod, what, *, times=1, life=0):
        def seen():
            lives = self.lives[pod]
            return len(lives) > life and len(lives[life].all(what)) >= times and lives[life]

        return await until(f"{what} in {pod}", seen, 180)

    def pod(self, probe, *flags, labels=None, annotations=None, sidecar=False, spec=None, **fields):
        mounts = {"/data": Path(__file__).parents[1] / "data", "/pki": self._layout.pki}
        mounts["/libs"] = sysconfig.get_path("purelib")
        env = {"WITNESS": self._address, "PYTHONPATH": "/libs", "CODE": "200"}
        container = {
            "name": "app",
            "image": WEB_IMAGE,
            "command": ["python3", "/data/subject.py", *flags],
            "env": [
                *({"name": name, "value": value} for name, value in env.items()),
                {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            ],
            "ports": [{"name": "http", "containerPort": 8080}],
            "volumeMounts": [
                {"name": path[1:], "mountPath": path, "readOnly": True} for path in mounts
            ],
            "startupProbe": {
                "tcpSocket": {"port": 8081},
                "periodSeconds": 1,
                "failureThreshold": 120,
            },
            "livenessProbe": {"periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 3}
            | probe,
            **fields,
        }
        volumes = [
            {"name": path[1:], "hostPath": {"path": str(source)}} for path, source in mounts.items()
        ]
        pod = template(
            container, labels=labels, annotations=annotations, volumes=volumes, **spec or {}
        )
        if sidecar:  # The pod stays Pending behind an init container that never ends.
            waiting = {"name": "waiting", "image": WEB_IMAGE, "command": ["sleep", "3600"]}
            pod["spec"]["initContainers"] = [container | {"restartPolicy": "Always"}, waiting]
            pod["spec"]["containers"] = [waiting | {"name": "main"}]
        return pod


def get(path, **fields):
    return {"httpGet": {"path": path, "port": 8080} | fields}


def run(*command):
    return {"exec": {"command": command}}
