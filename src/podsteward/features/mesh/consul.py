"""HTTP to Consul."""

import copy
import os
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from yarl import URL

from podsteward.core.errors import Problem
from podsteward.core.text import quoted
from podsteward.features.mesh.settings import MeshSettings

T = TypeVar("T")

# Short, as each dead agent takes up a worker for this long.
_TIMEOUT = aiohttp.ClientTimeout(total=10, sock_connect=2, sock_read=5)


class ConsulError(Problem):
    """ConsulError is a failed call to Consul."""

    def __init__(self, message: str, *, code: int = 0) -> None:
        super().__init__(message)
        self.code = code  # 0: no answer came.

    @property
    def transient(self) -> bool:
        """Return whether Consul was out of reach, busy or in trouble, and so has not judged the call."""
        return self.code in (0, 429) or self.code >= 500


def route(*steps: str) -> str:
    return "/v1/" + "/".join(
        quote(step, safe="/" if n == 0 else "") for n, step in enumerate(steps)
    )


def configured_token(settings: MeshSettings) -> str:
    """Read the ACL token. That is done for each call, so a rotated Secret needs no restart."""
    if not settings.token_file:
        return os.environ.get("CONSUL_HTTP_TOKEN", "").strip()
    try:
        return Path(settings.token_file).read_text(errors="replace").strip()
    except OSError as error:
        raise ConsulError(
            f"cannot read {settings.token_file}: {error.strerror}; mend mesh.tokenFile"
        ) from None


def users_token(settings: MeshSettings) -> str:
    """Read the token for a command. The file that the controller mounts is seldom on its machine."""
    return os.environ.get("CONSUL_HTTP_TOKEN", "").strip() or configured_token(settings)


class Consul:
    """Consul is an HTTP client for Consul's servers or for one agent."""

    def __init__(self, settings: MeshSettings, token: Callable[[], str] | None = None) -> None:
        self.url, self._server_name = settings.server_url, settings.tls_server_name or None
        self._settings = settings
        self._token = token or (lambda: configured_token(settings))
        try:
            secure = self.url.startswith("https")
            cadata = settings.ca_certificate.strip() or None
            tls = ssl.create_default_context(cadata=cadata) if secure else None
        except ssl.SSLError:
            raise Problem("mesh.caCertificate holds no certificate; paste Consul's CA") from None
        if tls:  # Consul's own certificates do not pass the strict default of Python 3.13.
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, limit_per_host=16, ssl=tls or True),
            timeout=_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def agent(self, host: str) -> Self:
        """Return the same connections and token, aimed at a node's agent."""
        twin = copy.copy(self)
        twin.url, twin._server_name = self._settings.agent_url(host), None
        return twin

    async def get(self, path: str, view: type[T], query: Mapping[str, str] | None = None) -> T:
        return self.decode(await self.call("GET", path, query=query), view)

    async def put(self, path: str, body: object = None) -> None:
        await self.call("PUT", path, body)

    def decode(self, body: bytes, view: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=view)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise ConsulError(
                f"{self.url} does not answer as Consul does; check the port"
            ) from None

    async def call(
        self, method: str, path: str, body: object = None, *, query: Mapping[str, str] | None = None
    ) -> bytes:
        token = self._token()
        if not (token.isascii() and token.isprintable()):
            raise ConsulError("the ACL token is not one line of ASCII; mend it")
        try:
            async with self._session.request(
                method,
                URL(f"{self.url}{path}?{urlencode(query or {})}".removesuffix("?"), encoded=True),
                data=None if body is None else msgspec.json.encode(body),
                headers={"X-Consul-Token": token} if token else None,
                server_hostname=self._server_name if self.url.startswith("https") else None,
                allow_redirects=False,  # The token must go nowhere else.
            ) as response:
                answer = await response.read()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ConsulError(f"cannot reach Consul at {self.url}: {_cause(error)}") from None
        if response.status != 200:
            said = quoted(answer[:400].decode(errors="replace").strip(), limit=300)
            hint = "; check the ACL token and its policy" if response.status == 403 else ""
            raise ConsulError(
                f"Consul at {self.url} answers HTTP {response.status} {said}{hint}",
                code=response.status,
            )
        return answer


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"{error.certificate_error}; check mesh.caCertificate and mesh.tlsServerName"
    if isinstance(error, aiohttp.ClientConnectorError):
        return error.os_error.strerror or str(error.os_error)
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return type(error).__name__  # The text of the rest may quote a request's headers.
