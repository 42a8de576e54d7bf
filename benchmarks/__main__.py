"""`make bench` runs every benchmark, and `make bench BENCH="name ..."` some. Each prints its figures."""

import asyncio
import sys

from benchmarks import (
    admitter,
    agent,
    consul_agent,
    decision,
    fit,
    forecasting,
    gangs,
    injected,
    large_workload,
    order,
    owner_cap,
    picture,
    requests,
    restarts,
    scale,
    scale_down,
    scanning,
    start_up,
    through_the_api,
    throughput,
    webhook,
)
from podsteward.kube.client import Client
from podsteward.sandbox.cluster import temporary_sandbox
from podsteward.sandbox.lab import Lab
from tests.support.steward import Steward

ON_A_CONTROL_PLANE = {
    "webhook": webhook.cost,
    "creation": through_the_api.creation,
    "writes": through_the_api.drain_writes,
    "neighbour": scale_down.neighbour,
    "scale-down": large_workload.scale_down,
    "slices": large_workload.rollout,
    "consul": consul_agent.recovery,
    "scan": scanning.big_cluster,
    "forecast": forecasting.against_kubectl,
    "forecast-small": forecasting.small_cluster,
    "scale": scale.big_cluster,
    "throughput": throughput.many_jobs,
    "fit": fit.random_clusters,
}
ON_NO_CLUSTER = {
    "help": start_up.help_time,
    "scan-files": scanning.files,
    "admitter": admitter.one_pass,
    "devices": admitter.with_devices,
    "decision": decision.after_one_pod_ends,
    "cap": owner_cap.scale_down,
}
ON_REAL_NODES = {
    "storm": restarts.storm,
    "reaction": restarts.reaction,
    "agent": agent.cost,
    "injected": injected.memory,
    "lag": requests.fixed_lag,
    "finalizer": requests.random_lag,
    "quiet": requests.silent_lag,
    "idle": requests.idle_pod,
    "order": order.workers_and_etcd,
    "gangs": gangs.hand_over,
    "wake": gangs.wake_up,
    "picture": picture.draw,
}
NODES = {"neighbour": scale_down.NODES, "throughput": throughput.NODES}
ALL = ON_A_CONTROL_PLANE | ON_NO_CLUSTER | ON_REAL_NODES


async def measure(name, steward):
    async with Client(steward.sandbox.connection(), rate=500, burst=500) as client:
        await ALL[name](await Lab.open(client, name), steward)


def main(names):
    if unknown := set(names) - set(ALL):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(ALL)}")
    sys.stdout.reconfigure(line_buffering=True)
    for name in names or ALL:
        print(f"\n{name}")
        if name in ON_NO_CLUSTER:
            ALL[name]()
            continue
        # A fresh one, so that none pays for another's pods.
        with temporary_sandbox(
            simulate=name in ON_A_CONTROL_PLANE, node_count=NODES.get(name, 2)
        ) as sandbox:
            if name in ON_REAL_NODES and not sandbox.layout.real:
                print(f"  skipped: {sandbox.layout.simulated_because}")
            else:
                asyncio.run(measure(name, Steward(sandbox)))


main(sys.argv[1:])
