"""The relay that runs in a closed pod. See core/probe_relay.py.

Each such pod pays for what this imports, so it is not in mesh's package.
"""

import asyncio
import hmac
import re
from contextlib import suppress
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from yarl import URL

from podsteward.core.probe_relay import TOKEN_HEADER, relay_path

_TARGET = re.compile(r"/(https?|tcp|grpc)/([0-9]{1,5})(/.*)")
_OWN_HEADERS = (TOKEN_HEADER.lower(), "connection", "content-length", "transfer-encoding")


class ProbeRelay:
    """ProbeRelay carries out probes from inside the pod, and answers with their status.

    It sets no time limit. The caller has one, and its hanging up cancels the probe.
    """

    def __init__(self, token: str, port: int) -> None:
        self._token, self._port = token.encode(), port

    async def run(self) -> None:
        runner = web.ServerRunner(
            web.Server(self._answer, handler_cancellation=True, access_log=None)
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, port=self._port).start()
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        given = request.headers.get(TOKEN_HEADER, "").encode(errors="replace")
        if not hmac.compare_digest(given, self._token):
            return web.Response(status=403, text="this pod answers only through the mesh\n")
        found = _TARGET.fullmatch(request.raw_path)
        if not (found and request.method == "GET" and 0 < int(found[2]) < 1 << 16):
            return web.Response(status=400, text="expected GET /PROTOCOL/PORT/PATH\n")
        protocol, port, path = found[1], int(found[2]), found[3]
        # The address that the caller dialled. An app that listens on loopback fails, as on stock.
        ip = request.get_extra_info("sockname")[0]
        try:
            if protocol == "tcp":
                (await asyncio.open_connection(ip, port))[1].close()
                return web.Response()
            if protocol == "grpc":
                return await _grpc(ip, port, unquote(path[1:]))
            host = f"[{ip}]" if ":" in ip else ip
            return await self._http(request, URL(f"{protocol}://{host}:{port}{path}", encoded=True))
        except Exception as error:  # The app can answer anything, and each layer has its errors.
            return web.Response(status=502, text=f"port {port}: {type(error).__name__}\n")

    async def _http(self, request: web.BaseRequest, url: URL) -> web.Response:
        headers = [
            (name, value)
            for name, value in request.headers.items()
            if name.lower() not in _OWN_HEADERS
            and not (name.lower() == "host" and value.endswith(f":{self._port}"))
        ]
        async with (
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(),
                skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
            ) as session,
            session.get(url, headers=headers, allow_redirects=False, ssl=False) as reply,
        ):
            location = reply.headers.get("Location") if 300 <= reply.status < 400 else None
            onward = {"Location": _through_the_relay(url, location)} if location else None
            return web.Response(status=reply.status, headers=onward)


def _through_the_relay(url: URL, location: str) -> str:
    """Rewrite a redirect within the pod, so that a caller who follows it comes back here."""
    with suppress(ValueError):
        onward = url.join(URL(location))
        if onward.raw_host == url.raw_host and onward.port:
            secure = onward.scheme == "https"
            return relay_path("https" if secure else "http", onward.port, onward.raw_path_qs)
    return location


async def _grpc(ip: str, port: int, service: str) -> web.Response:
    from podsteward.kube.grpc_health import serving_status  # Most pods never need its memory.

    status = await serving_status(ip, port, service)
    return web.Response(status=200 if status == "SERVING" else 503, text=f"{status}\n")
