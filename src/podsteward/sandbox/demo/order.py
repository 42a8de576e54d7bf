"""The demo's scene for the order in which pods are stopped."""

import asyncio

from podsteward.core.objects import Json
from podsteward.core.text import counted
from podsteward.kube.resources import DEPLOYMENTS
from podsteward.sandbox import etcd
from podsteward.sandbox.demo.scene import Finding, Scene
from podsteward.sandbox.lab import Lab, template, web
from podsteward.sandbox.layout import Layout
from podsteward.sandbox.load import answers

WORKERS, BUSY = 10, 5
ASKING: Json = {
    "labels": {"podsteward.io/drain": "true"},
    "annotations": {"podsteward.io/stop-last-check": ":8080/busy"},
}


async def tasks_interrupted(lab: Lab, app: str, metadata: Json) -> int:
    """Scale workers down to the number that are busy, and count the busy ones that were stopped."""
    await lab.deploy(app, template(web(), **metadata), replicas=WORKERS)
    busy = (await lab.ready(app, WORKERS))[:BUSY]  # By their names, which are random.
    for pod in busy:
        await answers(pod.status.pod_ip, 8080, "/work/3600")
    await lab.client.patch(DEPLOYMENTS.at(lab.namespace, app), {"spec": {"replicas": BUSY}})
    left = {pod.uid for pod in await lab.ready(app, BUSY)}
    await lab.client.delete(DEPLOYMENTS.at(lab.namespace, app))
    return sum(pod.uid not in left for pod in busy)


async def etcd_update(beside: Lab, *, opted_in: bool, leader: int = 2) -> etcd.Update:
    """Update an etcd in a namespace of its own, from the given leader."""
    side = "ours" if opted_in else "stock"
    lab = await Lab.open(beside.client, f"{beside.namespace}-{side}-{leader}")
    try:
        members = await etcd.deploy(lab, opted_in=opted_in)
        await etcd.make_leader(members, members[leader])
        return await etcd.roll(lab, members)
    finally:
        await lab.close()


async def _play(lab: Lab, layout: Layout) -> Finding:
    lost = [await tasks_interrupted(lab, *each) for each in (("stock", {}), ("ours", ASKING))]
    stock, ours = (f"{each} of {BUSY} tasks are interrupted" for each in lost)
    if not layout.real:
        return Finding(stock, ours, lost[1] == 0, ("etcd is left out, as it needs real nodes",))
    updates = await asyncio.gather(*(etcd_update(lab, opted_in=each) for each in (False, True)))
    changes = [f"; etcd changes its leader {counted(each.elections, 'time')}" for each in updates]
    passed = (lost[1], updates[1].elections, updates[1].fewest_up) == (0, 1, 2)
    return Finding(stock + changes[0], ours + changes[1], passed)


SCENE = Scene(
    "order", f"{WORKERS} workers go to {BUSY} while {BUSY} are busy, and an etcd is updated.", _play
)
