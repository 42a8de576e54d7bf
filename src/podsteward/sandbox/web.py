"""The demo's server. It exits at once on SIGTERM, as too many servers do.

/live fails while the dependency named by the first argument (HOST:PORT) takes no connection.
/via/NAME:PORT answers as that server does. With no name, it is on the pod's loopback.
/work/SECONDS begins a task of that length, during which /busy passes and /idle fails.
With START_SECONDS in its environment, it takes so long to listen.
It runs as a bare script, and so imports only the standard library.
"""

import os
import re
import signal
import socket
import socketserver
import sys
import time


def _dependency_up() -> bool:
    host, _, port = sys.argv[1].rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=0.5).close()
    except OSError:
        return False
    return True


def _upstream_answers(host: str, port: int) -> bool:
    try:
        with socket.create_connection((host, port), timeout=4) as upstream:
            upstream.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return upstream.makefile("rb").readline().split()[1:2] == [b"200"]
    except OSError:
        return False


class _Handler(socketserver.StreamRequestHandler):
    busy_until = 0.0

    def handle(self) -> None:
        request = self.rfile.readline()
        while self.rfile.readline().strip():
            pass
        broken = b" /live" in request and len(sys.argv) > 1 and not _dependency_up()
        if via := re.match(rb"GET /via/(?:([a-z][-.a-z0-9]{0,200}):)?([0-9]{1,4}) ", request):
            broken = not _upstream_answers((via[1] or b"127.0.0.1").decode(), int(via[2]))
        if task := re.match(rb"GET /work/([0-9]{1,5}) ", request):
            _Handler.busy_until = time.monotonic() + int(task[1])
        broken |= (b" /idle " if time.monotonic() < self.busy_until else b" /busy ") in request
        status = b"503 Service Unavailable" if broken else b"200 OK"
        if request:
            self.wfile.write(b"HTTP/1.0 " + status + b"\r\nContent-Length: 0\r\n\r\n")


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    time.sleep(int(os.environ.get("START_SECONDS", 0)))
    _Server((os.environ.get("POD_IP", ""), 8080), _Handler).serve_forever()
