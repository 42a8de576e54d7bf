"""Our HTTP connection, fed with requests that are split, pipelined, chunked, cut short or too large.

A stand-in for the socket gives the test the say over where each read ends. The limits are made
small, so that most examples come near one. The standard library parses the replies.
"""

import asyncio
import io
import time
from dataclasses import dataclass
from http.client import parse_headers
from itertools import pairwise
from unittest.mock import patch

from hypothesis import strategies as st

from podsteward.runtime import connection
from podsteward.runtime.connection import Connection, Reply, ServerState
from tests.support.fuzzing import fuzzed

MAX_BODY, MAX_HEAD, MAX_READ = 200, 1000, 400


class Echo(ServerState):
    async def respond(self, call):
        await asyncio.sleep(0)  # So that more may arrive while it answers.
        return Reply(200, call.target + bytes(call.body))


class Socket:
    def __init__(self, protocol):
        self.protocol, self.sent, self.paused, self.closed = protocol, b"", False, False
        protocol.connection_made(self)

    def get_extra_info(self, name):
        return ("127.0.0.1", 1)

    def write(self, data):
        assert not self.closed
        self.sent += data

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False

    def is_closing(self):
        return self.closed

    def close(self):
        if not self.closed:
            self.closed = True
            asyncio.get_running_loop().call_soon(self.protocol.connection_lost, None)

    def replies(self):
        stream, found = io.BytesIO(self.sent), []
        while line := stream.readline():
            length = int(parse_headers(stream)["Content-Length"])
            found.append((int(line.split()[1]), stream.read(length)))
        return found


@dataclass
class Request:
    body: bytes
    chunk: int  # The size of each chunk. 0 sends a Content-Length.
    flaw: str

    def encode(self, target):
        body = self.body + b"x" * (MAX_BODY + 1) * (self.flaw == "large-body")
        framing = b"Content-Length: %d" % len(body)
        if self.chunk:
            framing = b"Transfer-Encoding: chunked"
            chunks = [body[at : at + self.chunk] for at in range(0, len(body), self.chunk)]
            body = b"".join(b"%x\r\n%s\r\n" % (len(each), each) for each in (*chunks, b""))
        extra = {
            "large-head": b"X-Padding: " + b"x" * (MAX_HEAD + 2 * MAX_READ) + b"\r\n",
            "two-lengths": b"Content-Length: 1\r\n",
            "no-colon": b"not a header\r\n",
            "last": b"Connection: close\r\n",
        }.get(self.flaw, b"")
        return b"POST %s HTTP/1.1\r\nHost: a\r\n%s%s\r\n\r\n%s" % (target, extra, framing, body)


REFUSALS = {"large-body": 413, "large-head": 431, "two-lengths": 400, "no-colon": 400}
REQUESTS = st.builds(
    Request,
    st.binary(max_size=40)
    | st.sampled_from([b"x" * MAX_BODY, b"0\r\n\r\nPOST /smuggled HTTP/1.1\r\n\r\n"]),
    st.sampled_from([0, 0, 1, 7, 64]),
    st.sampled_from([*[""] * 10, "last", *REFUSALS]),
)


async def settle():
    for _ in range(30):
        await asyncio.sleep(0)


async def play(stream, sizes, *, patient):
    """Send the stream in reads of these sizes, let the deadline pass, hang up, and return the replies."""
    server = Echo()
    socket, at = Socket(Connection(server)), 0
    while at < len(stream) and not socket.closed:
        if socket.paused or patient:
            await settle()
        assert socket.closed or not socket.paused
        sizes = [*sizes[1:], sizes[0]]
        if not socket.closed:
            socket.protocol.data_received(stream[at : (at := at + sizes[0])])
    await settle()
    socket.protocol.check_deadline(time.monotonic() + connection.BODY_SECONDS + 1)
    await settle()
    socket.close()
    await settle()
    assert (server.connections, server.buffered) == ({}, 0)
    return socket.replies()


def run(stream, sizes, patient):
    with (
        patch.object(connection, "MAX_HEAD_BYTES", MAX_HEAD),
        patch.object(connection.ServerState, "max_body_bytes", MAX_BODY),
    ):
        return asyncio.run(play(stream, sizes, patient=patient))


SIZES = st.lists(st.sampled_from([1, 2, 5, 33, 90, MAX_READ]), min_size=1, max_size=4)
KINDS = "split pipelined chunked truncated last large-body large-head two-lengths no-colon"


@fuzzed(
    st.lists(REQUESTS, min_size=1, max_size=5),
    SIZES,
    st.booleans(),
    st.sampled_from([0, 0, 1, 2, 9, 30]),
    reaching=dict.fromkeys(KINDS.split(), 0.02),
)
def test_each_request_gets_its_own_answer_in_order_however_it_arrives(
    requests, sizes, patient, cut
):
    wire = [each.encode(b"/%d" % number) for number, each in enumerate(requests)]
    cut *= not requests[-1].flaw
    stream = b"".join(wire)
    replies = run(stream[: len(stream) - cut], sizes, patient)

    expected, reached = [], ["split"] * (min(sizes) < 30)
    for number, request in enumerate(requests):
        if cut and number == len(requests) - 1:
            expected.append(408)
            reached.append("truncated")
        else:
            expected.append(REFUSALS.get(request.flaw) or (200, b"/%d%s" % (number, request.body)))
            reached += [request.flaw, "chunked" * bool(request.chunk)]
        if request.flaw:
            break
    assert [each if each[0] == 200 else each[0] for each in replies] == expected
    together = max(sizes) == MAX_READ and len(expected) > 1
    return " ".join([*reached, "pipelined" * together])


@fuzzed(
    st.lists(REQUESTS, min_size=1, max_size=3),
    SIZES,
    st.lists(st.tuples(st.integers(0, 120), st.binary(max_size=3)), min_size=1, max_size=3),
    reaching={"answered": 0.05, "refused": 0.3},
)
def test_damaged_bytes_end_in_one_refusal_at_most_and_leave_nothing_behind(requests, sizes, damage):
    stream = bytearray(b"".join(each.encode(b"/") for each in requests))
    for at, noise in damage:
        stream[at : at + 1] = noise
    statuses = [status for status, _ in run(bytes(stream), sizes, False)]
    assert set(statuses) <= {200, 400, 408, 413, 431}
    assert all(earlier == 200 for earlier, _ in pairwise(statuses))
    return " ".join("answered" if status == 200 else "refused" for status in statuses)
