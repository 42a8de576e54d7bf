"""`podsteward webhook` over real TLS, with no cluster."""

import asyncio
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

import aiohttp
import pytest

from podsteward.certs import pki
from podsteward.core.errors import Problem
from podsteward.runtime.address import Address
from podsteward.runtime.certificates import ServingCertificate
from podsteward.runtime.pipeline import Pipeline, Stage
from podsteward.runtime.server import AdmissionServer
from podsteward.sandbox.cluster import PODSTEWARD
from podsteward.sandbox.lab import until
from tests.support.api import metric
from tests.support.objects import DATA, review
from tests.support.steward import free_port

AUTHORITY = pki.new_authority("test")
TLS = ssl.create_default_context(cadata=AUTHORITY.certificate_pem.decode())
BODY = (DATA / "http-probe.request.json").read_bytes()


def mount(folder, name, *, mismatched=False):
    """Publish a new pair as the kubelet does: in a new folder, behind one symlink."""
    (folder / name).mkdir()
    pki.issue(AUTHORITY, name, hosts=["127.0.0.1", "::1"]).save(folder / name, "tls")
    if mismatched:
        (folder / name / "tls.key").write_bytes(AUTHORITY.key_pem)
    (folder / "..new").symlink_to(name)
    os.replace(folder / "..new", folder / "..data")
    for file in ("tls.crt", "tls.key"):
        if not (folder / file).is_symlink():
            (folder / file).symlink_to(f"..data/{file}")


async def served_name(port, host="127.0.0.1"):
    try:
        _, writer = await asyncio.open_connection(host, port, ssl=TLS)
    except OSError:
        return None
    writer.close()
    return writer.get_extra_info("peercert")["subject"][0][0][1]


async def post(port, data=BODY, path="/mutate", method="POST"):
    async with aiohttp.request(
        method, f"https://127.0.0.1:{port}{path}", data=data, ssl=TLS
    ) as reply:
        return reply.status, await reply.text()


@asynccontextmanager
async def webhook(folder, *flags, listen="127.0.0.1:{}", with_pair=True):
    if with_pair:
        mount(folder, "first")
    port, log = free_port(), folder / "log"
    argv = [
        *PODSTEWARD,
        "webhook",
        "-listen",
        listen.format(port),
        f"-tls-cert-dir={folder}",
        *flags,
    ]
    env = os.environ | {"KUBECONFIG": os.devnull, "KUBERNETES_SERVICE_HOST": ""}
    with log.open("w") as stderr, subprocess.Popen(argv, stderr=stderr, env=env) as process:
        try:
            await until("the server", lambda: '"serving"' in log.read_text())
            yield process, port
        finally:
            process.kill()
    assert "Traceback" not in log.read_text()


async def test_a_symlink_swap_loses_no_request_and_a_broken_pair_is_not_taken(tmp_path):
    async with webhook(tmp_path) as (_, port):

        async def serves(name):
            replies = await asyncio.gather(*(post(port) for _ in range(8)))
            assert [status for status, _ in replies] == [200] * 8
            return await served_name(port) == name

        assert await serves("first")
        mount(tmp_path, "second")
        await until("the new pair", lambda: serves("second"))
        mount(tmp_path, "broken", mismatched=True)
        await until(
            "a complaint", lambda: "keeping the last good pair" in (tmp_path / "log").read_text()
        )
        assert await serves("second")
        mount(tmp_path, "third")
        await until("the next good pair", lambda: serves("third"))


async def test_it_is_unready_until_it_has_a_pair(tmp_path):
    health = f"127.0.0.1:{free_port()}"

    async def status(path):
        async with aiohttp.request("GET", f"http://{health}{path}") as reply:
            return reply.status

    async with webhook(tmp_path, "--metrics-listen", health, with_pair=False) as (_, port):
        assert [await status(path) for path in ("/healthz", "/readyz", "/metrics")] == [
            200,
            503,
            200,
        ]
        mount(tmp_path, "late")
        await until("the pair", lambda: served_name(port))
        assert await status("/readyz") == 200
        async with aiohttp.request("POST", f"http://{health}/readyz", data=b"x") as reply:
            assert reply.status == 413


