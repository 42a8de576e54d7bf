"""Serves /healthz, /readyz and /metrics in plain HTTP."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from podsteward.runtime.address import Address
from podsteward.runtime.connection import Call, Connection, Reply, ServerState, in_words


class _HealthServer(ServerState):
    """_HealthServer answers the kubelet and Prometheus."""

    max_body_bytes = 0  # Anybody can reach an agent's port, and it has little memory to spare.
    too_large = in_words(413, "this port takes no request body")

    def __init__(self, unready: Callable[[], str | None]) -> None:
        super().__init__()
        self._unready = unready

    async def respond(self, call: Call) -> Reply:
        if call.path == b"/metrics":
            return Reply(200, generate_latest(), CONTENT_TYPE_LATEST.encode())
        if call.path == b"/readyz" and (reason := self._unready()):
            return in_words(503, reason)
        if call.path in (b"/healthz", b"/readyz"):  # Being alive never depends on the API server.
            return in_words(200, "ok")
        return in_words(404, "try /healthz, /readyz or /metrics")


@asynccontextmanager
async def serve_health(address: Address, unready: Callable[[], str | None]) -> AsyncIterator[None]:
    """Serve the health port for the length of the block. `unready` gives a reason, or None."""
    server, loop = _HealthServer(unready), asyncio.get_running_loop()
    listening = await loop.create_server(lambda: Connection(server), sock=address.listen())
    with server.open(), closing(listening):
        yield
