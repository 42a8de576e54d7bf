"""One HTTP/1.1 connection, parsed by llhttp, with a bound on every size and every wait.

aiohttp's server would do, but it takes more CPU than everything else in a review together.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import NamedTuple, cast

import httptools

from podsteward.runtime.logs import Log

MAX_BODY_BYTES = 7 << 20  # A review holds two objects of up to 3 MiB each.
# For all bodies together: 600 reviews of 100 KB, or 9 of the largest.
MAX_BUFFERED_BYTES = 64 << 20
MAX_HEAD_BYTES = 64 << 10  # Give or take one read from the socket.
MAX_IN_FLIGHT = 1024  # Above the API server's own default limit of 600.
BODY_SECONDS = 10  # From a request's first byte to its last.
STALLED_SECONDS = 1  # The same, while we are crowded. The API server takes milliseconds.
IDLE_SECONDS = 120  # The API server closes after 90 s. If we closed first, it could lose a call.

log = Log(__name__)


class Call(NamedTuple):
    method: bytes
    target: bytes
    body: bytearray
    keep_alive: bool
    connection: "Connection"

    @property
    def path(self) -> bytes:
        return self.target.partition(b"?")[0]


class Reply(NamedTuple):
    status: int
    body: bytes
    content_type: bytes = b"application/json"


def in_words(status: int, message: str) -> Reply:
    return Reply(status, f"{message}\n".encode(errors="replace"), b"text/plain; charset=utf-8")


_NO_ROOM = in_words(503, f"the reviews in flight may be {MAX_BUFFERED_BYTES >> 20} MiB together")
_CROWDED = in_words(503, "too many reviews at once")
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}".encode() for each in HTTPStatus}


class ServerState(ABC):
    """ServerState is what the connections of one server share."""

    max_body_bytes = MAX_BODY_BYTES
    too_large = in_words(413, f"a review may be {MAX_BODY_BYTES >> 20} MiB at most")

    def __init__(self) -> None:
        self.closing = False  # Once set, each reply asks the caller to connect afresh.
        self.connections: dict[Connection, asyncio.Task[None]] = {}
        self.buffered = 0  # The bytes of all bodies that are arriving or are being answered.

    def make_room(self) -> None:
        """Refuse the largest unfinished bodies, so that those of usual size are still answered."""
        while self.buffered > MAX_BUFFERED_BYTES:
            largest = max(self.connections, key=lambda each: each.unfinished_bytes)
            if not largest.unfinished_bytes:
                return
            largest.refuse(_NO_ROOM)

    @property
    def crowded(self) -> bool:
        """Return whether too many calls are in flight.

        Calls that are still arriving count too: each may hold megabytes.
        """
        many = len(self.connections) > MAX_IN_FLIGHT
        return many and sum(each.in_flight for each in self.connections) > MAX_IN_FLIGHT

    def refuse_stalled(self, *, but: "Connection") -> None:
        """Refuse the requests that have stopped arriving, so that they keep no review out."""
        moment = time.monotonic() - STALLED_SECONDS
        for each in self.connections:
            if each is not but and each.arriving_since(moment):
                each.refuse(_CROWDED)

    @contextmanager
    def open(self) -> Iterator[None]:
        """Keep the connections' deadlines for the length of the block, and then close them all."""
        deadlines = asyncio.create_task(self._keep_deadlines())
        try:
            yield
        finally:
            deadlines.cancel()
            for connection, task in list(self.connections.items()):
                connection.close()
                task.cancel()

    async def _keep_deadlines(self) -> None:
        while True:
            await asyncio.sleep(1)
            for connection in list(self.connections):
                connection.check_deadline(time.monotonic())

    async def answer(self, call: Call | Reply) -> Reply:
        """Answer a call, or pass on the refusal of one that could not be read."""
        try:
            return await self.respond(call) if isinstance(call, Call) else call
        except Exception:
            # Never a denial: an HTTP error leaves a review to the failurePolicy.
            log.fault("a request crashed")
            return in_words(500, "podsteward failed; its log says why")

    @abstractmethod
    async def respond(self, call: Call) -> Reply: ...


