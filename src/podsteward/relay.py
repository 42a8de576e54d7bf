"""The relay that runs in a closed pod. See core/probe_relay.py.

Most mesh pods have one, and each pays for what this imports. So it stands apart from the rest, has
a thread for each probe where asyncio would take 10 MiB, and loads TLS only on need.
"""

import hmac
import os
import re
import signal
import socket
import socketserver
import sys
import threading
from contextlib import ExitStack, suppress
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

import httptools

from podsteward.core.probe_relay import PORT, TOKEN_HEADER, TOKEN_VARIABLE, relay_path

_TARGET = re.compile(r"/(https?|tcp|grpc)/([0-9]{1,5})(/.*)")
_OWN_HEADERS = (TOKEN_HEADER.lower(), "connection", "content-length", "transfer-encoding")
_REQUEST_SECONDS = 5  # For the request to arrive. A probe has no limit but its caller's.
_MAX_HEAD_BYTES = 64 << 10
_SERVING = b"\x08\x01"  # A HealthCheckResponse whose status is SERVING.
_DATA, _HEADERS, _RESET, _SETTINGS = 0, 1, 3, 4  # HTTP/2's types of frame,
_END, _END_HEADERS, _PADDED = 1, 4, 8  # and their flags.


class _Head:
    """_Head is the start of a request or of an answer, as llhttp reports it."""

    def __init__(self) -> None:
        self.target, self.complete = "", False
        self.headers: list[tuple[str, str]] = []

    def on_url(self, part: bytes) -> None:
        self.target += part.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.decode("latin-1"), value.decode("latin-1")))

    def on_headers_complete(self) -> None:
        self.complete = True

    def get(self, name: str) -> str:
        return next((value for key, value in self.headers if key.lower() == name.lower()), "")

    def read(
        self,
        peer: socket.socket,
        parser: httptools.HttpRequestParser | httptools.HttpResponseParser,
    ) -> None:
        size = 0
        while not self.complete:
            size += len(data := peer.recv(4096))
            if not data or size > _MAX_HEAD_BYTES:
                raise ConnectionError("no complete header came")
            with suppress(httptools.HttpParserUpgrade):
                parser.feed_data(data)


