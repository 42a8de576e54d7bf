"""HTTP to the API server. Paths come from `Resource.at`; replies are decoded into a view.

The official client and kr8s build every field of every object, which takes many times the CPU and
memory. We also need a watch that can pause, and a write that names a version.
"""

import asyncio
import copy
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Generic, Literal, Self, TypeAlias, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from podsteward import __version__
from podsteward.core.errors import Problem
from podsteward.core.objects import Json, View
from podsteward.core.text import whole_number
from podsteward.kube import server_time
from podsteward.kube.config import Connection
from podsteward.kube.credentials import Credentials
from podsteward.kube.errors import ApiError, NotFound, TimedOut, Unreachable, error_for
from podsteward.kube.pacing import TokenBucket
from podsteward.kube.proxy import proxy_for

T = TypeVar("T")
Query: TypeAlias = Mapping[str, str]
PatchType: TypeAlias = Literal["merge", "strategic-merge", "json"]

PAGE_SIZE = 500
MAX_RETRIES = 10  # Both as in client-go.
MAX_RETRY_AFTER = 60
_CALL = aiohttp.ClientTimeout(total=65, sock_connect=10)  # The server itself gives up at 60 s.


class ListMeta(View, frozen=True):
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class Page(View, Generic[T], frozen=True):
    metadata: ListMeta = ListMeta()
    items: list[T] | None = None


