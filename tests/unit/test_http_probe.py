"""HTTP probes on the wire. The node tier holds the odd replies against a real kubelet too."""

import asyncio
import resource
import ssl
from contextlib import asynccontextmanager

import pytest

from podsteward.certs import pki
from podsteward.features.liveness.agent.http import call_hook, probe_headers, probe_http, probe_url
from tests.data.replies import ODD_REPLIES


@asynccontextmanager
async def peer(answer):
    requests = []

    async def serve(reader, writer):
        requests.append(await reader.read(4096))
        writer.write(answer if requests[-1].startswith(b"GET") else b"HTTP/1.0 400 Plain\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1], requests


async def probe(answer, *headers):
    async with peer(answer) as (port, requests):
        url = probe_url("HTTP", "127.0.0.1", port, "/")
        return await probe_http(url, probe_headers(headers, user_agent="ua"), 30), requests


@pytest.mark.parametrize("name", ODD_REPLIES)
async def test_odd_replies(name):
    outcome, answer = ODD_REPLIES[name]
    assert (await probe(answer))[0].outcome == outcome


async def test_the_request_has_only_the_kubelets_headers_and_takes_no_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    _, (request,) = await probe(
        b"HTTP/1.0 200 OK\r\n\r\n",
        ("user-agent", "mine"),
        ("host", "h"),
        ("Host", "2nd"),
        ("Content-Length", "5"),
    )
    assert sorted(request.split(b"\r\n")[1:-2]) == [
        b"Accept: */*",
        b"Connection: close",
        b"Host: h",
        b"User-Agent: mine",
    ]


async def test_a_dropped_connection_fails_with_no_second_try():
    result, requests = await probe(b"")
    assert (result.outcome, len(requests)) == ("failure", 1)


async def test_the_tenth_redirect_fails():
    result, requests = await probe(b"HTTP/1.0 301 Moved\r\nLocation: /again\r\n\r\n")
    assert (result.outcome, len(requests)) == ("failure", 10)


@pytest.mark.parametrize("location", [b"http://localhost/", b"http://xn--/", b"mailto:x"])
async def test_a_redirect_to_another_host_is_final_and_passes(location):
    result, requests = await probe(b"HTTP/1.0 302 Found\r\nLocation: " + location + b"\r\n\r\n")
    assert (result.outcome, len(requests)) == ("warning", 1)


async def test_neither_a_body_nor_a_header_reaches_the_output():
    result, _ = await probe(b"HTTP/1.0 500 No\r\n\r\nsecret")
    assert result.output == "HTTP probe failed with statuscode: 500"
    result, requests = await probe(b"", ("Token", "secret\r\nX: y"))
    assert (result.outcome, requests) == ("failure", []) and "secret" not in result.output


async def test_running_out_of_descriptors_is_an_error():
    url, limits = probe_url("HTTP", "127.0.0.1", 1, "/"), resource.getrlimit(resource.RLIMIT_NOFILE)
    assert (await probe_http(url, [], 30)).outcome == "failure"
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        result = await probe_http(url, [], 30)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert result.outcome == "error"


async def test_a_hook_falls_back_from_https_without_its_credentials():
    async with peer(b"HTTP/1.0 500 No\r\n\r\n") as (port, requests):
        headers = probe_headers([("authorization", "secret")], user_agent="ua")
        assert await call_hook(probe_url("HTTPS", "127.0.0.1", port, "/"), headers)
    assert requests[1].startswith(b"GET") and b"secret" not in requests[1]


@pytest.mark.parametrize(
    ("cipher", "outcome"),
    [("ECDHE-ECDSA-AES128-SHA", "success"), ("ECDHE-ECDSA-AES128-SHA256", "failure")],
)
async def test_old_ciphers_pass_where_go_takes_them_and_are_named_where_not(
    tmp_path, cipher, outcome
):
    async def serve(reader, writer):
        await reader.read(4096)
        writer.write(b"HTTP/1.0 204 OK\r\n\r\n")
        writer.close()

    pki.issue(pki.new_authority("ca"), "old", hosts=["127.0.0.1"]).save(tmp_path, "tls")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.set_ciphers(cipher)
    tls.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        url = probe_url("HTTPS", "127.0.0.1", server.sockets[0].getsockname()[1], "/")
        result = await probe_http(url, [], 30)
    assert result.outcome == outcome
    assert outcome == "success" or "handshake" in result.output
