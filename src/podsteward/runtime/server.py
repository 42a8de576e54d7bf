"""The HTTPS server that the API server calls."""

import asyncio
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
from aiohttp import web

from podsteward.core.objects import Json
from podsteward.core.review import Review, decode_review
from podsteward.runtime import metrics
from podsteward.runtime.logs import Log
from podsteward.runtime.pipeline import Outcome, Phase, Pipeline

MAX_BODY_BYTES = 7 << 20  # A review holds two objects of up to 3 MiB each.
MAX_IN_FLIGHT = 1024  # Above the API server's own default limit of 600.
BODY_SECONDS = 10
IDLE_SECONDS = 120  # The API server closes after 90 s. If we closed first, it could lose a call.

_PHASES: dict[str, Phase] = {"/mutate": "mutate", "/validate": "validate"}
_STATUS_REASONS = {404: "NotFound", 429: "TooManyRequests"}  # kubectl drain looks at these.

log = Log(__name__)


class _Refused(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.code, self.message = code, message


class AdmissionServer:
    def __init__(self, pipeline: Pipeline) -> None:
        self.closing = False  # Once set, each reply asks the caller to connect afresh.
        self._pipeline = pipeline
        self._in_flight = 0
        self._seconds = {path: metrics.REVIEW_SECONDS.labels(path) for path in _PHASES}

    @asynccontextmanager
    async def serving(
        self, listener: socket.socket, tls: ssl.SSLContext, *, linger: float = 2
    ) -> AsyncIterator[None]:
        """On leaving, stop accepting, give open connections `linger` seconds to ask, and answer."""
        server = web.Server(
            self._handle, access_log=None, keepalive_timeout=IDLE_SECONDS, auto_decompress=False
        )
        runner = web.ServerRunner(server, shutdown_timeout=1)
        await runner.setup()
        site = web.SockSite(runner, listener, ssl_context=tls, backlog=1024)
        try:
            await site.start()
            yield
            self.closing = True
            await site.stop()
            await asyncio.sleep(linger / 4)  # A connection in its handshake is in no list yet.
            # aiohttp's own shutdown stops reading, and so would starve a request on its way.
            with suppress(TimeoutError):
                async with asyncio.timeout(BODY_SECONDS + 5):
                    ends = time.monotonic() + linger
                    while self._in_flight or (server.connections and time.monotonic() < ends):
                        await asyncio.sleep(0.02)
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        self._in_flight += 1
        try:
            response = await self._answer(request)
        except _Refused as refusal:
            response = web.Response(status=refusal.code, text=f"{refusal.message}\n")
        except Exception:
            # Never a denial: an HTTP error leaves the decision to the failurePolicy.
            log.fault("a review crashed", path=request.path)
            response = web.Response(status=500, text="podsteward failed; its log says why\n")
        finally:
            self._in_flight -= 1
        if response.status != 200:
            metrics.REVIEW_ERRORS.labels(response.status).inc()
        if self.closing:
            response.force_close()
        return response

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        started = time.perf_counter()
        phase = _PHASES.get(request.path)
        if phase is None:
            raise _Refused(404, "the paths are /mutate and /validate")
        if request.method != "POST":
            raise _Refused(405, "POST an AdmissionReview")
        if self._in_flight > MAX_IN_FLIGHT:
            raise _Refused(503, "too many reviews at once")
        try:
            review = decode_review(await _read_body(request))
        except ValueError as error:
            raise _Refused(400, f"not an AdmissionReview: {str(error)[:200]}") from None
        body = _encode_reply(review, await self._pipeline.review(phase, review.request))
        self._seconds[request.path].observe(time.perf_counter() - started)
        return web.Response(body=body, content_type="application/json")


async def _read_body(request: web.BaseRequest) -> bytes:
    size = request.content_length or 0
    body = bytearray()
    try:
        if request.content.is_eof() and size and size <= MAX_BODY_BYTES:
            return request.content.read_nowait()  # It has all arrived, so spare the timer.
        if size <= MAX_BODY_BYTES and request.headers.get("Expect") == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async with asyncio.timeout(BODY_SECONDS):
            while max(size, len(body)) <= MAX_BODY_BYTES:
                if not (chunk := await request.content.readany()):
                    return bytes(body)
                body += chunk
    except TimeoutError:
        raise _Refused(408, f"the body did not arrive within {BODY_SECONDS} s") from None
    except (web.RequestPayloadError, OSError):
        raise _Refused(400, "the body was cut short") from None
    raise _Refused(413, f"a review may be {MAX_BODY_BYTES >> 20} MiB at most")


def _encode_reply(review: Review, outcome: Outcome) -> bytes:
    response: Json = {"uid": review.request.uid, "allowed": outcome.denial is None}
    if denial := outcome.denial:
        response["status"] = {"code": denial.code, "message": denial.message}
        if denial.code in _STATUS_REASONS:
            response["status"]["reason"] = _STATUS_REASONS[denial.code]
    elif outcome.patch:  # msgspec writes bytes as base64.
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(outcome.patch)}
    if outcome.warnings:
        response["warnings"] = outcome.warnings
    if outcome.audit:
        response["auditAnnotations"] = outcome.audit
    reply = {"apiVersion": review.api_version, "kind": review.kind, "response": response}
    return msgspec.json.encode(reply)
