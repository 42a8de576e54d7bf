"""HTTP probes, with what goes over the wire held to what the kubelet sends."""

import asyncio
import re
import ssl
import string
from collections.abc import Iterable
from contextlib import closing
from functools import lru_cache
from typing import TypeAlias
from urllib.parse import quote, unquote_to_bytes

from yarl import URL

from podsteward.features.liveness.agent.local_faults import is_local_fault
from podsteward.features.liveness.agent.wire import BadExchange, Reply, send_get
from podsteward.features.liveness.rules.kubelet import Result

Headers: TypeAlias = list[tuple[str, str]]

MAX_REQUESTS = 10

_REDIRECTS = (301, 302, 303, 307, 308)
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_SCHEME_AND_HOST = re.compile(r"^([A-Za-z][-+.A-Za-z0-9]*:)?//[^/?#]*")
_ENCODED = re.compile(r"[-\w.~/:@!$&'()*+,;=\[\]%]*", re.ASCII)
_KEPT = "/:@$&+,;="


@lru_cache(maxsize=1024)  # A probe asks for the same one on every tick.
def probe_url(scheme: str, ip: str, port: int, path: str) -> URL:
    """Build a probe's URL.

    The path is read as a URL, but whatever it says, the address dialled is the pod's.
    """
    plain, mark, query = _SCHEME_AND_HOST.sub("", path).partition("#")[0].partition("?")
    if _BAD_ESCAPE.search(plain) or not path.isprintable():  # Go cannot parse it: a plain path.
        target = quote(path, safe=_KEPT)
    else:
        if not _ENCODED.fullmatch(plain):  # Go keeps a path as written, or encodes it all afresh.
            plain = quote(unquote_to_bytes(plain), safe=_KEPT)
        target = plain + mark + quote(query, safe=string.punctuation)
    host = f"[{ip}]" if ":" in ip else ip
    return URL(f"{scheme.lower()}://{host}:{port}/{target.removeprefix('/')}", encoded=True)


def probe_headers(own: Iterable[tuple[str, str]], *, user_agent: str) -> Headers:
    """Build a probe's headers.

    The probe's own replace the defaults, and an empty one of those removes it.
    """
    defaults = {"User-Agent": user_agent, "Accept": "*/*", "Host": ""}
    given: Headers = []
    for name, value in ((name.title(), value) for name, value in own):
        # Go frames the request itself, and sends only the first of these two.
        repeated = name in ("Host", "User-Agent") and name in dict(given)
        if not repeated and name not in ("Content-Length", "Transfer-Encoding", "Trailer"):
            given.append((name, value))
    absent = [each for each in defaults.items() if each[0] not in dict(given)]
    return [(name, value) for name, value in given + absent if value or name not in defaults]


async def probe_http(url: URL, headers: Headers, seconds: float) -> Result:
    """Run one HTTP probe. One deadline covers connecting, redirects and the body."""
    reply = None
    try:
        async with asyncio.timeout(seconds):
            reply = await _follow(url, headers)
            with closing(reply):
                await reply.read_some()
    except (OSError, BadExchange) as error:
        # The kubelet counts trouble in the body as an error, even after a status of 500.
        failed = reply is None and not is_local_fault(error)
        cause = (
            "timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        )
        output = f'Get "{url.with_query(None)}": {cause}'
        return Result("failure" if failed else "error", output)
    if 200 <= reply.status < 300:
        return Result("success")
    if 300 <= reply.status < 400:
        return Result("warning", f"Probe terminated redirects with statuscode: {reply.status}")
    return Result("failure", f"HTTP probe failed with statuscode: {reply.status}")


async def call_hook(url: URL, headers: Headers) -> bool:
    """Call an HTTP preStop hook, and return whether it answered.

    Any status will do. If HTTPS meets a plain server, try HTTP without credentials.
    """
    try:
        (await _follow(url, headers)).close()
    except ssl.SSLError:
        plain = url.with_scheme("http").with_port(url.port)
        rest = [header for header in headers if header[0] != "Authorization"]
        return url.scheme == "https" and await call_hook(plain, rest)
    except (OSError, BadExchange):
        return False
    return True


async def _follow(url: URL, headers: Headers) -> Reply:
    """Send a GET, and follow its redirects.

    A redirect to any other host is the final answer, and that host is not contacted.
    """
    for _ in range(MAX_REQUESTS):
        reply = await send_get(url, headers)
        if reply.status not in _REDIRECTS or not reply.location:
            return reply
        try:
            onward = url.join(URL(reply.location))
        except ValueError:
            reply.close()
            raise BadExchange("a redirect's Location is not valid") from None
        if onward.raw_host != url.raw_host:
            return reply
        reply.close()
        url = onward.with_user(None)
    raise BadExchange(f"stopped after {MAX_REQUESTS} redirects")
