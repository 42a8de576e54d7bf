"""What the agent costs on a full node."""

import asyncio
import time

from benchmarks.measuring import cpu_seconds, mebibytes
from podsteward.sandbox.lab import idle, template
from tests.support.api import PROBED, metric

PODS, SECONDS = 110, 60


async def cost(lab, steward):
    steward.run()
    steward.agent("node1")
    probe = {
        "httpGet": {"path": "/passwd", "port": 8080},
        "periodSeconds": 1,
        "initialDelaySeconds": 3,
    }
    server = idle(command=["httpd", "-f", "-p", "8080", "-h", "/etc"], livenessProbe=probe)
    await lab.deploy(
        "web",
        template(server, labels=PROBED, nodeSelector={"kubernetes.io/hostname": "node1"}),
        replicas=PODS,
    )
    await lab.ready("web", PODS)
    await asyncio.sleep(10)  # For the kubelet to finish its own start-up work.
    pid, address = steward.sandbox.daemons.pid("node1-agent"), steward.metrics["node1-agent"]

    async def reading():
        return (
            time.monotonic(),
            cpu_seconds(pid),
            await metric(address, "podsteward_probes_total", result="success"),
        )

    before = await reading()
    await asyncio.sleep(SECONDS)
    elapsed, cpu, probes = (end - start for start, end in zip(before, await reading(), strict=True))
    print(
        f"  {probes / elapsed:.0f} probes a second: {100 * cpu / elapsed:.1f}% "
        f"of a core, {mebibytes(pid, 'VmHWM'):.0f} MiB resident at most"
    )
