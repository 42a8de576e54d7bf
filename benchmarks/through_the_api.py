"""What podsteward adds to a real API server's work: time for a creation, and writes for a drain."""

import asyncio
import json
import statistics
import time
from collections import Counter

from benchmarks.caller import ALL_FOUR, REVIEWS
from benchmarks.measuring import percentile
from podsteward.core.pod import Pod
from podsteward.kube.errors import TooManyRequests
from podsteward.kube.resources import PODS
from podsteward.sandbox import stewards
from podsteward.sandbox.consul import mesh_config
from podsteward.sandbox.lab import Lab, template, until
from tests.support.api import DRAINED, PROBED, delete_once, hooked
from tests.support.proxy import FaultProxy

CREATIONS, DRAINS = 500, 500


async def creation(lab, steward):
    """Dry runs pass through all of admission and leave etcd out, so the difference is ours."""
    spec = json.loads((REVIEWS / "deployment-7k.json").read_text())["request"]["object"]["spec"]
    consul = {k: v.replace("@N@", "1") for k, v in ALL_FOUR["annotations"].items()}
    sides = {
        "not opted in": {"labels": {"app": "a", "tier": "web"}},
        "liveness": {"labels": PROBED},
        "all four": {"labels": PROBED | DRAINED, "annotations": consul},
    }
    await _time_creations(lab, spec, {"before podsteward is installed": sides["not opted in"]})
    steward.run(mesh=mesh_config(steward.sandbox.layout))
    await _time_creations(lab, spec, sides)


async def _time_creations(lab, spec, sides):
    waits, client = {side: [] for side in sides}, lab.client.unthrottled()
    for _ in range(CREATIONS):
        for side, metadata in sides.items():
            pod = PODS.manifest(metadata | {"generateName": "p-"}, spec=spec)
            started = time.perf_counter()
            await client.create(PODS.at(lab.namespace), pod, {"dryRun": "All"})
            waits[side].append(1e3 * (time.perf_counter() - started))
    for side, each in waits.items():
        median, tail = statistics.median(each), percentile(each, 0.99)
        print(f"  {side}: p50 {median:.1f} ms, p99 {tail:.1f} ms")


async def drain_writes(lab, steward):
    client = lab.client.unthrottled()
    async with FaultProxy.before(steward.sandbox) as proxy:
        await asyncio.to_thread(
            stewards.start_run, steward.sandbox, {}, "--kubeconfig", str(proxy.kubeconfig())
        )
        labs = [await Lab.open(client, f"team-{n}") for n in range(10)]
        for n in range(DRAINS):
            own = {"annotations": {"cni.example.com/ip": str(n)}, "nodeName": f"node{n % 2 + 1}"}
            pod = template(hooked(), labels=DRAINED | {"app": f"app-{n // 10}"}, **own)
            await labs[n * len(labs) // DRAINS].create(PODS, f"p{n}", **pod)
        pods = [pod for each in labs for pod in await each.ready("", DRAINS // len(labs))]
        counts, started = Counter(), time.monotonic()
        proxy.sent = lambda request, body: counts.update([_kind_of(request, body)])
        answers = await asyncio.gather(
            *(delete_once(client, pod) for pod in pods), return_exceptions=True
        )

        async def gone():
            await asyncio.sleep(1)
            return not await client.list_all(PODS.at(), Pod)

        await until("the pods to go", gone)
        seconds = time.monotonic() - started
        await asyncio.sleep(5)  # For Events that are still on their way.
        proxy.sent = lambda *_: None
        await asyncio.to_thread(steward.stop)
    del counts[None]
    drained = sum(isinstance(each, TooManyRequests) for each in answers)
    print(f"  {drained} of {DRAINS} pods drained, all gone in {seconds:.0f} s: {dict(counts)}")
    print(f"  {counts.total() / DRAINS:.2f} writes a pod, with dry runs and refused writes")


def _kind_of(request, body):
    if request.method == "GET" or "/leases/" in request.path:
        return None
    if request.method == "DELETE":
        return "dry-run DELETE" if b"dryRun" in body else "DELETE"
    return (
        "Event"
        if "/events" in request.path
        else "gate"
        if request.path.endswith("/status")
        else "mark"
    )
