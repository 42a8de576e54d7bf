"""Drains that wait until the node's agent sees no more traffic."""

import asyncio
import random

import pytest

from podsteward.features.drain.rules.pod.records import Report
from podsteward.sandbox.lab import idle, template, web
from tests.support.api import (
    DRAINED,
    PROBED,
    delete_once,
    event,
    events,
    metric,
    ready_pod,
    refused,
)
from tests.support.serving import under_load

QUIET = {"podsteward.io/drain-until": "quiet", "podsteward.io/drain-seconds": "1"}
# It keeps connections alive. /endless sends as fast as it is read, and /may-stop passes after /done.
SERVER = """
import http.server, os, signal
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, done = "HTTP/1.1", False
    def do_GET(self):
        Handler.done |= self.path == "/done"
        self.send_response(503 if self.path == "/may-stop" and not self.done else 200)
        self.send_header("Content-Length", 1 << 40 if self.path == "/endless" else 0)
        self.end_headers()
        while self.path == "/endless":
            self.wfile.write(bytes(4096))
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()
"""


@pytest.fixture(autouse=True)
def running(steward, agents):
    steward.run_as_usual()


def report(pod):
    return Report.read(pod, "podsteward.io/drain-report") or Report(pod.uid, None, None)


async def test_a_silent_balancer_that_lags_1_to_20_seconds_loses_nothing(steward, lab, history):
    lags, leader = random.Random(4), steward.metrics["podsteward"]
    pod = template(web(), labels=DRAINED, annotations=QUIET)
    await lab.deploy("web", pod, replicas=3, strategy={"rollingUpdate": {"maxSurge": "100%"}})
    async with under_load(lab, "web", 3, lag=lambda: lags.uniform(1, 20), like_aws=True) as (
        load,
        _,
    ):
        await lab.roll("web")
        await lab.ready("web", 3, none_of=load.before)
    assert (load.lost, load.answered > 50) == (0, True)
    assert await events(lab, "DrainDeadlineExceeded") == await events(lab, "TrafficUnwatched") == []
    assert await metric(leader, "podsteward_drain_traffic_seconds_count") >= 3
    assert await metric(leader, "podsteward_drain_traffic_seconds_sum") > 10


async def test_a_download_and_a_check_hold_a_pod_but_probes_and_an_idle_connection_do_not(
    lab, history
):
    probe = {"periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 60}
    container = web(
        command=["python3", "-c", SERVER],
        readinessProbe=probe | {"httpGet": {"port": 8080}},
        livenessProbe=probe | {"tcpSocket": {"port": 8080}},
    )
    check = {"podsteward.io/drain-check": ":8080/may-stop"}
    unused, download, worker = await asyncio.gather(
        *(
            ready_pod(
                lab, name, template(container, labels=DRAINED | PROBED, annotations=QUIET | more)
            )
            for name, more in (("unused", {}), ("download", {}), ("worker", check))
        )
    )

    async def get(pod, path):
        reader, writer = await asyncio.open_connection(pod.status.pod_ip, 8080)
        writer.write(f"GET {path} HTTP/1.1\r\nHost: pod\r\n\r\n".encode())
        await reader.readuntil(b"\r\n\r\n")
        return reader, writer

    async def read_slowly(reader):
        while await reader.read(32 << 10):
            await asyncio.sleep(0.1)

    (_, kept_alive), (body, downloading) = await get(unused, "/"), await get(download, "/endless")
    reading = asyncio.create_task(read_slowly(body))
    for pod in (download, worker, unused):
        await refused(delete_once(lab.client, pod))
    await history.gone(unused)
    await history.reaches(
        worker, lambda p: (report(p).traffic, report(p).check) == ("quiet", "answers 503")
    )
    assert report(history.now(worker)).node == worker.spec.node_name
    assert history.now(worker).active and history.now(download).active
    assert download.uid not in history.ever(lambda pod: report(pod).traffic == "quiet")

    reading.cancel()
    downloading.transport.abort()
    (await get(worker, "/done"))[1].close()
    await history.gone(download, worker)
    kept_alive.close()
    assert await events(lab, "DrainDeadlineExceeded") == await events(lab, "TrafficUnwatched") == []


async def test_a_pod_on_the_nodes_network_falls_back_to_the_time(lab, history):
    pod = await ready_pod(
        lab, "p", template(idle(), labels=DRAINED, annotations=QUIET, hostNetwork=True)
    )
    await refused(delete_once(lab.client, pod))
    assert "shares the node's network" in (await event(lab, "TrafficUnwatched"))["note"]
    await history.gone(pod)