class ProbeRelay(socketserver.ThreadingTCPServer):
    """ProbeRelay carries out probes from inside the pod, and answers with their status."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128
    address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET

    def __init__(self, token: str, port: int) -> None:
        self._token, self._port = token.encode(), port
        super().__init__(("", port), socketserver.BaseRequestHandler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def finish_request(self, caller: socket.socket, _: object) -> None:  # type: ignore[override]
        with suppress(OSError, httptools.HttpParserError):
            parser = httptools.HttpRequestParser(request := _Head())
            caller.settimeout(_REQUEST_SECONDS)
            request.read(caller, parser)
            caller.settimeout(None)
            status, text, location = self._answer(caller, parser.get_method(), request)
            head = f"HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {len(text)}\r\n"
            head += f"Location: {location}\r\n" if location else ""
            caller.sendall(f"{head}\r\n{text}".encode("latin-1", "replace"))

    def _answer(self, caller: socket.socket, method: bytes, request: _Head) -> tuple[int, str, str]:
        """Return the status, the text, and where it redirects to."""
        if not hmac.compare_digest(request.get(TOKEN_HEADER).encode("latin-1"), self._token):
            return 403, "this pod answers only through the mesh\n", ""
        found = _TARGET.fullmatch(request.target)
        if not (found and method == b"GET" and 0 < int(found[2]) < 1 << 16):
            return 400, "expected GET /PROTOCOL/PORT/PATH\n", ""
        protocol, port, path = found[1], int(found[2]), found[3]
        # The address that the caller dialled. An app that listens on loopback fails, as on stock.
        ip = caller.getsockname()[0].removeprefix("::ffff:")
        place = f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"
        try:
            with ExitStack() as stack:
                app = stack.enter_context(
                    socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
                )
                threading.Thread(
                    target=_end_with, args=(caller.dup(), app.dup()), daemon=True
                ).start()
                stack.callback(caller.shutdown, socket.SHUT_RD)  # That ends the thread.
                app.connect((ip, port))
                if protocol == "tcp":
                    return 200, "", ""
                if protocol == "grpc":
                    serving = _is_serving(app, place, unquote_to_bytes(path[1:]))
                    return (200, "SERVING\n", "") if serving else (503, "NOT_SERVING\n", "")
                app = stack.enter_context(_secured(app)) if protocol == "https" else app
                status, location = self._get(app, place, path, request)
                return (
                    status,
                    "",
                    location and _through_the_relay(f"{protocol}://{place}{path}", location),
                )
        except Exception as error:  # The app can answer anything, and each layer has its errors.
            return 502, f"port {port}: {type(error).__name__}\n", ""

    def _get(self, app: socket.socket, place: str, path: str, request: _Head) -> tuple[int, str]:
        host = request.get("Host")
        lines = [f"GET {path} HTTP/1.1", "Connection: close"]
        lines += [f"Host: {place if not host or host.endswith(f':{self._port}') else host}"]
        kept = (each for each in request.headers if each[0].lower() not in (*_OWN_HEADERS, "host"))
        app.sendall("\r\n".join((*lines, *map(": ".join, kept), "", "")).encode("latin-1"))
        parser = httptools.HttpResponseParser(reply := _Head())
        while not reply.complete or parser.get_status_code() in (100, 102, 103):
            reply.complete = False
            reply.read(app, parser)
        status = parser.get_status_code()
        return status, reply.get("Location") if 300 <= status < 400 else ""


def _end_with(caller: socket.socket, app: socket.socket) -> None:
    """Break a probe off when its caller hangs up, which is the only time limit that it has."""
    with caller, app, suppress(OSError):
        with suppress(OSError):
            while caller.recv(4096):
                pass
        app.shutdown(socket.SHUT_RDWR)


def _secured(app: socket.socket) -> socket.socket:
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # The kubelet verifies nothing either.
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context.wrap_socket(app)


def _through_the_relay(url: str, location: str) -> str:
    """Rewrite a redirect within the pod, so that a caller who follows it comes back here."""
    with suppress(ValueError):
        onward = urlsplit(urljoin(url, location))
        if onward.hostname == urlsplit(url).hostname:
            path, secure = (
                f"{onward.path}?{onward.query}".removesuffix("?"),
                onward.scheme == "https",
            )
            return relay_path(
                "https" if secure else "http", onward.port or (443 if secure else 80), path
            )
    return location


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def _is_serving(app: socket.socket, place: str, service: bytes) -> bool:
    """Ask gRPC's health service. It is one small call, and the libraries for it take 14 MiB."""
    length = bytes([len(service) & 127 | 128, len(service) >> 7])  # As a varint of two bytes.
    message, answer = b"\x0a" + length + service, b""
    target = {":scheme": "http", ":authority": place, ":path": "/grpc.health.v1.Health/Check"}
    fields = {":method": "POST", **target, "content-type": "application/grpc", "te": "trailers"}
    # HPACK's plainest form: nothing is indexed or compressed, and each length is one byte.
    headers = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items()).encode()
    app.sendall(
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + _frame(_SETTINGS, 0, 0)
        + _frame(_HEADERS, _END_HEADERS, 1, headers)
        + _frame(_DATA, _END, 1, b"\0" + len(message).to_bytes(4) + message)
    )
    with app.makefile("rb") as frames:
        while len(head := frames.read(9)) == 9 and int.from_bytes(head[:3]) <= _MAX_HEAD_BYTES:
            kind, flags, payload = head[3], head[4], frames.read(int.from_bytes(head[:3]))
            if kind == _SETTINGS and not flags & _END:
                app.sendall(_frame(_SETTINGS, _END, 0))  # There the flag acknowledges.
            elif kind == _DATA:
                answer += payload[1 : len(payload) - payload[0]] if flags & _PADDED else payload
            if kind == _RESET or (kind in (_DATA, _HEADERS) and flags & _END):
                break
    if not answer:
        raise ConnectionError("the call failed")
    return answer[5:].startswith(_SERVING)


def main() -> None:
    if not (token := os.environ.get(TOKEN_VARIABLE)):
        sys.exit(f"error: set {TOKEN_VARIABLE}, as injection does")
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    ProbeRelay(token, PORT).serve_forever()
