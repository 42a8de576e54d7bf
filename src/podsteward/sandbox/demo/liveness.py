"""The demo's scene for liveness."""

import asyncio

from podsteward.core.pod import Pod
from podsteward.sandbox.demo.scene import Finding, Scene
from podsteward.sandbox.lab import Lab, restarts, template, until, web
from podsteward.sandbox.layout import Layout

REPLICAS, OUTAGE_SECONDS = 5, 10
_REQUEST, _GRANT = "restart-request.podsteward.io/web", "restart-grant.podsteward.io/web"
_PROBES = "apps.kruise.io/container-probe-context"


class Dependency:
    """Dependency is something that every replica's liveness probe unwisely depends on."""

    def __init__(self, host: str) -> None:
        self.host, self.port = host, 0
        self._server: asyncio.Server | None = None

    async def start(self) -> None:
        self._server = await asyncio.start_server(
            lambda _, peer: peer.close(), self.host, self.port
        )
        self.port = self._server.sockets[0].getsockname()[1]

    def stop(self) -> None:
        if self._server:
            self._server.close()


async def _play(lab: Lab, layout: Layout) -> Finding:
    dependency = Dependency(layout.host)
    await dependency.start()
    probe = {"httpGet": {"path": "/live", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 2}
    server = web(f"{dependency.host}:{dependency.port}", livenessProbe=probe)
    await lab.deploy("stock", template(server), replicas=REPLICAS)
    await lab.deploy(
        "ours", template(server, labels={"podsteward.io/liveness": "true"}), replicas=REPLICAS
    )
    await lab.ready("stock", REPLICAS)
    moved = all(_PROBES in pod.annotations for pod in await lab.ready("ours", REPLICAS))

    dependency.stop()
    await asyncio.sleep(OUTAGE_SECONDS)

    async def all_condemned() -> list[Pod] | None:  # By now, unless the machine is very slow.
        pods = await lab.pods("ours")
        asked = all(_REQUEST in pod.annotations for pod in pods)
        return pods if asked and any(map(restarts, pods)) else None

    condemned = await until("every probe to fail, and a restart", all_condemned)
    waiting = sum(_GRANT not in pod.annotations for pod in condemned)
    await dependency.start()

    async def recovered() -> bool:
        return not any(_REQUEST in pod.annotations for pod in await lab.pods("ours"))

    await until("every probe to pass again", recovered)
    stock, ours = [[restarts(pod) for pod in await lab.pods(app)] for app in ("stock", "ours")]
    dependency.stop()
    simulated = (
        "the probes are real, against local processes; the stock kubelet's part is simulated"
    )
    return Finding(
        f"{sum(map(bool, stock))} of {REPLICAS} replicas restart",
        f"{sum(map(bool, ours))} of {REPLICAS} restarts; {waiting} wait for a slot, recover and are spared",
        passed=moved and sum(map(bool, ours)) == 1 and waiting == REPLICAS - 1,
        remarks=() if layout.real else (simulated,),
    )


SCENE = Scene(
    "liveness", f"A dependency of {REPLICAS} replicas is down for {OUTAGE_SECONDS} s.", _play
)