@pytest.mark.parametrize("listen", [":{}", "[::]:{}", "localhost:{}"])
async def test_listen_forms(tmp_path, listen):
    async with webhook(tmp_path, listen=listen) as (_, port):
        assert await served_name(port) == "first"


@pytest.mark.parametrize("text", ["8080", "host", "host:http", ":65536", "::1:80", ":-1", ""])
def test_a_bad_address_shows_the_forms(text):
    with pytest.raises(Problem, match=r"\[::\]:8080"):
        Address.parse(text)


async def test_bad_requests_get_a_4xx_and_harm_nothing(tmp_path):
    def nested(field):
        return json.dumps(review({"spec": {"containers": [{field: "@"}]}})).replace(
            '"@"', "[" * 200_000 + "]" * 200_000
        )

    async def chunks():
        for _ in range(8):
            yield b" " * (1 << 20)

    malformed = [
        b"",
        b"{",
        b"[]",
        b"null",
        b"\xff\xfe",
        b'{"request":{}}',
        BODY[:-20],
        BODY.replace(b"web-", b"\xff"),
    ]
    malformed += [
        nested("unknown"),
        nested("livenessProbe"),
        json.dumps(review({"spec": {"containers": 1}})),
    ]
    async with webhook(tmp_path) as (_, port):
        assert [(await post(port, body))[0] for body in malformed] == [400] * len(malformed)
        assert (await post(port, BODY.ljust(7 << 20)))[0] == 200
        assert (await post(port, BODY.ljust((7 << 20) + 1)))[0] == 413
        assert (await post(port, chunks()))[0] == 413
        reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=TLS)
        writer.write(b"POST /mutate HTTP/1.1\r\nAuthorization Bearer secret\r\n\r\n")
        assert (
            b" 400 " in await reader.readline() and "secret" not in (tmp_path / "log").read_text()
        )
        writer.close()
        assert (await post(port, path="/other"))[0] == 404
        assert (await post(port, method="GET"))[0] == 405
        assert (await post(port, json.dumps(review({"metadata": {"labels": None}}))))[0] == 200
        reply = json.loads((await post(port))[1])["response"]
        assert (reply["uid"], reply["patchType"]) == (
            json.loads(BODY)["request"]["uid"],
            "JSONPatch",
        )
        assert "patch" not in json.loads((await post(port, path="/validate"))[1])["response"]


async def test_sigterm_keeps_serving_for_a_while_and_finishes_what_has_begun(tmp_path):
    async with webhook(tmp_path, "--shutdown-delay", "300") as (process, port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=TLS)
        writer.write(
            f"POST /mutate HTTP/1.1\r\nHost: x\r\nContent-Length: {len(BODY)}\r\n\r\n".encode()
            + BODY[:100]
        )
        late_reader, late = await asyncio.open_connection("127.0.0.1", port, ssl=TLS)
        late.write(b"POST /mutate HTTP/1.1\r\n")
        process.send_signal(signal.SIGTERM)
        assert (await post(port))[0] == 200

        async def closed():
            process.send_signal(signal.SIGTERM)  # Another one cuts the delay short.
            return await served_name(port) is None

        await until("the listener to close", closed)
        late.write(f"Host: x\r\nContent-Length: {len(BODY)}\r\n\r\n".encode() + BODY)
        writer.write(BODY[100:])
        assert (await late_reader.readline()).startswith(b"HTTP/1.1 200")
        late.close()
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200") and b"Connection: close" in head
        assert await asyncio.to_thread(process.wait) == 0
        writer.close()


