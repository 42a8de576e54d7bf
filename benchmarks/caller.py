"""Sends captured reviews to a webhook as the API server does: HTTP/1.1 over TLS, kept alive."""

import base64
import itertools
import json
import socket
import ssl
import uuid
from pathlib import Path
from urllib.parse import urlsplit

REVIEWS = Path(__file__).with_name("reviews")
ALL_FOUR = {
    "labels": {"podsteward.io/drain": "true"},
    "annotations": {
        "scheduling.volcano.sh/group-min-member": "3",
        "consul.hashicorp.com/connect-inject": "true",
        "consul.hashicorp.com/connect-service": "shop-@N@",
        "consul.hashicorp.com/connect-service-upstreams": "db-@N@:5432",
        "consul.hashicorp.com/transparent-proxy": "false",
    },
}
_numbers = itertools.count(100_000)


def bodies(name, opt_ins=None, *, owner=None):
    """No two are alike in anything that a webhook reads, so that none can answer from a cache."""
    review = json.loads((REVIEWS / f"deployment-{name}.json").read_text())
    review["request"]["uid"] = "@UID@"
    pod = review["request"]["object"]
    pod["metadata"]["generateName"] = "deploy-@N@-"
    pod["metadata"]["labels"]["pod-template-hash"] = "@N@"
    pod["metadata"]["ownerReferences"][0] |= {"uid": "@UID@"} | (owner or {})
    for section, entries in (opt_ins or {}).items():
        pod["metadata"][section] |= entries
    for container in pod["spec"]["containers"]:
        if "livenessProbe" in container:
            container["livenessProbe"]["httpGet"]["path"] = "/healthz/@N@"
    text = json.dumps(review, separators=(",", ":"))
    for number in _numbers:
        yield text.replace("@UID@", str(uuid.uuid4())).replace("@N@", str(number)).encode()


class Caller:
    def __init__(self, url):
        self._url = url = urlsplit(url)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # It sends only made-up pods.
        plain = socket.create_connection((url.hostname, url.port or 443), timeout=30)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = tls.wrap_socket(plain, server_hostname=url.hostname)
        self._replies = self._socket.makefile("rb")

    def close(self):
        self._replies.close()
        self._socket.close()

    def send(self, body):
        head = (
            f"POST {self._url.path}?timeout=10s HTTP/1.1\r\nHost: {self._url.netloc}\r\n"
            f"User-Agent: kube-apiserver-admission\r\nContent-Length: {len(body)}\r\n"
            "Accept: application/json, */*\r\nContent-Type: application/json\r\n"
            "Accept-Encoding: gzip\r\n\r\n"
        )
        self._socket.sendall(head.encode() + body)

    def receive(self):
        status, length = self._replies.readline(), None
        while (line := self._replies.readline().lower()) not in (b"\r\n", b""):
            if line.startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        reply = b"".join(iter(self._chunk, b"")) if length is None else self._replies.read(length)
        if b" 200 " not in status or b'"patch"' not in reply:
            raise RuntimeError(f"{self._url.geturl()} did not mutate: {status} {reply[:300]}")
        return reply

    def _chunk(self):
        return self._replies.read(int(self._replies.readline(), 16) + 2)[:-2]

    def ask(self, body):
        self.send(body)
        return self.receive()

    def patch(self, body):
        return json.loads(base64.b64decode(json.loads(self.ask(body))["response"]["patch"]))