class Connection(asyncio.Protocol):
    """Connection reads one caller's requests, and answers them in order."""

    def __init__(self, server: ServerState) -> None:
        self._headers: dict[bytes, bytes] = {}  # They matter only while a body is still to come.
        self._server, self._parser = server, httptools.HttpRequestParser(self)
        # In order. A Reply is a refusal, and the last.
        self._waiting: deque[Call | Reply] = deque()
        self._woken: asyncio.Future[None] | None = None
        self._target, self._body = b"", bytearray()
        self._unexplained = 0  # Bytes since the last that was of a body, or ended a request.
        self._since = time.monotonic()  # Of this request's first byte, or of the last reply.
        self._arriving = self._refused = self._lost = self._blocked = self._paused = False

    @property
    def busy(self) -> bool:
        return bool(self._waiting) or (self._arriving and not self._refused)

    @property
    def lost(self) -> bool:
        return self._lost

    @property
    def peer(self) -> str:
        """Return the address from which the caller connected."""
        return self._peer

    @property
    def in_flight(self) -> bool:
        return self.busy and not self._refused

    def arriving_since(self, moment: float) -> bool:
        return self._arriving and self._since <= moment

    @property
    def unfinished_bytes(self) -> int:
        return len(self._body)

    def check_deadline(self, now: float) -> None:
        """End a request or a connection that has taken too long.

        The server calls this every second, which is cheaper than a timer for each request.
        """
        if now - self._since < (BODY_SECONDS if self._arriving or self._refused else IDLE_SECONDS):
            return
        if self._arriving and not self._refused and not self._waiting:
            self.refuse(in_words(408, f"the request did not arrive within {BODY_SECONDS} s"))
        elif self._blocked or not self._waiting:
            self.close()

    def close(self) -> None:
        (self._transport.abort if self._blocked else self._transport.close)()

    # From the transport.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._peer = str((transport.get_extra_info("peername") or ("",))[0])
        task = self._server.connections[self] = asyncio.create_task(self._serve())
        task.add_done_callback(lambda _: self._leave())

    def _leave(self) -> None:
        self._refused = True
        self._drop_body()
        self._server.buffered -= sum(len(c.body) for c in self._waiting if isinstance(c, Call))
        self._waiting.clear()
        del self._server.connections[self]

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = self._refused = True
        # The parser refers back to us, so half a body would else stay until a full collection.
        self._parser = httptools.HttpRequestParser(None)
        self._drop_body()
        self._wake()

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked = False
        self._wake()

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return  # Read and dropped, so that the caller can finish sending, and hear why.
        self._unexplained += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.refuse(in_words(400, "not valid HTTP/1.1"))
        if self._headers and not self._refused:
            self._heed_headers()
        if self._unexplained > MAX_HEAD_BYTES:
            self.refuse(in_words(431, f"headers may be {MAX_HEAD_BYTES >> 10} KiB at most"))
        if len(self._waiting) > 1 and not self._paused:  # It sends without waiting for replies.
            self._paused = True
            self._transport.pause_reading()

    def _heed_headers(self) -> None:
        for name, value in self._headers.items():
            match name.lower():
                case b"content-length" if (
                    len(value) > 20 or int(value) > self._server.max_body_bytes
                ):
                    self.refuse(self._server.too_large)
                case b"expect" if value.lower() == b"100-continue" and not self._waiting:
                    self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._headers.clear()

    # From the parser.

    def on_url(self, part: bytes) -> None:
        if not self._arriving:
            self._arriving, self._since = True, time.monotonic()
            if self._server.crowded:
                self._server.refuse_stalled(but=self)
                if self._server.crowded:
                    self.refuse(_CROWDED)
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name] = value

    def on_body(self, part: bytes) -> None:
        self._unexplained = 0
        if len(self._body) + len(part) > self._server.max_body_bytes:
            self.refuse(self._server.too_large)
        if not self._refused:
            self._body += part
            self._server.buffered += len(part)
            if self._server.buffered > MAX_BUFFERED_BYTES:
                self._server.make_room()

    def on_message_complete(self) -> None:
        if not self._refused:
            parser = self._parser
            call = Call(
                parser.get_method(), self._target, self._body, parser.should_keep_alive(), self
            )
            self._waiting.append(call)
            self._wake()
        self._headers.clear()
        self._target, self._body, self._unexplained, self._arriving = b"", bytearray(), 0, False

    def refuse(self, reply: Reply) -> None:
        if not self._refused:
            self._refused = True
            self._drop_body()
            self._waiting.append(reply)
            self._wake()

    def _drop_body(self) -> None:
        self._server.buffered -= len(self._body)
        self._body = bytearray()

    def _wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    async def _serve(self) -> None:
        """Answer the waiting calls in order.

        An answer that has begun is finished even if the caller leaves: it may be writing.
        """
        loop = asyncio.get_running_loop()
        while not self._lost:
            if self._blocked or not self._waiting:
                self._woken = loop.create_future()
                await self._woken
                continue
            call = self._waiting[0]
            reply = await self._server.answer(call)
            self._waiting.popleft()
            if isinstance(call, Call):
                self._server.buffered -= len(call.body)
            if self._lost or self._transport.is_closing():
                return
            self._send(reply, call)
            del call, reply  # An idle connection must not keep its last body alive.
            if self._paused and not self._waiting:
                self._paused = False
                self._transport.resume_reading()

    def _send(self, reply: Reply, call: Call | Reply) -> None:
        last = isinstance(call, Reply) or not call.keep_alive or self._server.closing
        self._transport.write(
            b"%s\r\nContent-Type: %s\r\nContent-Length: %d\r\nConnection: %s\r\n\r\n%s"
            % (
                _STATUS_LINES[reply.status],
                reply.content_type,
                len(reply.body),
                b"close" if last else b"keep-alive",
                b"" if call[0] == b"HEAD" else reply.body,
            )
        )
        self._since = time.monotonic()
        # After a refusal the caller hangs up, or its deadline passes.
        if last and isinstance(call, Call):
            self._lost = True
            self._transport.close()