async def test_our_own_crash_is_a_500_and_never_a_denial(tmp_path):
    class Broken(Stage):
        async def mutate(self, pod, request):
            raise ValueError("a bug")

    mount(tmp_path, "first")
    server = AdmissionServer(Pipeline([(Broken(), "enforce")], exempt=()))
    listener = socket.create_server(("127.0.0.1", 0))
    async with server.serving(listener, ServingCertificate(tmp_path).context):
        status, text = await post(listener.getsockname()[1])
    assert status == 500 and "allowed" not in text


@asynccontextmanager
async def raw_connection(tmp_path):
    mount(tmp_path, "first")
    server = AdmissionServer(Pipeline([], exempt=()))
    listener = socket.create_server(("127.0.0.1", 0))
    async with server.serving(listener, ServingCertificate(tmp_path).context, linger=0):
        reader, writer = await asyncio.open_connection(*listener.getsockname(), ssl=TLS)
        yield reader, writer
        writer.close()


async def status_of(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    if length := re.search(rb"Content-Length: (\d+)", head):
        await reader.readexactly(int(length[1]))
    return int(head.split()[1])


def call(path="/mutate", extra="", body=BODY):
    return f"POST {path} HTTP/1.1\r\nContent-Length: {len(BODY)}\r\n{extra}\r\n".encode() + body


async def test_calls_are_answered_in_order_however_they_are_cut(tmp_path):
    async with raw_connection(tmp_path) as (reader, writer):
        writer.write((call() + call("/other") + call("/validate?timeout=3s")) * 40)
        assert [await status_of(reader) for _ in range(120)] == [200, 404, 200] * 40
        for byte in call(extra="Expect: 100-continue\r\n", body=b""):
            writer.write(bytes([byte]))
            await asyncio.sleep(0)
        assert await status_of(reader) == 100
        writer.write(BODY + call(extra="Connection: close\r\n"))
        assert [await status_of(reader), await status_of(reader)] == [200, 200]
        assert await reader.read() == b""


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (call(body=BODY[:10]), 408),
        (b"POST /mutate HTTP/1.1\r\nHost", 408),
        (b"POST /mutate HTTP/1.1\r\nX: " + b"x" * (1 << 20), 431),
        (b"POST /mutate HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", 413),
        (call(extra="Transfer-Encoding: chunked\r\n"), 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"", None),
    ],
    ids=["body", "head", "endless header", "declared size", "two lengths", "HTTP/2", "idle"],
)
async def test_no_caller_holds_a_connection_for_ever(tmp_path, monkeypatch, sent, status):
    for limit in ("BODY_SECONDS", "IDLE_SECONDS"):
        monkeypatch.setattr(f"podsteward.runtime.connection.{limit}", 0.9 if status != 431 else 2)
    async with raw_connection(tmp_path) as (reader, writer):
        writer.write(sent)
        assert status is None or await status_of(reader) == status
        assert await reader.read() == b""


async def test_uploads_count_towards_the_bound_and_a_caller_that_leaves_is_forgotten(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("podsteward.runtime.connection.MAX_IN_FLIGHT", 1)
    monkeypatch.setattr("podsteward.runtime.connection.STALLED_SECONDS", 600)
    async with raw_connection(tmp_path) as (reader, writer):
        writer.write(call(extra="Expect: 100-continue\r\n", body=BODY[:10]))
        assert await status_of(reader) == 100
        port = writer.get_extra_info("peername")[1]
        assert (await post(port))[0] == 503
        writer.transport.abort()

        async def served():
            return (await post(port))[0] == 200

        await until("room for another", served)


async def test_a_stalled_request_gives_its_place_to_a_review(tmp_path, monkeypatch):
    monkeypatch.setattr("podsteward.runtime.connection.MAX_IN_FLIGHT", 1)
    monkeypatch.setattr("podsteward.runtime.connection.STALLED_SECONDS", 0.01)
    async with raw_connection(tmp_path) as (reader, writer):
        writer.write(call(extra="Expect: 100-continue\r\n", body=BODY[:10]))
        assert await status_of(reader) == 100
        await asyncio.sleep(0.02)  # The stall itself.
        assert (await post(writer.get_extra_info("peername")[1]))[0] == 200
        assert await status_of(reader) == 503


async def test_unfinished_bodies_share_one_limit_and_a_usual_review_still_passes(tmp_path):
    def peak():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10

    async def upload():
        reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=TLS)
        writer.write(b"POST /mutate HTTP/1.1\r\nContent-Length: 7000000\r\n\r\n" + most)
        await writer.drain()
        writers.append(writer)
        return asyncio.create_task(status_of(reader))

    most, writers = bytes(6_900_000), []
    async with webhook(tmp_path) as (process, port):
        before, statuses = peak(), [await upload() for _ in range(40)]
        await until("the refusals", lambda: sum(each.done() for each in statuses) >= 31)
        assert [each.result() for each in statuses if each.done()].count(503) >= 20
        assert (await post(port))[0] == 200
        assert peak() - before < 40 * len(most) / 2  # A bound on what it holds, not a measurement.
        for task, writer in zip(statuses, writers, strict=True):
            task.cancel()
            writer.transport.abort()


