"""CPU for each review, beside the last release and Kopf. It rewrites the table in the manual."""

import asyncio
import itertools
import json
import os
import random
import socket
import statistics
import sys
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import jsonpatch

from benchmarks import report
from benchmarks.caller import ALL_FOUR, Caller, bodies
from benchmarks.measuring import cpu_seconds, percentile
from podsteward.certs import pki
from podsteward.core.lease import LEADER_LEASE
from podsteward.manager.config import Config
from podsteward.manager.install import Installation
from podsteward.runtime.election import Election
from podsteward.sandbox import stewards
from podsteward.sandbox.consul import mesh_config
from tests.support import releases
from tests.support.steward import free_port

ROUNDS, SECONDS = 9, 1.0


@dataclass
class Case:
    title: str
    url: str
    pid: int
    bodies: object
    cpu: list = field(default_factory=list)  # Microseconds for each review, by round.
    waits: list = field(default_factory=list)

    def play(self):
        """One review in flight, as for nearly every pod that a cluster creates."""
        with closing(Caller(self.url)) as caller:
            for body in itertools.islice(self.bodies, 20):
                caller.ask(body)
            before, ends, count = cpu_seconds(self.pid), time.monotonic() + SECONDS, 0
            while time.monotonic() < ends:
                for body in list(itertools.islice(self.bodies, 20)):
                    started = time.perf_counter()
                    caller.ask(body)
                    self.waits.append(time.perf_counter() - started)
                    count += 1
            self.cpu.append(1e6 * (cpu_seconds(self.pid) - before) / count)

    def times(self, other):
        return statistics.median(a / b for a, b in zip(self.cpu, other.cpu, strict=True))


def start_last_release(sandbox, name, config):
    state, port = sandbox.layout.state, free_port()
    (file := state / f"{name}.json").write_text(json.dumps(config))
    python = releases.python(releases.check_out(state / name, releases.LAST))
    flags = ("--config", str(file), "--metrics-listen", f"127.0.0.1:{free_port()}")
    flags += ("--listen", f"127.0.0.1:{port}", "--tls-cert-dir", str(state))
    pid = sandbox.spawn(name, [*python, "-m", "podsteward", "webhook", *flags])
    sandbox.daemons.wait_for(name, lambda: "serving" in sandbox.daemons.log(name).read_text())
    return f"https://127.0.0.1:{port}/mutate", pid


def start_ours(sandbox, name, config):
    port, flags = free_port(), ("--metrics-listen", f"127.0.0.1:{free_port()}")
    flags += ("--listen", f"127.0.0.1:{port}", "--tls-cert-dir", str(sandbox.layout.state))
    pid = stewards.start_role(sandbox, name, "webhook", *flags, config=config, until="serving")
    return f"https://127.0.0.1:{port}/mutate", pid


def start_kopf(sandbox):
    layout, port = sandbox.layout, free_port()
    facts = {
        "BENCH_CERTS": str(layout.state),
        "BENCH_PKI": str(layout.pki),
        "BENCH_PORT": str(port),
        "BENCH_SERVER": f"https://{layout.host}:{layout.api_port}",
    }
    script = str(Path(__file__).with_name("kopf_peer.py"))
    argv = [
        sys.executable,
        "-m",
        "kopf",
        "run",
        "--standalone",
        "--all-namespaces",
        "--quiet",
        script,
    ]
    pid = sandbox.daemons.spawn("kopf", argv, sandbox.environment() | facts)
    sandbox.daemons.wait_for(
        "Kopf", lambda: not socket.create_connection(("127.0.0.1", port)).close()
    )
    return f"https://127.0.0.1:{port}/mutate", pid


def patched(url, body):
    with closing(Caller(url)) as caller:
        return jsonpatch.apply_patch(json.loads(body)["request"]["object"], caller.patch(body))


async def cost(lab, steward):
    sandbox = steward.sandbox
    await Installation(lab.client, Config()).prepare()
    pki.issue(pki.new_authority("bench"), "bench", hosts=["127.0.0.1"]).save(
        sandbox.layout.state, "tls"
    )
    steward.agent("node1")
    # A webhook adds the drain's gate only while a leader is alive.
    await Election(lab.client, Config().namespace, LEADER_LEASE, duration=600).acquire()
    off = {"mode": "off"}
    alone = start_ours(sandbox, "podsteward-alone", {"gang": off, "drain": off})
    four = start_ours(sandbox, "podsteward-four", {"mesh": mesh_config(sandbox.layout)})
    last_alone = start_last_release(sandbox, "last-alone", {"gang": off, "drain": off})
    last_four = start_last_release(sandbox, "last-four", {"mesh": mesh_config(sandbox.layout)})
    kopf = start_kopf(sandbox)
    await asyncio.sleep(2)  # For each to finish its lists.
    body = next(bodies("7k"))
    if patched(alone[0], body) != patched(kopf[0], body):
        sys.exit("podsteward and Kopf do not make the same pod")
    whole = patched(four[0], next(bodies("7k", ALL_FOUR)))["spec"]
    marks, app = {"schedulingGates", "initContainers"}, whole["containers"][0]
    drained = "readinessGates" in whole or "sleep" in app.get("lifecycle", {}).get("preStop", {})
    if not (marks <= whole.keys() and drained) or "livenessProbe" in app:
        sys.exit("not all four features have mutated the pod")

    ours = Case("podsteward, liveness alone", *alone, bodies("7k"))
    all_four = Case("podsteward, all four features", *four, bodies("7k", ALL_FOUR))
    large = Case("podsteward, a 113 KB review", *alone, bodies("113k"))
    peer = Case("Kopf", *kopf, bodies("7k"))
    peers = [
        Case(f"{releases.LAST}, liveness alone", *last_alone, bodies("7k")),
        Case(f"{releases.LAST}, all four features", *last_four, bodies("7k", ALL_FOUR)),
        peer,
    ]
    if url := os.environ.get("PEER_URL"):
        # Kruise mutates only the pods of its own workloads.
        owner = {"apiVersion": "apps.kruise.io/v1alpha1", "kind": "CloneSet"}
        peers.append(Case("The peer", url, int(os.environ["PEER_PID"]), bodies("7k", owner=owner)))
    cases, chance = [ours, all_four, large, *peers], random.Random(1)
    for _ in range(ROUNDS):
        for case in chance.sample(cases, len(cases)):
            case.play()

    rows = [
        report.Row(
            case.title,
            statistics.median(case.cpu),
            case.times(ours),
            1e3 * percentile(case.waits, 0.5),
            1e3 * percentile(case.waits, 0.99),
        )
        for case in cases
    ]
    print(report.table(rows))
    report.publish([row for row in rows if row.title.startswith(("podsteward", peer.title))])
