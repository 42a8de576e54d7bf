"""The roles `webhook`, `controller` and `run`."""

import asyncio
import re
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from yarl import URL

from podsteward.core.errors import Problem
from podsteward.core.objects import Json
from podsteward.core.text import quoted
from podsteward.core.trust import Webhooks
from podsteward.kube.client import Client
from podsteward.kube.config import Connection, NoCluster
from podsteward.kube.resources import VALIDATING_WEBHOOKS
from podsteward.manager.admission import build_pipeline
from podsteward.manager.config import Config
from podsteward.manager.install import Installation, create_absent_crds
from podsteward.manager.leader import Leader
from podsteward.runtime import metrics
from podsteward.runtime.address import Address
from podsteward.runtime.callers import Callers
from podsteward.runtime.certificates import ServingCertificate
from podsteward.runtime.cluster import Cluster, WatchedCluster
from podsteward.runtime.logs import Log
from podsteward.runtime.process import Stop, health_port, running
from podsteward.runtime.server import AdmissionServer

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
    stop, certificate, callers = Stop(), ServingCertificate(cert_dir), None
    watched: WatchedCluster | None = None
    async with AsyncExitStack() as stack:
        if isinstance(connection, Connection):
            client = Client(connection, observe=metrics.observe_request)
            watched = WatchedCluster(await stack.enter_async_context(client))
            pipeline, callers = build_pipeline(config, watched), _callers(config, watched)
            await stack.enter_async_context(running(watched.run))
        else:
            log.warning(
                "nothing is drained, and no PodGroup or agent is known", cause=str(connection)
            )
            pipeline = build_pipeline(config, Cluster())

        def unready() -> str | None:
            if not certificate.loaded:
                return "no certificate yet"
            return watched.unready() if watched else None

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
        cluster = WatchedCluster(client)
        leader = Leader(config, cluster)
        async with health_port(health, stop, cluster.unready):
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
        certificate, authority = _new_certificate(public.host)

        def client_config(path: str) -> Json:
            return {"url": f"https://{public}{path}", "caBundle": authority}

        installation, cluster = Installation(client, config), WatchedCluster(client)
        leader = Leader(config, cluster, on_election=installation.reclaim)
        pipeline = build_pipeline(config, cluster, leads=True)
        server = AdmissionServer(pipeline, _callers(config, cluster))
        ready = False

        async def start() -> None:
            nonlocal ready
            while cluster.unready():
                await asyncio.sleep(0.02)
            await installation.install(client_config)
            ready = True
            on_ready()
            await installation.keep_installed(client_config)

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
                        await asyncio.wait_for(installation.uninstall(), _LEAVE_SECONDS)
                server.closing = True
                await asyncio.sleep(_FORGET_SECONDS if ready else 0)


def _new_certificate(host: str) -> tuple[ServingCertificate, bytes]:
    """Return a serving certificate and its CA. A child makes them, as its library takes 8 MiB."""
    with tempfile.TemporaryDirectory() as folder:
        argv = [sys.executable, "-P", "-m", "podsteward.certs.pki", folder, host]
        # In a session of its own, Ctrl-C reaches only us.
        made = subprocess.run(argv, check=True, stdout=subprocess.PIPE, start_new_session=True)
        return ServingCertificate(Path(folder)), made.stdout


def _callers(config: Config, cluster: WatchedCluster) -> Callers:
    configurations = cluster.store(VALIDATING_WEBHOOKS, Webhooks)
    return Callers(cluster.client, configurations, home=config.namespace)


def _address_towards(server: str) -> str:
    """Find this machine's address on the route to the API server. Connecting UDP sends nothing."""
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
