"""The demo's scene for drain."""

import asyncio
from dataclasses import dataclass

from podsteward.core.objects import Json
from podsteward.kube.errors import TooManyRequests
from podsteward.kube.resources import PODS
from podsteward.runtime.process import running
from podsteward.sandbox.balancer import Balancer
from podsteward.sandbox.demo.scene import Finding, Scene
from podsteward.sandbox.lab import Lab, template, until, web
from podsteward.sandbox.layout import Layout
from podsteward.sandbox.load import Load

REPLICAS, LAG_SECONDS = 3, 3


@dataclass(frozen=True, slots=True)
class _Run:
    load: Load
    answer: str


async def _disturb(lab: Lab, app: str, pod: Json) -> _Run:
    balancer = Balancer(
        lab.client, lab.namespace, f"app={app}", 8080, lag=lambda: LAG_SECONDS, hold=False
    )
    load, answer = Load(balancer), ""
    await lab.deploy(app, pod, replicas=REPLICAS, strategy={"rollingUpdate": {"maxSurge": "100%"}})
    async with running(balancer.run):
        old = await lab.ready(app, REPLICAS)
        await until("the balancer", lambda: len(balancer.backends) == REPLICAS)
        async with running(load.run):
            try:
                await lab.client.delete(PODS.at(*old[0].key))
            except TooManyRequests as refusal:
                answer = str(refusal).partition("denied the request: ")[2].partition(":")[0]
            await lab.roll(app)
            new = {pod.uid for pod in await lab.ready(app, REPLICAS, none_of={p.uid for p in old})}
            await until("the balancer to catch up", lambda: balancer.backends.keys() == new)
    return _Run(load, answer)


async def _play(lab: Lab, _: Layout) -> Finding:
    stock, ours = await asyncio.gather(
        _disturb(lab, "stock", template(web())),
        _disturb(lab, "ours", template(web(), labels={"podsteward.io/drain": "true"})),
    )
    return Finding(
        f"{stock.load.lost} of {stock.load.sent} requests are lost",
        f"{ours.load.lost} of {ours.load.sent} are lost",
        passed=ours.load.lost == 0 < ours.load.sent and bool(ours.answer),
        remarks=(f"the DELETE was answered: {ours.answer}",),
    )


SCENE = Scene(
    "drain", f"A delete and a rollout, behind a balancer that lags {LAG_SECONDS} s.", _play
)
