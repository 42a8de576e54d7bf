"""Memory, start-up, writes and the webhook's latency, with 10,000 pods and with 100,000."""

import asyncio
import json
import os
import random
import sys
import time
from contextlib import closing
from pathlib import Path

from aiohttp import web

from benchmarks.caller import Caller, bodies
from benchmarks.measuring import cpu_seconds, mebibytes, percentile
from benchmarks.population import populate
from podsteward.certs import pki
from podsteward.core.objects import Object, micro_timestamp
from podsteward.kube.resources import DEPLOYMENTS, LEASES, PODS, REPLICA_SETS
from podsteward.runtime import clock
from podsteward.sandbox import stewards
from tests.support import releases
from tests.support.proxy import FaultProxy
from tests.support.steward import HOME, free_port

COUNT, RATE, SECONDS = 10_000, 200, 30


async def start(steward, *argv, until="podsteward ready"):
    """The process, and the seconds until it was ready."""
    started = time.monotonic()
    pid = await asyncio.to_thread(
        stewards.start_role, steward.sandbox, "podsteward", *argv, config={}, until=until
    )
    return pid, time.monotonic() - started


def memory(pid):
    return f"{mebibytes(pid):.0f} MiB resident, {mebibytes(pid, 'VmHWM'):.0f} at the peak"


async def agents_everywhere(lab, nodes):
    await lab.client.create("/api/v1/namespaces", {"metadata": {"name": HOME}})
    for node in nodes:
        spec = {
            "holderIdentity": node,
            "leaseDurationSeconds": 86400,
            "renewTime": micro_timestamp(clock.now()),
        }
        metadata = {"name": f"podsteward-agent-{node}", "labels": {"podsteward.io/agent": "true"}}
        await lab.client.create(LEASES.at(HOME), LEASES.manifest(metadata, spec=spec))


async def churn(lab):
    client, room = lab.client.unthrottled(), asyncio.Semaphore(8)
    pods = await client.list_all(PODS.at(), Object)

    async def touch(pod):
        async with room:
            await client.patch(PODS.at(*pod.key, "status"), {"status": {"message": "changed"}})

    await asyncio.gather(*map(touch, random.Random(1).sample(pods, len(pods))))
    await asyncio.sleep(2)


async def last_release(steward):
    sandbox = steward.sandbox
    python = releases.python(releases.check_out(sandbox.layout.state / "last", releases.LAST))
    pid, log = (
        sandbox.spawn("last", [*python, "-m", "podsteward", "run"]),
        sandbox.daemons.log("last"),
    )
    sandbox.daemons.wait_for("last", lambda: "podsteward ready" in log.read_text())
    await asyncio.sleep(10)
    print(f"  run of {releases.LAST}, {COUNT:,} real pods: {memory(pid)}")
    await asyncio.to_thread(steward.stop, "last")


async def settled(lab, steward):
    pid, seconds = await start(steward, "run")
    await asyncio.sleep(10)
    print(f"  run, {COUNT:,} real pods: ready in {seconds:.1f} s; {memory(pid)}")
    await churn(lab)
    print(f"  after a change to each pod, in random order: {memory(pid)}")
    steward.stop()
    async with FaultProxy.before(steward.sandbox) as proxy:
        pid, _ = await start(steward, "run", "--kubeconfig", str(proxy.kubeconfig()))
        proxy.requests.clear()
        await asyncio.sleep(5)
        before = cpu_seconds(pid)
        await asyncio.sleep(SECONDS)
        writes = [r.path for r in proxy.requests if r.method != "GET" and "/leases/" not in r.path]
        share = 100 * (cpu_seconds(pid) - before) / SECONDS
        print(f"  settled, for {SECONDS + 5} s: {len(writes)} writes, and {share:.2f}% of a core")
        await asyncio.to_thread(steward.stop)


async def each_role(steward):
    state, health = steward.sandbox.layout.state, free_port()
    pki.issue(pki.new_authority("bench"), "bench", hosts=["127.0.0.1"]).save(state, "tls")
    flags = (
        "--listen",
        f"127.0.0.1:{free_port()}",
        "--tls-cert-dir",
        str(state),
        "--shutdown-delay=0",
    )
    pid, _ = await start(
        steward, "webhook", *flags, "--metrics-listen", f"127.0.0.1:{health}", until="serving"
    )
    await asyncio.sleep(15)
    print(f"  the webhook alone: {memory(pid)}")
    steward.stop()
    pid, _ = await start(steward, "controller", until="leading")
    await asyncio.sleep(15)
    print(f"  the controller alone: {memory(pid)}")
    steward.stop()


