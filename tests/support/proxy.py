import asyncio
import json
import ssl
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web
from yarl import URL

from podsteward.kube.config import Cluster, Connection, User


class FaultProxy:
    """Plain HTTP in front of the real API server, with places to put a fault."""

    def __init__(self, sandbox, session):
        self.requests = []
        self.answer = lambda request: None  # A response in place of the server's.
        self.rewrite = lambda request: request.rel_url
        self.lag = lambda request: 0  # Seconds before each part of the response.
        self.sent = lambda request, body: None
        self.landed = lambda method, path, body: None
        self._sandbox, self._session = sandbox, session
        self._generation = 0
        self.port = 0

    @classmethod
    @asynccontextmanager
    async def before(cls, sandbox):
        pki = sandbox.layout.pki
        tls = ssl.create_default_context(cafile=pki / "ca.crt")
        tls.load_cert_chain(pki / "admin.crt", pki / "admin.key")
        connector = aiohttp.TCPConnector(ssl=tls, limit=0)
        async with aiohttp.ClientSession(
            connector=connector, timeout=aiohttp.ClientTimeout()
        ) as session:
            proxy = cls(sandbox, session)
            runner = web.ServerRunner(
                web.Server(proxy._handle, handler_cancellation=True), shutdown_timeout=0.1
            )
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            proxy.port = runner.addresses[0][1]
            try:
                yield proxy
            finally:
                await runner.cleanup()

    def connection(self):
        return Connection(Cluster(f"http://127.0.0.1:{self.port}"), User())

    def kubeconfig(self):
        path = self._sandbox.layout.state / f"proxy-{self.port}.kubeconfig"
        cluster = {"name": "proxy", "cluster": {"server": f"http://127.0.0.1:{self.port}"}}
        context = {"name": "proxy", "context": {"cluster": "proxy"}}
        path.write_text(
            json.dumps({"clusters": [cluster], "contexts": [context], "current-context": "proxy"})
        )
        return path

    def fall_silent(self):
        """Open responses stay open, and never carry another byte."""
        self._generation += 1

    async def _handle(self, request):
        self.requests.append(request)
        if (answer := self.answer(request)) is not None:
            return answer
        layout, body, generation = self._sandbox.layout, await request.read(), self._generation
        self.sent(request, body)
        url = URL(f"https://{layout.host}:{layout.api_port}{self.rewrite(request)}", encoded=True)
        headers = {"Content-Type": request.content_type}

        async def forward():
            upstream = await self._session.request(request.method, url, data=body, headers=headers)
            if upstream.status < 300:
                self.landed(request.method, request.path, body.decode())
            return upstream

        # A write lands even if its caller has given up waiting.
        async with await (
            forward() if request.method == "GET" else asyncio.shield(forward())
        ) as upstream:
            response = web.StreamResponse(status=upstream.status)
            with suppress(aiohttp.ClientError, OSError):
                await response.prepare(request)
                async for chunk in upstream.content.iter_any():
                    if generation != self._generation:
                        await asyncio.Future()
                    await asyncio.sleep(self.lag(request))
                    await response.write(chunk)
            return response
