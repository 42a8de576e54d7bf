"""The demo's scene for drain."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.runtime.process import running
from podsteward.sandbox.balancer import Balancer
from podsteward.sandbox.demo.scene import Finding, Scene
from podsteward.sandbox.lab import Lab, template, until, web
from podsteward.sandbox.layout import Layout
from podsteward.sandbox.load import Load

REPLICAS, LAG_SECONDS = 3, 3
START_SECONDS = 5


@asynccontextmanager
async def _replaced_under_load(
    lab: Lab, layout: Layout, app: str, pod: Json, replicas: int
) -> AsyncIterator[tuple[list[Pod], Load]]:
    """Deploy an app behind a balancer, and send it requests until all its pods are replaced."""
    service = app if layout.real else ""  # No Service lists the address of a simulated pod.
    balancer = Balancer(
        lab.client,
        lab.namespace,
        f"app={app}",
        8080,
        lag=lambda: LAG_SECONDS,
        hold=False,
        service=service,
    )
    load = Load(balancer)
    if service:
        await lab.expose(service)
    await lab.deploy(app, pod, replicas=replicas, strategy={"rollingUpdate": {"maxSurge": "100%"}})
    async with running(balancer.run):
        old = await lab.ready(app, replicas)
        await until("the balancer", lambda: len(balancer.backends) == replicas)
        async with running(load.run):
            yield old, load
            new = {pod.uid for pod in await lab.ready(app, replicas, none_of={p.uid for p in old})}
            await until("the balancer to catch up", lambda: balancer.backends.keys() == new)


async def _roll(lab: Lab, layout: Layout, app: str, labels: Json) -> Load:
    pod = template(web(), labels=labels)
    async with _replaced_under_load(lab, layout, app, pod, REPLICAS) as (_, load):
        await lab.roll(app)
    return load


async def _evict_the_only_pod(lab: Lab, layout: Layout, app: str, labels: Json) -> Load:
    slow = web(env=[{"name": "START_SECONDS", "value": str(START_SECONDS)}])
    pod = template(slow, labels=labels)
    async with _replaced_under_load(lab, layout, app, pod, 1) as (old, load):
        await lab.evict(old[0])
    return load


async def _play(lab: Lab, layout: Layout) -> Finding:
    drained = {"podsteward.io/drain": "true"}
    stock, ours, stock_alone, ours_alone = await asyncio.gather(
        _roll(lab, layout, "stock", {}),
        _roll(lab, layout, "ours", drained),
        _evict_the_only_pod(lab, layout, "stock-alone", {}),
        _evict_the_only_pod(lab, layout, "ours-alone", drained),
    )
    return Finding(
        f"{stock.lost} of {stock.sent} requests are lost; "
        f"the single replica is down for {stock_alone.seconds_lost:.0f} s",
        f"{ours.lost} of {ours.sent} are lost; "
        f"the single replica is replaced first, and is down for {ours_alone.seconds_lost:.0f} s",
        passed=all(each.lost == 0 < each.sent for each in (ours, ours_alone)),
    )


SCENE = Scene(
    "drain",
    f"A rollout, and the eviction of a single replica, behind a balancer that lags {LAG_SECONDS} s.",
    _play,
)
