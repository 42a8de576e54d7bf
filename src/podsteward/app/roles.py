"""The roles `webhook`, `controller` and `run`."""

import asyncio
import re
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from yarl import URL

from podsteward.app import wiring
from podsteward.app.caches import Caches
from podsteward.app.config import Config
from podsteward.app.install import Installation, create_absent_crds
from podsteward.app.process import Stop, health_port, running
from podsteward.core.errors import Problem
from podsteward.core.lease import LEADER_LEASE
from podsteward.core.objects import Json
from podsteward.core.text import quoted
from podsteward.features.liveness.agents import Agents
from podsteward.kube.client import Client
from podsteward.kube.config import Connection, NoCluster
from podsteward.runtime import metrics, pki
from podsteward.runtime.address import Address
from podsteward.runtime.callers import Callers
from podsteward.runtime.certificates import ServingCertificate
from podsteward.runtime.election import Election, LeadershipLost
from podsteward.runtime.logs import Log
from podsteward.runtime.server import AdmissionServer
from podsteward.runtime.store import Store

_FORGET_SECONDS = 1  # For the API server to notice that our webhooks are gone.
_LEAVE_SECONDS = 15

log = Log(__name__)


async def webhook(
    config: Config,
    connection: Connection | NoCluster,
    *,
    listen: Address,
    cert_dir: Path,
    health: Address | None,
    shutdown_delay: float,
) -> None:
    stop, certificate, caches, callers = Stop(), ServingCertificate(cert_dir), None, None
    async with AsyncExitStack() as stack:
        if isinstance(connection, Connection):
            client = await stack.enter_async_context(
                Client(connection, observe=metrics.observe_request)
            )
            caches = Caches(client, config)
            pipeline = wiring.live_pipeline(config, caches)
            callers = Callers(client, caches.validating, home=config.namespace)
            await stack.enter_async_context(running(caches.run))
        else:
            log.warning(
                "nothing is drained, and no PodGroup or agent is known", cause=str(connection)
            )
            pipeline = wiring.offline_pipeline(config, groups=Store(), agents=Agents(Store()))

        def unready() -> str | None:
            if not certificate.loaded:
                return "no certificate yet"
            return caches.unready() if caches else None

        server, listener = AdmissionServer(pipeline, callers), listen.listen()
        async with (
            running(certificate.run),
            health_port(health, stop, unready),
            server.serving(listener, certificate.context),
        ):
            log.info("serving", address=str(Address(listen.host, listener.getsockname()[1])))
            await stop.wait()
            # Calls keep coming until the API server has seen this replica leave its Service.
            server.closing = True
            await stop.delay(shutdown_delay if stop.signal is signal.SIGTERM else 0)


async def controller(
    config: Config,
    connection: Connection,
    *,
    health: Address | None,
    create_crds: bool = False,
    rate: int = 50,
) -> None:
    stop, observe = Stop(), metrics.observe_request
    async with Client(connection, rate=rate, burst=2 * rate, observe=observe) as client:
        caches = Caches(client, config)
        leader = _Leader(config, caches)
        async with health_port(health, stop, caches.unready):
            if create_crds:
                await stop.unless_stopped(create_absent_crds(client, config))
            await stop.unless_stopped(leader.run())


async def run(
    config: Config,
    connection: Connection,
    *,
    listen: Address | None,
    advertise: str | None,
    health: Address | None,
    on_ready: Callable[[], None],
) -> None:
    stop = Stop()
    async with Client(connection, observe=metrics.observe_request) as client:
        if listen is None or (listen.wildcard and not advertise):
            local = _address_towards(client.server)
            listen, advertise = listen or Address("" if advertise else local, 0), advertise or local
        listener = listen.listen()
        public = Address((advertise or listen.host).strip("[]"), listener.getsockname()[1])
        if not re.fullmatch(r"[-.:0-9A-Za-z]+", public.host):
            raise Problem(f"{quoted(public.host)} is no IP address or DNS name; mend --advertise")
        authority = pki.new_authority("podsteward run")
        with tempfile.TemporaryDirectory() as folder:
            pki.issue(authority, "podsteward", hosts=[public.host]).save(Path(folder), "tls")
            certificate = ServingCertificate(Path(folder))

        def client_config(path: str) -> Json:
            return {"url": f"https://{public}{path}", "caBundle": authority.certificate_pem}

        installation, caches = Installation(client, config), Caches(client, config)
        leader = _Leader(config, caches, on_election=installation.reclaim)
        callers = Callers(client, caches.validating, home=config.namespace)
        server = AdmissionServer(wiring.live_pipeline(config, caches, leads=True), callers)
        ready = False

        async def start() -> None:
            nonlocal ready
            await caches.synced()
            await installation.enter(client_config)
            ready = True
            on_ready()
            await installation.stay(client_config)

        async with (
            health_port(health, stop, lambda: None if ready else "starting"),
            server.serving(listener, certificate.context, linger=0),
        ):
            await stop.unless_stopped(installation.prepare())
            if stop.signal:
                return
            async with running(leader.run):
                try:
                    await stop.unless_stopped(start())
                finally:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(installation.leave(), _LEAVE_SECONDS)
                server.closing = True
                await asyncio.sleep(_FORGET_SECONDS if ready else 0)


class _Leader:
    """Runs the caches, and the controllers whenever this process holds the Lease."""

    def __init__(
        self, config: Config, caches: Caches, on_election: Callable[[], None] = lambda: None
    ) -> None:
        self._config, self._caches, self._on_election = config, caches, on_election
        wiring.watch_for_controllers(caches)
        self._election = Election(caches.client, config.namespace, LEADER_LEASE)

    async def run(self) -> None:
        fresh = await self._election.try_acquire()  # If so, the lists come after any other leader.
        try:
            async with running(self._caches.run):
                while True:
                    try:
                        await self._term(fresh=fresh)
                    except LeadershipLost:
                        log.warning("lost the Lease; the controllers have stopped, and stand by")
                    fresh = False
        finally:
            if self._election.leading:
                await self._election.release()

    async def _term(self, *, fresh: bool) -> None:
        if not fresh:
            await self._election.acquire()
            self._on_election()
        async with running(self._election.hold):
            # A warm cache may lack the last leader's last grant, and we would give it again.
            await (self._caches.synced() if fresh else self._caches.refresh())
            await wiring.run_controllers(self._config, self._caches)


def _address_towards(server: str) -> str:
    """This machine's address on the route to the API server. Connecting UDP sends nothing."""
    url = URL(server)
    try:
        family, _, _, _, target = socket.getaddrinfo(url.host, url.port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(target)
            return str(probe.getsockname()[0])
    except OSError as error:
        raise Problem(
            f"no route to {url.host} ({error}); check the kubeconfig, or pass --listen"
        ) from None
