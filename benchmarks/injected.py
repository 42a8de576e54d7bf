"""The memory that each injected container takes at its peak."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import aiohttp

from benchmarks.measuring import mebibytes
from podsteward.core import probe_relay
from podsteward.runtime.process import running
from podsteward.sandbox.consul import mesh_config
from podsteward.sandbox.demo.mesh import DIAL, OPEN, meshed
from podsteward.sandbox.lab import until, web
from podsteward.sandbox.load import answers
from tests.support.consul import version_is_known

PROGRAMS = {
    b"connect-network": "network",
    b"connect-init": "connect-init",
    b"connect-probes": "relay",
    b"connect\0proxy": "the built-in proxy",
}
CALLS = 1000


async def memory(lab, steward):
    steward.sandbox.load_mesh_images()
    steward.run(mesh=mesh_config(steward.sandbox.layout))
    await version_is_known(lab)
    peaks = defaultdict(float)

    async def watch():
        while True:
            for process in Path("/proc").glob("[0-9]*"):
                with suppress(OSError, IndexError):
                    line = (process / "cmdline").read_bytes()
                    for name in (name for word, name in PROGRAMS.items() if word in line):
                        peaks[name] = max(peaks[name], mebibytes(process.name, "VmHWM"))
            await asyncio.sleep(0.02)

    async with running(watch):
        await lab.deploy("api", meshed(web(), "api"))
        await lab.deploy("shop", meshed(web(), "shop", annotations=OPEN | {DIAL: "api:8080"}))
        (api,), (shop,) = await lab.ready("api", 1), await lab.ready("shop", 1)

        def call():
            return answers(shop.status.pod_ip, 8080, "/via/api:8080")

        await until("a call", call)
        for _ in range(CALLS // 10):
            await asyncio.gather(*(call() for _ in range(10)))
        for name, peak in peaks.items():
            print(f"  {name}: {peak:.1f} MiB")
        for protocol in ("grpc", "https"):  # The app speaks neither, but the relay tries.
            await relay(api, protocol)
            print(f"  relay, after a {protocol} probe too: {peaks['relay']:.1f} MiB")


async def relay(pod, protocol):
    url = f"http://{pod.status.pod_ip}:{probe_relay.PORT}/{protocol}/8080/"
    headers = {probe_relay.TOKEN_HEADER: pod.annotations[probe_relay.TOKEN]}
    with suppress(TimeoutError):  # The app may wait for a request that it understands.
        async with asyncio.timeout(2), aiohttp.request("GET", url, headers=headers):
            await asyncio.sleep(0.5)  # For the next reading.
