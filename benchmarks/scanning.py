"""The time and the memory that `podsteward scan` takes for 10,000 pods."""

import asyncio
import subprocess
import tempfile
import time
from contextlib import suppress

from benchmarks.measuring import mebibytes
from benchmarks.population import REPLICAS, populate
from podsteward.kube.resources import DISRUPTION_BUDGETS
from podsteward.sandbox.cluster import PODSTEWARD

COUNT, SERVICES = 10_000, 250  # The sandbox has a /24 for Services.


def _run(sandbox, *argv):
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
    assert process.returncode == 0, text
    size = len(text) >> 10
    print(f"  {' '.join(argv)}: {took:.1f} s, {peak:.0f} MiB at the peak, {size:,} KiB of output")


async def big_cluster(lab, steward):
    for name in ("controller-manager", "scheduler", "simulator"):
        steward.sandbox.daemons.kill(name)
    await populate(lab, COUNT)
    for number in range(COUNT // REPLICAS):
        selector = {"matchLabels": {"app": (app := f"app-{number}")}}
        await lab.create(DISRUPTION_BUDGETS, app, spec={"selector": selector, "maxUnavailable": 0})
        if number < SERVICES:
            await lab.expose(app)
    for output in ("table", "json", "html"):
        await asyncio.to_thread(_run, steward.sandbox, "scan", "-o", output)
    await asyncio.to_thread(_run, steward.sandbox, "status")
    await asyncio.to_thread(_run, steward.sandbox, "explain", "-n", lab.namespace, "deploy/app-1")
