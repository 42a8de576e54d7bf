"""Serves /healthz, /readyz and /metrics in plain HTTP."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from podsteward.runtime.address import Address


@asynccontextmanager
async def serve_health(address: Address, unready: Callable[[], str | None]) -> AsyncIterator[None]:
    """Serve the health port for the length of the block. `unready` gives a reason, or None."""

    async def handle(request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            return web.Response(
                body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST}
            )
        if request.path == "/readyz" and (reason := unready()):
            return web.Response(status=503, text=f"{reason}\n")
        if request.path in ("/healthz", "/readyz"):  # Being alive never depends on the API server.
            return web.Response(text="ok\n")
        return web.Response(status=404, text="try /healthz, /readyz or /metrics\n")

    listener = address.listen()
    runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
