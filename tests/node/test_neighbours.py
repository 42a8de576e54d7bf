"""Drains as a real ingress and a real DNS server see them, with default settings."""

import asyncio
from collections import Counter
from contextlib import suppress

import aiohttp
import pytest

from podsteward.kube.resources import PODS
from podsteward.runtime.process import running as in_background
from podsteward.sandbox.lab import template, until, web
from podsteward.sandbox.load import answers
from tests.support.adoption import opt_in
from tests.support.api import DRAINED, PROTECTOR, TO_DELETE, edit, kubectl, marked, shell
from tests.support.programs import program
from tests.support.steward import free_port

QUIET = {"podsteward.io/drain-until": "quiet"}
OUTLASTS = 15  # Seconds for which the long clients stay, once their pod is to go.
# It keeps connections alive, streams for ever at /stream, and echoes WebSocket frames at /socket.
SERVER = """
import base64, hashlib, http.server, os, signal, time
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if self.path == "/socket":
            return self.echo()
        self.send_response(200)
        self.send_header("Content-Length", 1 << 40 if self.path == "/stream" else 0)
        self.end_headers()
        while self.path == "/stream":
            self.wfile.write(bytes(8192))
            time.sleep(0.2)
    def echo(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        digest = hashlib.sha1(key.encode()).digest()
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()
        self.close_connection = True
        while head := self.rfile.read(6):
            data = bytes(byte ^ head[2 + n % 4] for n, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(data)]) + data)
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()
"""


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


@pytest.fixture
def traefik(sandbox, lab):
    address, name = f"127.0.0.1:{free_port()}", f"traefik-{lab.namespace}"
    flags = (
        f"--entrypoints.web.address={address}",
        f"--providers.kubernetesingress.namespaces={lab.namespace}",
        "--global.checknewversion=false",
    )
    sandbox.spawn(name, [program("traefik"), *flags])
    yield f"http://{address}"
    sandbox.daemons.kill(name)


async def stream(session):
    async with session.get("/stream") as reply:
        async for _ in reply.content.iter_any():
            pass


async def chat(session):
    async with session.ws_connect("/socket") as socket:
        for number in range(3000):
            await socket.send_str(str(number))
            if (await socket.receive()).data != str(number):
                return
            await asyncio.sleep(0.2)


async def roll_behind(traefik, sandbox, lab, history, app, **metadata):
    """Roll one replica. Return the statuses of the short requests, and the long ones that were cut."""
    await lab.deploy(app, template(web(command=["python3", "-c", SERVER]), **metadata))
    await lab.expose(app)
    await kubectl(
        sandbox, "-n", lab.namespace, "create", "ingress", app, f"--rule={app}/*={app}:8080"
    )
    (old,), statuses = await lab.ready(app, 1), Counter()
    async with aiohttp.ClientSession(traefik, headers={"Host": app}) as session:

        async def status():
            with suppress(aiohttp.ClientError):
                async with session.get("/") as reply:
                    return reply.status

        async def is_routed():
            return await status() == 200

        async def keep_asking():
            for _ in range(6000):
                statuses[await status()] += 1
                await asyncio.sleep(0.05)

        await until("the route", is_routed)
        long = [asyncio.create_task(each(session), name=each.__name__) for each in (stream, chat)]
        async with in_background(keep_asking):
            await until("some requests", lambda: statuses.total() > 20)
            await lab.roll(app)
            await history.reaches(old, lambda pod: pod.terminating or marked(pod))
            cut, _ = await asyncio.wait(long, timeout=OUTLASTS)
            for each in long:
                each.cancel()
            await asyncio.gather(*long, return_exceptions=True)
            await lab.ready(app, 1, none_of={old.uid})
    return set(statuses), {each.get_name() for each in cut}


async def test_behind_traefik_no_request_is_lost_and_quiet_waits_for_streams_and_websockets(
    agents, traefik, sandbox, lab, history
):
    around = (traefik, sandbox, lab, history)
    stock, default, quiet = await asyncio.gather(
        roll_behind(*around, "stock"),
        roll_behind(*around, "default", labels=DRAINED),
        roll_behind(*around, "quiet", labels=DRAINED, annotations=QUIET),
    )
    assert stock[1] == {"stream", "chat"}
    assert default[0] == {200}
    assert quiet == ({200}, set())


async def test_coredns_drops_a_headless_services_pod_while_it_still_serves(
    sandbox, lab, history, tmp_path
):
    port, kubeconfig = free_port(), sandbox.layout.kubeconfig()
    plugins = f"bind 127.0.0.1\nkubernetes {{\nkubeconfig {kubeconfig}\n}}"
    (tmp_path / "Corefile").write_text(f"cluster.local:{port} {{\n{plugins}\n}}\n")
    # The pods are older than their opt-in, so they stay Ready, and only their endpoints tell.
    await lab.deploy("db", template(web()), replicas=2)
    await lab.expose("db", clusterIP="None")
    peers = {"clusterIP": "None", "selector": {"app": "db"}, "publishNotReadyAddresses": True}
    await lab.expose("peers", **peers)
    leaves, stays = await lab.ready("db", 2)
    await opt_in(lab)

    async def resolves(service, *pods):
        name = f"{service}.{lab.namespace}.svc.cluster.local"
        found = await shell(
            sandbox, f"busybox nslookup -type=a -port={port} {name} 127.0.0.1 || true"
        )
        addresses = {line.split()[1] for line in found.splitlines()[2:] if "Address" in line}
        return addresses == {pod.status.pod_ip for pod in pods}

    sandbox.spawn("coredns", [program("coredns"), "-conf", str(tmp_path / "Corefile")])
    try:
        await until("both records", lambda: resolves("db", leaves, stays))
        holder = {"metadata": {"finalizers": [PROTECTOR], "labels": {TO_DELETE: "true"}}}
        await lab.client.patch(PODS.at(*leaves.key), holder)
        await until("one record", lambda: resolves("db", stays))
        assert await resolves("peers", leaves, stays)
        await history.catch_up()
        assert history.now(leaves).ready and await answers(leaves.status.pod_ip, 8080)
        await edit(lab.client, leaves, finalizers=None)
        await history.gone(leaves)
    finally:
        sandbox.daemons.kill("coredns")