class Client:
    """Client is a rate-limited HTTP client for the API server."""

    def __init__(
        self,
        connection: Connection,
        *,
        rate: float = 50,
        burst: int = 100,
        observe: Callable[[str, str], None] = lambda method, code: None,
    ) -> None:
        self._server_name = connection.cluster.tls_server_name or None
        self._credentials = Credentials(connection)
        self._bucket: TokenBucket | None = TokenBucket(rate=rate, burst=burst)
        self._observe = observe
        self._timeout, self._max_retries = _CALL, MAX_RETRIES
        try:
            self._proxy = proxy_for(connection.cluster)
            server, proxy = URL(connection.cluster.server), URL(self._proxy or "http://none")
            known = server.scheme in ("http", "https") and proxy.scheme in (
                "http",
                "https",
                "socks5",
            )
            if not (known and server.host and proxy.host):
                raise ValueError
            self.server = str(server.with_user(None)).rstrip("/")  # It appears in messages.
            connector = self._connector()
        except ValueError:
            raise Problem(
                "the cluster's server or proxy is not an http, https or socks5 URL; mend the kubeconfig"
            ) from None
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers={"User-Agent": f"podsteward/{__version__}", "Accept": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    def _connector(self) -> aiohttp.BaseConnector:
        self._faults: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)
        if not self._proxy or URL(self._proxy).scheme != "socks5":
            return aiohttp.TCPConnector(limit=0)
        import aiohttp_socks as socks  # Rarely needed, so no other process pays for it.

        proxy, self._proxy = self._proxy, None
        self._faults += (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError)
        return socks.ProxyConnector.from_url(proxy, limit=0)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def unthrottled(self) -> Self:
        """Return the same connections with no rate limit, for callers that have a bound of their own."""
        twin = copy.copy(self)
        twin._bucket = None
        return twin

    def within(self, seconds: float) -> Self:
        """Return a client that gives each call so long, after the rate limit, and does not repeat it."""
        twin = copy.copy(self)
        twin._timeout, twin._max_retries = aiohttp.ClientTimeout(total=seconds), 0
        return twin

    async def get(self, path: str, view: type[T]) -> T:
        return _decode(await self.call("GET", path), view)

    async def find(self, path: str, view: type[T]) -> T | None:
        try:
            return await self.get(path, view)
        except NotFound:
            return None

    async def list_all(self, path: str, view: type[T], query: Query | None = None) -> list[T]:
        return [each async for page in self.pages(path, view, query) for each in page]

    async def pages(
        self, path: str, view: type[T], query: Query | None = None
    ) -> AsyncIterator[list[T]]:
        token = ""
        while True:
            page = _decode(await self.page(path, query or {}, token), Page[view])  # type: ignore[valid-type]
            yield page.items or []
            if not (token := page.metadata.continue_token):
                return

    async def page(self, path: str, query: Query, token: str) -> bytes:
        return await self.call(
            "GET", path, query={**query, "limit": str(PAGE_SIZE), "continue": token}
        )

    async def create(self, path: str, body: Json, query: Query | None = None) -> Json:
        return _decode(await self.call("POST", path, body, query=query), dict)

    async def dry_run(self, path: str, body: Json) -> tuple[Json, list[str]]:
        """Create as a dry run. Returns the object as admitted, and the warnings."""
        data = msgspec.json.encode(body)
        async with self._request("POST", path, {"dryRun": "All"}, _CALL, data) as response:
            return _decode(await response.read(), dict), response.headers.getall("Warning", [])

    async def replace(self, path: str, body: Json) -> Json:
        return _decode(await self.call("PUT", path, body), dict)

    async def patch(self, path: str, body: Json | list[Json], kind: PatchType = "merge") -> None:
        await self.call("PATCH", path, body, content_type=f"application/{kind}-patch+json")

    async def patched(
        self, path: str, body: Json, kind: PatchType = "merge", *, view: type[T]
    ) -> T:
        """Send a patch, and return what it left."""
        answer = await self.call("PATCH", path, body, content_type=f"application/{kind}-patch+json")
        return _decode(answer, view)

    async def delete(
        self, path: str, options: Json | None = None, query: Query | None = None
    ) -> None:
        await self.call("DELETE", path, options, query=query)

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        async with self._request(
            method, path, query, self._timeout, data, content_type
        ) as response:
            return await response.read()

    async def watch(
        self, path: str, query: Query, *, silence: float, opened: Callable[[], None] = lambda: None
    ) -> AsyncGenerator[bytes, None]:
        """Yield each event's line, however long. Raises Unreachable after `silence` seconds."""
        timeout = aiohttp.ClientTimeout(total=None, connect=silence, sock_read=silence)
        async with self._request("GET", path, {**query, "watch": "true"}, timeout) as response:
            opened()
            partial: list[bytes] = []
            async for chunk in response.content.iter_any():
                *lines, rest = chunk.split(b"\n")
                for line in lines:
                    if whole := b"".join((*partial, line)):
                        yield whole
                    partial.clear()
                partial.append(rest)

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        query: Query | None,
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        encoded = urlencode({key: value for key, value in (query or {}).items() if value})
        url = URL(f"{self.server}{path}?{encoded}".removesuffix("?"), encoded=True)
        retries, logged_in_again = 0, False
        while True:
            if self._bucket:
                await self._bucket.wait()
            identity, sent = await self._credentials.current(), time.monotonic()
            try:
                async with self._session.request(
                    method,
                    url,
                    data=data,
                    headers=[*identity.headers, ("Content-Type", content_type)],
                    ssl=identity.tls,
                    server_hostname=self._server_name,
                    proxy=self._proxy,
                    timeout=timeout,
                    allow_redirects=False,
                ) as response:
                    code = response.status
                    if code < 500:  # Else it may be a proxy that answers.
                        server_time.observe(response.headers.get("Date", ""), sent=sent)
                    self._observe(method, str(code))
                    if code < 300:
                        yield response
                        return
                    failure = error_for(code, await response.read())
                    wait = whole_number(response.headers.get("Retry-After", ""))
            except self._faults as error:
                self._observe(method, "<error>")
                kind = TimedOut if isinstance(error, TimeoutError) else Unreachable
                raise kind(f"cannot reach {self.server}: {_cause(error)}") from None
            if code == 401 and not logged_in_again:
                logged_in_again = True
                self._credentials.reject(identity)
            elif (code == 429 or code >= 500) and wait is not None and retries < self._max_retries:
                retries += 1
                await asyncio.sleep(min(wait, MAX_RETRY_AFTER))
            else:
                raise failure


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientResponseError):  # Its text has the proxy's password.
        return f"HTTP {error.status} on the way"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error)
    return str(error) or type(error).__name__


def _decode(body: bytes, view: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=view)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ApiError(f"the API server's answer cannot be read: {error}") from None
