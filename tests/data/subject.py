"""A server that misbehaves on request, and tells a witness everything that happens to it.

Its connection to the witness ends when it dies. Flags: stubborn, grpc, tls, late.
"""

import contextlib
import itertools
import json
import os
import signal
import socket
import socketserver
import sys
import threading
import time

from replies import ODD_REPLIES

FLAGS = set(sys.argv[1:])
host, _, port = os.environ["WITNESS"].rpartition(":")
witness = socket.create_connection((host, int(port)))
flaps = itertools.cycle((500, 500, 200))


def tell(what, **details):
    report = {"pod": socket.gethostname(), "what": what, "at": time.time(), **details}
    witness.sendall(json.dumps(report).encode() + b"\n")


def answer(path):
    match path.partition("?")[0].split("/")[1:]:
        case ["status", code]:
            return int(code), {}
        case ["flap"]:
            return next(flaps), {}
        case ["slow"]:
            time.sleep(30)
        case ["cut"]:
            return 500, {"Content-Length": 1000}
        case ["to", "loop"]:
            return 302, {"Location": "/to/loop"}
        case ["to", "elsewhere"]:
            return 302, {"Location": "http://localhost:8080/status/500"}
        case ["to", code]:
            return 307, {"Location": f"/status/{code}"}
    return 200, {}


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        head = [line.decode().strip() for line in iter(lambda: self.rfile.readline().strip(), b"")]
        path = head[0].split()[1] if head else "/"
        tell("hook" if path.startswith("/hook") else "probe", head=head)
        if path.startswith("/odd/"):
            self.wfile.write(ODD_REPLIES[path.removeprefix("/odd/")][1])
            return
        code, headers = answer(path.removeprefix("/hook"))
        body = b"x" * 50_000 if path == "/big" else b""
        lines = [f"HTTP/1.0 {code} X", *(f"{name}: {value}" for name, value in headers.items())]
        with contextlib.suppress(OSError):
            self.wfile.write("\r\n".join(lines).encode() + b"\r\n\r\n" + body)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


def terminated(*_):
    tell("sigterm")
    if "stubborn" not in FLAGS:
        os._exit(0)


def serve_grpc():
    import asyncio

    from grpclib.health.v1 import health_grpc, health_pb2
    from grpclib.server import Server as GrpcServer

    class Health(health_grpc.HealthBase):
        async def Check(self, stream):
            service = (await stream.recv_message()).service
            tell("probe")
            await stream.send_message(
                health_pb2.HealthCheckResponse(status=2 if service == "sick" else 1)
            )

        async def Watch(self, stream):
            raise NotImplementedError

    async def start():
        await GrpcServer([Health()]).start(port=9090)

    loop = asyncio.new_event_loop()
    loop.run_until_complete(start())
    threading.Thread(target=loop.run_forever, daemon=True).start()


signal.signal(signal.SIGTERM, terminated)
tell("start")
server = Server(("", 8080), Handler)
if "tls" in FLAGS:
    import ssl

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("/pki/apiserver.crt", "/pki/apiserver.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
if "grpc" in FLAGS:
    serve_grpc()
threading.Thread(target=server.serve_forever, daemon=True).start()
time.sleep(5 if "late" in FLAGS else 0)
tell("started")
started = socket.create_server(("", 8081))  # For the startup probe.
while True:
    started.accept()[0].close()
