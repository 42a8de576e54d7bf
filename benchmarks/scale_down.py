"""What a large scale-down costs a Deployment that never opted in."""

import asyncio
import time

from podsteward.kube.resources import DEPLOYMENTS
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import DRAINED, LISTED, events, hooked, metric, scale
from tests.support.history import History

APPS, BEFORE, AFTER, NEIGHBOURS = 8, 30, 5, 10
NODES = 4
SLEEP = {"preStop": {"sleep": {"seconds": 20}}}
LEAVING = APPS * (BEFORE - AFTER)


async def _side(lab, steward, history, name, labels, container):
    apps, slow = [f"{name}{n}" for n in range(APPS)], {"podsteward.io/drain-seconds": "20"}
    for app in apps:
        await lab.expose(app)
        await lab.deploy(
            app,
            template(
                container,
                labels=labels,
                annotations=LISTED | slow,
                terminationGracePeriodSeconds=30,
            ),
            replicas=BEFORE,
        )
    await lab.deploy(f"{name}-neighbour", template(idle()), replicas=0)
    await until("the pods", lambda: sum(pod.ready for pod in history.pods) == APPS * BEFORE, 300)
    await asyncio.sleep(10)  # For the ReplicaSet controller's rate limit to recover.

    started = time.monotonic()
    await asyncio.gather(*(scale(lab, DEPLOYMENTS, app, AFTER) for app in apps))
    await asyncio.sleep(1)
    await scale(lab, DEPLOYMENTS, f"{name}-neighbour", NEIGHBOURS)
    await until(
        "the neighbour's pods",
        lambda: sum("neighbour" in p.name for p in history.pods) == NEIGHBOURS,
        300,
    )
    waited = time.monotonic() - started - 1
    await until("the old pods to go", lambda: len(history.pods) == APPS * AFTER + NEIGHBOURS, 300)
    took = time.monotonic() - started
    reviews = await metric(
        steward.metrics["podsteward"], "podsteward_admission_decisions_total", decision="deny"
    )
    print(
        f"  {name}: the neighbour waited {waited:.1f} s for its pods; all gone after {took:.0f} s; "
        f"{reviews / LEAVING:.2f} refusals a pod; {len(await events(lab, 'FailedDelete'))} FailedDelete"
    )
    await lab.client.delete(DEPLOYMENTS.at(lab.namespace))
    await until("every pod to go", lambda: not len(history.pods), 300)


async def neighbour(lab, steward):
    steward.run()
    async with History.of(lab) as history:
        await _side(lab, steward, history, "sleep", {}, idle(lifecycle=SLEEP))
        await _side(lab, steward, history, "podsteward", DRAINED, idle())
        await _side(lab, steward, history, "gated", DRAINED, hooked())