async def test_a_review_of_countless_tiny_objects_is_refused_unread(tmp_path):
    async with webhook(tmp_path) as (_, port):
        status, text = await post(
            port, json.dumps(review({"spec": {"containers": [{}] * 300_000}}))
        )
    assert status == 413 and "250,000 JSON objects" in text


async def test_a_log_that_nobody_reads_stops_nothing(tmp_path):
    mount(tmp_path, "first")
    port, health = free_port(), f"127.0.0.1:{free_port()}"
    flags = (
        f"--listen=127.0.0.1:{port}",
        f"--tls-cert-dir={tmp_path}",
        f"--metrics-listen={health}",
    )
    argv = [*PODSTEWARD, "webhook", *flags, "--log-level=debug", "--shutdown-delay=0"]
    env = os.environ | {"KUBECONFIG": os.devnull, "KUBERNETES_SERVICE_HOST": ""}
    with subprocess.Popen(argv, stderr=subprocess.PIPE, env=env) as process:
        try:
            await until("the server", lambda: served_name(port))
            reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=TLS)
            async with asyncio.timeout(120):
                for _ in range(2000):
                    writer.write(call())
                    assert await status_of(reader) == 200
            writer.close()
            assert await metric(health, "podsteward_log_lines_dropped_total") > 0
            process.terminate()
            assert await asyncio.to_thread(process.wait, 60) == 0
        finally:
            process.kill()


async def test_sigterm_answers_those_that_wait_to_be_accepted(tmp_path):
    async def ask(waiting):
        reader, writer = await asyncio.open_connection(
            sock=waiting, ssl=TLS, server_hostname="127.0.0.1"
        )
        writer.write(call())
        with closing(writer):
            return await status_of(reader)

    async with webhook(tmp_path, "--shutdown-delay=0") as (process, port):
        process.send_signal(signal.SIGSTOP)  # So the kernel alone takes the connections.
        backlog = [socket.create_connection(("127.0.0.1", port)) for _ in range(100)]
        process.terminate()
        process.send_signal(signal.SIGCONT)
        assert await asyncio.gather(*map(ask, backlog)) == [200] * 100
        assert await asyncio.to_thread(process.wait) == 0


def test_the_roles_load_no_large_library_that_they_can_do_without(tmp_path):
    script = """
import sys
from podsteward.cli import main, roles
from podsteward.manager import roles as _
roles.serve = lambda role, _: role.close()
main.app(["webhook", "--tls-cert-dir=.", "--shutdown-delay=1"], standalone_mode=False)
print(*sys.modules)
"""
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], env={"HOME": str(tmp_path)}, text=True
    ).split()
    assert "podsteward.runtime.server" in loaded
    assert not {"cryptography", "pydantic", "rich", "aiohttp.web", "cel_expr_python"} & {*loaded}
