"""80 Jobs of 5 one-GPU pods go through 100 GPUs, under the last release and under today's code."""

import asyncio
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.measuring import cpu_seconds
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.kube.resources import JOBS, PODS
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running
from podsteward.runtime.queue import WorkQueue
from podsteward.sandbox.cluster import PODSTEWARD
from podsteward.sandbox.lab import GPU, Lab, idle, template, until
from tests.support import releases

NODES, GPUS, JOB_COUNT, SIZE = 10, 10, 80, 5


async def all_writes(client):
    """Everybody's, as the API server counts them, Lease renewals aside."""
    families = text_string_to_metric_families((await client.call("GET", "/metrics")).decode())
    return sum(
        each.value
        for family in families
        for each in family.samples
        if each.name == "apiserver_request_total"
        and each.labels["verb"] in ("POST", "PUT", "PATCH", "APPLY", "DELETE")
        and each.labels["resource"] != "leases"
    )


async def work_through(lab):
    """Submit every Job, end each one's pods once all have a node, and wait until all are complete."""
    pods = Informer(lab.client, PODS, Pod, namespace=lab.namespace)
    jobs = Informer(lab.client, JOBS, Workload, namespace=lab.namespace)
    placed = defaultdict(set)

    async def finish(key):
        await lab.client.patch(PODS.at(*key, "status"), {"status": {"phase": "Succeeded"}})

    def changed(_, pod):
        if pod and pod.spec.node_name and pod.key not in (gang := placed[pod.controller.uid]):
            gang.add(pod.key)
            for key in gang if len(gang) == SIZE else ():
                endings.add(key)

    endings = WorkQueue("endings", finish, workers=8)
    pods.subscribe(changed)
    worker = idle(resources={"limits": {GPU: "1"}})
    pod = template(worker, annotations={keys.MIN_MEMBER: str(SIZE)}, restartPolicy="Never")
    async with running(pods.run, jobs.run, endings.run):
        for number in range(JOB_COUNT):
            await lab.deploy(f"j{number}", pod, JOBS, parallelism=SIZE, completions=SIZE)
        await until("the Jobs", lambda: sum(j.reports("Complete") for j in jobs) == JOB_COUNT, 600)


async def one_side(client, steward, name, program):
    sandbox = steward.sandbox
    pid = sandbox.spawn(name, [*program, "run", "--metrics-listen", "127.0.0.1:0"])
    log = sandbox.daemons.log(name)
    await until(name, lambda: "podsteward ready" in log.read_text())
    lab = await Lab.open(client, name)

    async def quiet():  # The Job controller has a rate limit, and each side gets its whole burst.
        writes = await all_writes(client)
        await asyncio.sleep(3)
        return await all_writes(client) == writes

    await until("a quiet cluster", quiet, 300)
    before = (await all_writes(client), cpu_seconds(pid), time.monotonic())
    await work_through(lab)
    seconds, cpu = time.monotonic() - before[2], cpu_seconds(pid) - before[1]
    writes = await all_writes(client) - before[0]
    await asyncio.to_thread(steward.stop, name)
    await client.delete(JOBS.at(name), {"propagationPolicy": "Orphan"})
    await client.delete(PODS.at(name), {"gracePeriodSeconds": 0})

    async def cleared():
        return not await client.list_all(JOBS.at(name), Workload)

    await until("the Jobs to go", cleared, 300)
    each = 1000 * cpu / (JOB_COUNT * SIZE)
    print(
        f"  {name}: {seconds:.1f} s, {cpu:.1f} s of CPU ({each:.1f} ms a pod), {writes:.0f} writes"
    )
    return seconds, cpu, writes


async def many_jobs(lab, steward):
    await asyncio.gather(*(lab.set_gpus(node, GPUS) for node in steward.sandbox.layout.node_names))
    with tempfile.TemporaryDirectory() as folder:
        old = [
            *releases.python(releases.check_out(Path(folder), releases.LAST)),
            "-m",
            "podsteward",
        ]
        last = await one_side(lab.client, steward, releases.LAST, old)
    today = await one_side(lab.client, steward, "today", PODSTEWARD)
    time_, cpu, writes = (ours / theirs for ours, theirs in zip(today, last, strict=True))
    print(f"  today against {releases.LAST}: time {time_:.2f}, CPU {cpu:.2f}, writes {writes:.2f}")
