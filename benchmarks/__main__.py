"""`make bench` runs every benchmark, and `make bench BENCH="name ..."` some. Each prints its figures."""

import asyncio
import sys

from benchmarks import admitter, agent, gangs, requests, restarts
from podsteward.kube.client import Client
from podsteward.sandbox.cluster import temporary_sandbox
from podsteward.sandbox.lab import Lab
from tests.support.steward import Steward

ON_A_CLUSTER = {
    "storm": restarts.storm,
    "reaction": restarts.reaction,
    "agent": agent.cost,
    "lag": requests.fixed_lag,
    "finalizer": requests.random_lag,
    "gangs": gangs.hand_over,
    "wake": gangs.wake_up,
}


async def measure(name, steward):
    async with Client(steward.sandbox.connection(), rate=500, burst=500) as client:
        lab = await Lab.open(client, name)
        await ON_A_CLUSTER[name](lab, steward)
        await lab.close()


def main(names):
    known = ["admitter", *ON_A_CLUSTER]
    if unknown := set(names) - set(known):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(known)}")
    for name in names or known:
        print(f"\n{name}", flush=True)
        if name == "admitter":
            admitter.one_pass()
            continue
        with temporary_sandbox() as sandbox:  # A fresh one, so that none pays for another's pods.
            if not sandbox.layout.real:
                sys.exit(f"this benchmark needs real nodes: {sandbox.layout.simulated_because}")
            asyncio.run(measure(name, Steward(sandbox)))


main(sys.argv[1:])
