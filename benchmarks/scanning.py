"""The time and the memory that the commands take for 10,000 pods, and that `scan -f` takes."""

import asyncio
import json
import subprocess
import tempfile
import time
from contextlib import suppress

import yaml

from benchmarks.measuring import mebibytes
from benchmarks.population import REPLICAS, populate
from podsteward.kube.resources import DISRUPTION_BUDGETS
from podsteward.sandbox.cluster import PODSTEWARD
from podsteward.sandbox.lab import web
from tests.support.planted import budget, service, workload

COUNT, SERVICES = 10_000, 250  # The sandbox has a /24 for Services.


def run_command(sandbox, *argv):
    with tempfile.TemporaryFile("w+") as output:
        started = time.monotonic()
        process = subprocess.Popen(
            [*PODSTEWARD, *argv], env=sandbox.environment(), stdout=output, stderr=output
        )
        peak = 0  # The kernel's own count for a child starts at the size of its parent.
        while process.poll() is None:
            time.sleep(0.02)
            with suppress(IndexError):  # It has just ended.
                peak = mebibytes(process.pid, "VmHWM")
        took = time.monotonic() - started
        output.seek(0)
        text = output.read()
    assert process.returncode in (0, 1), text
    size = len(text) >> 10
    print(f"  {' '.join(argv)}: {took:.1f} s, {peak:.0f} MiB at the peak, {size:,} KiB of output")


async def big_cluster(lab, steward):
    for name in ("controller-manager", "scheduler", "simulator"):
        steward.sandbox.daemons.kill(name)
    await populate(lab, COUNT)
    forecast = ("forecast", "--delete-emptydir-data", "-o", "json")
    await asyncio.to_thread(run_command, steward.sandbox, *forecast)
    for number in range(COUNT // REPLICAS):
        selector = {"matchLabels": {"app": (app := f"app-{number}")}}
        await lab.create(DISRUPTION_BUDGETS, app, spec={"selector": selector, "maxUnavailable": 0})
        if number < SERVICES:
            await lab.expose(app)
    for output in ("table", "json", "html"):
        await asyncio.to_thread(run_command, steward.sandbox, "scan", "-o", output)
    await asyncio.to_thread(run_command, steward.sandbox, "status")
    await asyncio.to_thread(
        run_command, steward.sandbox, "explain", "-n", lab.namespace, "deploy/app-1"
    )


def files():
    """One namespace of Deployments, each with a Service and a budget."""
    for mebibytes_wanted in (1.5, 15):
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            manifests = [
                workload("NAME", web(), replicas=2),
                service("NAME"),
                budget("NAME", minAvailable=2),
            ]
            text = yaml.safe_dump_all(json.loads(json.dumps(manifests)), explicit_start=True)
            count = int(mebibytes_wanted * 2**20 / len(text.replace("NAME", "app-00000")))
            file.writelines(text.replace("NAME", f"app-{n:05}") for n in range(count))
            file.flush()
            started = time.monotonic()
            subprocess.run([*PODSTEWARD, "scan", "-f", file.name], capture_output=True, check=True)
            print(
                f"  {mebibytes_wanted} MiB, {count:,} workloads: {time.monotonic() - started:.1f} s"
            )
