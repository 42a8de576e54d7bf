"""The HTTPS server that the API server calls."""

import asyncio
import re
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from podsteward.core.objects import Json
from podsteward.core.review import Review, decode_review
from podsteward.runtime import metrics
from podsteward.runtime.acceptor import Acceptor
from podsteward.runtime.callers import Callers
from podsteward.runtime.connection import (
    BODY_SECONDS,
    Call,
    Connection,
    Reply,
    ServerState,
    in_words,
)
from podsteward.runtime.pipeline import Caller, Outcome, Phase, Pipeline, Wait

MAX_OBJECTS = 250_000  # Three bytes of JSON make an object that takes fifty times that to hold.

_LAST_HANDSHAKE_SECONDS = 3
_PHASES: dict[bytes, Phase] = {b"/mutate": "mutate", b"/validate": "validate"}
_STATUS_REASONS = {404: "NotFound", 429: "TooManyRequests"}  # kubectl drain looks at these.

_TIMEOUT = re.compile(rb"[?&]timeout=([0-9]{1,2})s")


class _CallWait(Wait):
    """_CallWait is the wait for one call.

    The API server names the time that is left of the webhook's timeout and of the user's request.
    """

    def __init__(self, call: Call, server: ServerState) -> None:
        named = _TIMEOUT.search(call.target)
        self._ends = time.monotonic() + (int(named[1]) if named else 0)
        self._connection, self._server = call.connection, server

    @property
    def seconds_left(self) -> float:
        return 0 if self._server.closing else self._ends - time.monotonic()

    @property
    def abandoned(self) -> bool:
        return self._connection.lost


class AdmissionServer(ServerState):
    """AdmissionServer answers AdmissionReviews over HTTPS."""

    def __init__(self, pipeline: Pipeline, callers: Callers | None = None) -> None:
        """Without `callers`, every review is taken to come from the API server."""
        super().__init__()
        self._pipeline, self._callers = pipeline, callers
        self._seconds = {
            phase: metrics.REVIEW_SECONDS.labels(path.decode()) for path, phase in _PHASES.items()
        }

    @asynccontextmanager
    async def serving(
        self, listener: socket.socket, tls: ssl.SSLContext, *, linger: float = 2
    ) -> AsyncIterator[None]:
        """Serve for the length of the block.

        On leaving, stop accepting, give open connections `linger` seconds to ask, and answer.
        """
        acceptor = Acceptor(listener, tls, lambda: Connection(self), handshake_seconds=BODY_SECONDS)
        with self.open():
            try:
                yield
                self.closing = True
                acceptor.close()
                if acceptor.handshakes:
                    await asyncio.wait(acceptor.handshakes, timeout=_LAST_HANDSHAKE_SECONDS)
                    linger = max(linger, 1)  # They connected in order to ask.
                await self._finish(linger)
            finally:
                acceptor.close()
                for handshake in acceptor.handshakes:
                    handshake.cancel()

    async def _finish(self, linger: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(BODY_SECONDS + 5):
                ends = time.monotonic() + linger
                while any(each.busy or time.monotonic() < ends for each in self.connections):
                    await asyncio.sleep(0.02)

    async def answer(self, call: Call | Reply) -> Reply:
        reply = await super().answer(call)
        if reply.status != 200:
            metrics.REVIEW_ERRORS.labels(reply.status).inc()
        return reply

    async def respond(self, call: Call) -> Reply:
        started, target = time.perf_counter(), call.path
        phase = "validate" if target.startswith(b"/validate/secret-") else _PHASES.get(target)
        if phase is None:
            return in_words(404, "the paths are /mutate and /validate")
        if call.method != b"POST":
            return in_words(405, "POST an AdmissionReview")
        if len(call.body) > MAX_OBJECTS and call.body.count(b"{") > MAX_OBJECTS:
            return in_words(413, f"a review may hold {MAX_OBJECTS:,} JSON objects at most")
        try:
            review = decode_review(call.body)
        except ValueError as error:
            return in_words(400, f"not an AdmissionReview: {str(error)[:200]}")
        request = review.request
        caller: Caller = "trusted"
        wait = _CallWait(call, self) if phase == "validate" else None
        if self._callers and wait and request.new_pod is None:
            path = target.decode(errors="replace")
            caller = await self._callers.identify(path, call.connection.peer)
        outcome = await self._pipeline.review(phase, request, caller=caller, wait=wait)
        body = _encode_reply(review, outcome)
        if not (wait and wait.held):
            metrics.BATCH.add(self._seconds[phase].observe, time.perf_counter() - started)
        return Reply(200, body)


def _encode_reply(review: Review, outcome: Outcome) -> bytes:
    response: Json = {"uid": review.request.uid, "allowed": outcome.denial is None}
    if denial := outcome.denial:
        response["status"] = {"code": denial.code, "message": denial.message}
        if denial.code in _STATUS_REASONS:
            response["status"]["reason"] = _STATUS_REASONS[denial.code]
        details: Json = {"retryAfterSeconds": denial.retry_after} if denial.retry_after else {}
        details |= {"causes": [{"reason": denial.cause}]} if denial.cause else {}
        response["status"] |= {"details": details} if details else {}
    elif outcome.patch:  # msgspec writes bytes as base64.
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(outcome.patch)}
    if outcome.warnings:
        response["warnings"] = outcome.warnings
    if outcome.audit:
        response["auditAnnotations"] = outcome.audit
    reply = {"apiVersion": review.api_version, "kind": review.kind, "response": response}
    return msgspec.json.encode(reply)
