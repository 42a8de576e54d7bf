"""Restarts in a shared outage, and how soon a lone failure is acted on."""

import asyncio
import statistics

from podsteward.kube.resources import PODS
from podsteward.sandbox.demo.liveness import Dependency
from podsteward.sandbox.lab import restarts, template, web
from tests.support.api import PROBED
from tests.support.history import History
from tests.support.witness import Witness, get


async def storm(lab, steward):
    steward.run()
    steward.agents()
    dependency = Dependency(steward.sandbox.layout.host)
    await dependency.start()
    server = web(
        f"{dependency.host}:{dependency.port}",
        livenessProbe=get("/live") | {"periodSeconds": 1, "timeoutSeconds": 2},
    )
    sides = {"stock": {}, "podsteward": PROBED}
    for app, labels in sides.items():
        await lab.deploy(
            app,
            template(server, labels=labels, annotations={"podsteward.io/max-restarting": "1"}),
            replicas=10,
        )
        await lab.ready(app, 10)
    async with History.of(lab) as history:
        dependency.stop()
        await asyncio.sleep(30)
        await dependency.start()
        await asyncio.sleep(40)  # Past the kubelet's back-off, so that every restart is counted.
    for app in sides:
        fewest = min(history.counts(lambda pod, app=app: pod.labels["app"] == app and pod.ready))
        print(
            f"  {app}: {sum(map(restarts, await lab.pods(app)))} "
            f"restarts, {fewest} of 10 Ready at the worst"
        )


async def reaction(lab, steward):
    steward.run()
    steward.agents()
    delays = []
    async with Witness.listening(steward.sandbox) as witness:
        for number in range(10):
            await lab.create(PODS, f"p{number}", **witness.pod(get("/status/500"), labels=PROBED))
            life = await witness.sees(f"p{number}", "sigterm")
            delays.append(life.at("sigterm") - life.all("probe")[2]["at"])
            await lab.client.delete(PODS.at(lab.namespace, f"p{number}"))
    print(
        "  from the probe that reaches the threshold to SIGTERM: median "
        f"{statistics.median(delays):.2f} s, at most {max(delays):.2f} s"
    )
