"""The role `agent`, which runs one node's moved probes."""

from collections.abc import Awaitable, Callable, Container, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from podsteward.features.liveness.agent.agent import Agent
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.kube.client import Client
from podsteward.kube.config import Connection
from podsteward.kube.cri import SOCKETS, Runtime
from podsteward.kube.errors import ServerError, Unreachable
from podsteward.runtime import metrics
from podsteward.runtime.address import Address
from podsteward.runtime.logs import Log
from podsteward.runtime.process import Stop, health_port, running

log = Log(__name__)


async def agent(
    settings: LivenessSettings,
    connection: Connection,
    *,
    home: str,
    exempt: Container[str],
    node: str,
    socket: Path | None,
    health: Address | None,
    beside: Iterable[Callable[[Client], Awaitable[None]]] = (),
) -> None:
    """Run until a signal comes. `beside` is the other features' work on this node."""
    stop = Stop()
    with closing(await Runtime.find([socket] if socket else SOCKETS)) as runtime:
        # Every node has an agent, so each takes little of the API server.
        async with Client(connection, rate=10, burst=20, observe=metrics.observe_request) as client:
            agent = Agent(
                settings,
                node=node,
                home=home,
                client=client,
                runtime=runtime,
                exempt=exempt,
            )
            async with health_port(
                health,
                stop,
                lambda: agent.heartbeat.runtime_fault if agent.pods.listed else "listing pods",
            ):
                with suppress(Unreachable, ServerError):  # Those may pass. A wrong name will not.
                    await stop.unless_stopped(agent.heartbeat.introduce())
                log.info("probing", node=node, socket=str(runtime.socket))
                async with running(*(partial(each, client) for each in beside)):
                    await stop.unless_stopped(agent.run())