def paced(url):
    """Each wait counts from when the review was due, so a stall also counts for those behind it."""
    reviews, waits = bodies("7k"), []
    with closing(Caller(url)) as caller:
        started = time.perf_counter()
        for n in range(RATE * SECONDS):
            body, due = next(reviews), started + n / RATE
            time.sleep(max(0, due - time.perf_counter()))
            caller.ask(body)
            waits.append(1e3 * (time.perf_counter() - due))
    median, tail = percentile(waits, 0.5), percentile(waits, 0.99)
    return f"p50 {median:.1f} ms, p99 {tail:.1f}, at most {max(waits):.0f}"


async def relists(steward):
    sandbox, port = steward.sandbox, free_port()
    for name in ("apiserver", "etcd"):  # In a cluster, they have cores of their own.
        for thread in Path(f"/proc/{sandbox.daemons.pid(name)}/task").iterdir():
            os.setpriority(os.PRIO_PROCESS, int(thread.name), 19)
    script, log = str(Path(__file__).with_name("relisting.py")), sandbox.daemons.log("relisting")
    pid = sandbox.spawn(
        "relisting", [sys.executable, "-P", script, "run", "--listen", f"127.0.0.1:{port}"]
    )
    sandbox.daemons.wait_for("podsteward", lambda: "podsteward ready" in log.read_text())
    before = log.read_text().count("listed again")
    waits = paced(f"https://127.0.0.1:{port}/mutate")
    lists = log.read_text().count("listed again") - before
    print(f"  {RATE} reviews a second through {lists} relists: {waits}; {memory(pid)}")
    await asyncio.to_thread(steward.stop, "relisting")


async def record(client, kind):
    pages, token = [], ""
    while not pages or token:
        pages.append(await client.page(kind.at(), {}, token))
        token = json.loads(pages[-1])["metadata"].get("continue", "")
    return pages


async def replayed(lab, steward, copies):
    """Each copy of the recorded pods and their owners has a namespace, UIDs and labels of its own."""
    recorded = {
        kind.at(): await record(lab.client, kind) for kind in (PODS, REPLICA_SETS, DEPLOYMENTS)
    }

    def answer(request):
        pages = recorded.get(request.path)
        if not pages or {"watch", "labelSelector"} & request.query.keys():
            return None
        n = int(request.query.get("continue", 0))
        copy, page = n // len(pages), pages[n % len(pages)]
        head, _, items = page.partition(b'"items"')
        version = json.loads(head + b'"items":[]}')["metadata"]["resourceVersion"]
        following = str(n + 1) if n + 1 < copies * len(pages) else ""
        metadata = json.dumps({"resourceVersion": version, "continue": following})
        for field in (b'"namespace":"', b'"uid":"', b'"app":"', b"/healthz/", b"containerd://"):
            items = items.replace(field, b"%sc%d" % (field, copy))
        return web.Response(body=b'{"metadata":%s,"items"%s' % (metadata.encode(), items))

    async with FaultProxy.before(steward.sandbox) as proxy:
        proxy.answer = answer
        pid, seconds = await start(steward, "run", "--kubeconfig", str(proxy.kubeconfig()))
        await asyncio.sleep(10)
        print(f"  run, {copies * COUNT:,} replayed pods: ready in {seconds:.1f} s; {memory(pid)}")
        figures = mebibytes(pid, "VmHWM"), seconds
        await asyncio.to_thread(steward.stop)
    return figures


async def big_cluster(lab, steward):
    for name in ("controller-manager", "scheduler", "simulator"):
        steward.sandbox.daemons.kill(name)
    await agents_everywhere(lab, await populate(lab, COUNT))
    page = await lab.client.page(PODS.at(), {}, "")
    print(f"  each pod is {len(page) / len(json.loads(page)['items']) / 1000:.1f} KB")
    await last_release(steward)
    await settled(lab, steward)
    await each_role(steward)
    small, large = await replayed(lab, steward, 1), await replayed(lab, steward, 10)
    room, wait = (more / less for more, less in zip(large, small, strict=True))
    print(f"  ten times the pods: {room:.1f} times the memory, and {wait:.1f} times as long")
    await relists(steward)
