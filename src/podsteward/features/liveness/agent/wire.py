"""One HTTP/1.1 exchange, read as leniently as Go reads it.

Health endpoints are often written by hand. A strict library fails replies that the kubelet passes,
such as a body longer than its Content-Length, and we would restart a healthy container for it.
"""

import asyncio
import re
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from yarl import URL

MAX_BODY_BYTES = 10_240
_MAX_HEAD_BYTES = 1 << 20
_LEGACY_SERVER_CONNECT = 0x4  # OpenSSL's option. Python names it from 3.12.
_STATUS = re.compile(rb"HTTP/(\d\.\d) +(\d{3})(?: .*)?\r?\n", re.DOTALL)
_CHUNK = re.compile(rb"([0-9A-Fa-f]{1,15})[ \t]*(?:;.*)?\r?\n")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class BadExchange(Exception):
    """BadExchange is a reply that is not valid HTTP.

    Its message never repeats a header or a body, which may hold secrets.
    """


@dataclass(slots=True)
class Reply:
    status: int
    location: str
    _chunked: bool
    _length: int | None
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter

    def close(self) -> None:
        self._writer.transport.abort()  # Nothing is left to send, and a TLS goodbye could hang.

    async def read_some(self) -> None:
        """Read as much of the body as the kubelet would."""
        left = MAX_BODY_BYTES
        try:
            if self.status in (204, 304) or self.status < 200:
                return
            if self._chunked:
                while left and (size := min(await self._chunk_size(), left)):
                    left -= size
                    await self._reader.readexactly(size + 2 if left else size)
            elif self._length is not None:
                await self._reader.readexactly(min(self._length, left))
            else:
                while left and (data := await self._reader.read(left)):
                    left -= len(data)
        except asyncio.IncompleteReadError:
            raise BadExchange("the body was cut short") from None

    async def _chunk_size(self) -> int:
        if size := _CHUNK.fullmatch(await _line(self._reader)):
            return int(size[1], 16)
        raise BadExchange("the body's chunks are not valid")


@cache
def _unverified() -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    # Go also takes SHA-1 in a MAC, a 1024-bit key, and a server with no secure renegotiation.
    tls.set_ciphers("ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES+SHA1:@SECLEVEL=0")
    tls.options |= _LEGACY_SERVER_CONNECT
    return tls


async def send_get(url: URL, headers: Iterable[tuple[str, str]]) -> Reply:
    """Send a GET, and return once the reply's head is in.

    The caller sets the deadline, and closes it.
    """
    fields = list(headers)
    if url.scheme not in ("http", "https") or any(_CONTROL.search(value) for _, value in fields):
        raise BadExchange("a header's value or a redirect's scheme is not valid")
    if not any(name.lower() == "host" for name, _ in fields):
        fields.insert(0, ("Host", url.raw_authority))
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields)
    tls = _unverified() if url.scheme == "https" else None
    try:
        reader, writer = await asyncio.open_connection(
            url.raw_host, url.port, ssl=tls, limit=_MAX_HEAD_BYTES
        )
    except ConnectionResetError:  # It has no text, and a server that sends no alert ends so.
        if tls is None:
            raise
        raise BadExchange(
            "the server broke off the TLS handshake; it may offer only old ciphers or versions"
        ) from None
    try:
        writer.write(f"GET {url.raw_path_qs} HTTP/1.1\r\n{lines}Connection: close\r\n\r\n".encode())
        for _ in range(6):  # Go skips up to five informational replies.
            reply = await _read_head(reader, writer)
            if reply.status >= 200 or reply.status == 101:
                return reply
        raise BadExchange("too many 1xx replies")
    except BaseException:
        writer.transport.abort()
        raise


async def _line(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.readuntil(b"\n")
    except asyncio.IncompleteReadError:
        raise BadExchange("the connection was closed early") from None
    except asyncio.LimitOverrunError:
        raise BadExchange("a line of the reply is too long") from None


async def _read_head(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Reply:
    if (first := _STATUS.fullmatch(await _line(reader))) is None:
        raise BadExchange("the reply is not HTTP")
    seen: dict[bytes, list[bytes]] = {
        b"content-length": [],
        b"transfer-encoding": [],
        b"location": [],
    }
    left = _MAX_HEAD_BYTES
    while (line := await _line(reader)) not in (b"\r\n", b"\n"):
        name, colon, value = line.partition(b":")
        if (left := left - len(line)) < 0 or not (colon or line.startswith((b" ", b"\t"))):
            raise BadExchange("the reply's headers are not valid")
        if (values := seen.get(name.lower())) is not None:
            values.append(value.strip())
    lengths = set(seen[b"content-length"])
    codings = [each.lower() for each in seen[b"transfer-encoding"] if first[1] != b"1.0"]
    numeric = all(each.isdigit() and len(each) < 19 for each in lengths)
    if codings not in ([], [b"chunked"]) or len(lengths) > 1 or not numeric:
        raise BadExchange("the reply's length cannot be told")
    location = b"".join(seen[b"location"][:1]).decode(errors="replace")
    length = int(lengths.pop()) if lengths else None
    return Reply(int(first[2]), location, bool(codings), length, reader, writer)
