"""HTTP probes, with what goes over the wire held to what the kubelet sends."""

import asyncio
import re
import ssl
import string
from collections.abc import Iterable
from urllib.parse import quote, unquote_to_bytes

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from podsteward.features.liveness.agent.load import is_local_fault
from podsteward.features.liveness.rules.kubelet import Result

MAX_BODY_BYTES = 10_240
MAX_REQUESTS = 10

_REDIRECTS = (301, 302, 303, 307, 308)
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_SCHEME_AND_HOST = re.compile(r"^([A-Za-z][-+.A-Za-z0-9]*:)?//[^/?#]*")
_ENCODED = re.compile(r"[-\w.~/:@!$&'()*+,;=\[\]%]*", re.ASCII)
_KEPT = "/:@$&+,;="
_NO_TIMEOUT = aiohttp.ClientTimeout()


class _NoAnswer(Exception):
    pass


_FAULTS = (aiohttp.ClientError, OSError, ValueError, _NoAnswer)


def probe_url(scheme: str, ip: str, port: int, path: str) -> URL:
    """The path is read as a URL, but whatever it says, the address dialled is the pod's."""
    plain, mark, query = _SCHEME_AND_HOST.sub("", path).partition("#")[0].partition("?")
    if _BAD_ESCAPE.search(plain) or not path.isprintable():  # Go cannot parse it: a plain path.
        target = quote(path, safe=_KEPT)
    else:
        if not _ENCODED.fullmatch(plain):  # Go keeps a path as written, or encodes it all afresh.
            plain = quote(unquote_to_bytes(plain), safe=_KEPT)
        target = plain + mark + quote(query, safe=string.punctuation)
    host = f"[{ip}]" if ":" in ip else ip
    return URL(f"{scheme.lower()}://{host}:{port}/{target.removeprefix('/')}", encoded=True)


def probe_headers(own: Iterable[tuple[str, str]], *, user_agent: str) -> CIMultiDict[str]:
    headers = CIMultiDict(own)
    for name, default in (("User-Agent", user_agent), ("Accept", "*/*"), ("Host", "")):
        if not headers.setdefault(name, default):
            del headers[name]
    return headers


class HttpProber:
    def __init__(self) -> None:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0, ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
            auto_decompress=False,
            timeout=_NO_TIMEOUT,
            middlewares=(_never_retry,),
            max_line_size=1 << 20,  # Go takes far longer headers than aiohttp's default.
            max_field_size=1 << 20,
        )

    async def close(self) -> None:
        await self._session.close()

    async def get(self, url: URL, headers: CIMultiDict[str], seconds: float) -> Result:
        """One deadline covers connecting, redirects and the body."""
        reading = False
        try:
            async with asyncio.timeout(seconds), await self._follow(url, headers) as reply:
                reading = True
                await _read_some(reply)
                return _judge(reply.status)
        except _FAULTS as error:
            # The kubelet counts trouble in the body as an error, even after a status of 500.
            failed = not reading and not is_local_fault(error)
            output = f'Get "{url.with_query(None)}": {_cause(error)}'
            return Result("failure" if failed else "error", output)

    async def call_hook(self, url: URL, headers: CIMultiDict[str]) -> bool:
        """Any status will do. If HTTPS meets a plain server, try HTTP without credentials."""
        try:
            async with await self._follow(url, headers):
                return True
        except aiohttp.ClientConnectorSSLError:
            if url.scheme != "https":
                return False
            headers.popall("Authorization", None)
            return await self.call_hook(url.with_scheme("http").with_port(url.port), headers)
        except _FAULTS:
            return False

    async def _follow(self, url: URL, headers: CIMultiDict[str]) -> aiohttp.ClientResponse:
        """A redirect to any other host is the final answer, and that host is not contacted."""
        for _ in range(MAX_REQUESTS):
            reply = await self._session.get(url, headers=headers, allow_redirects=False)
            if reply.status not in _REDIRECTS or not (location := reply.headers.get("Location")):
                return reply
            try:
                onward = url.join(URL(location))
            except ValueError:
                reply.close()
                raise
            if onward.host != url.host:
                return reply
            reply.close()
            url = onward.with_user(None)
        raise _NoAnswer(f"stopped after {MAX_REQUESTS} redirects")


async def _never_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Hide a dropped connection from aiohttp, which would quietly try a second time."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise _NoAnswer("the connection was closed with no answer") from None


async def _read_some(reply: aiohttp.ClientResponse) -> None:
    left = MAX_BODY_BYTES
    while left > 0 and (chunk := await reply.content.read(left)):
        left -= len(chunk)


def _judge(status: int) -> Result:
    if 200 <= status < 300:
        return Result("success")
    if 300 <= status < 400:
        return Result("warning", f"Probe terminated redirects with statuscode: {status}")
    return Result("failure", f"HTTP probe failed with statuscode: {status}")


def _cause(error: Exception) -> str:
    """In our own words where the library's could repeat a header or a body."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error)
    if isinstance(error, _NoAnswer):
        return str(error)
    if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ClientConnectionError):
        return "the body was cut short"
    return "the request or the answer is not valid HTTP"
