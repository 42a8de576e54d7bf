"""What libraries like to do behind one's back, checked on the wire."""

import asyncio
from contextlib import asynccontextmanager

from podsteward.features.liveness.agent.http import HttpProber, probe_headers, probe_url


@asynccontextmanager
async def peer(answer):
    requests, prober = [], HttpProber()

    async def serve(reader, writer):
        requests.append(await reader.read(4096))
        writer.write(answer if requests[-1].startswith(b"GET") else b"HTTP/1.0 400 Plain\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield prober, server.sockets[0].getsockname()[1], requests
    await prober.close()


async def probe(answer, *headers, times=1):
    async with peer(answer) as (prober, port, requests):
        for _ in range(times):
            result = await prober.get(
                probe_url("HTTP", "127.0.0.1", port, "/"),
                probe_headers(headers, user_agent="ua"),
                30,
            )
    return result, requests


async def test_no_proxy_no_compression_and_no_cookies(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    result, requests = await probe(
        b"HTTP/1.0 200 OK\r\nSet-Cookie: a=b\r\nContent-Encoding: gzip\r\n\r\nplain", times=2
    )
    assert result.outcome == "success"
    assert {line.partition(b":")[0] for line in requests[1].split(b"\r\n")[1:-2]} == {
        b"Host",
        b"User-Agent",
        b"Accept",
        b"Connection",
    }


async def test_a_dropped_connection_fails_with_no_second_try():
    result, requests = await probe(b"")
    assert (result.outcome, len(requests)) == ("failure", 1)


async def test_the_tenth_redirect_fails():
    result, requests = await probe(b"HTTP/1.0 301 Moved\r\nLocation: /again\r\n\r\n")
    assert (result.outcome, len(requests)) == ("failure", 10)


async def test_neither_a_body_nor_a_header_reaches_the_output():
    assert (await probe(b"HTTP/1.0 500 No\r\n\r\nsecret"))[
        0
    ].output == "HTTP probe failed with statuscode: 500"
    result, requests = await probe(b"secret\r\n\r\n", ("Token", "secret\r\nX: y"))
    assert (result.outcome, requests.count(b"")) == (
        "failure",
        len(requests),
    ) and "secret" not in result.output


async def test_a_hook_falls_back_from_https_without_its_credentials():
    async with peer(b"HTTP/1.0 500 No\r\n\r\n") as (prober, port, requests):
        headers = probe_headers([("Authorization", "secret")], user_agent="ua")
        assert await prober.call_hook(probe_url("HTTPS", "127.0.0.1", port, "/"), headers)
    assert requests[1].startswith(b"GET") and b"secret" not in requests[1]
