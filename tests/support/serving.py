from contextlib import asynccontextmanager, suppress

from podsteward.kube.errors import Conflict
from podsteward.runtime.process import running
from podsteward.sandbox.balancer import Balancer
from podsteward.sandbox.lab import until
from podsteward.sandbox.load import Load


@asynccontextmanager
async def under_load(lab, app, replicas, *, lag, hold=False, like_aws=False):
    """Steady requests through a lagging balancer, until it has caught up with the block's changes."""
    with suppress(Conflict):  # The test may have made it.
        if like_aws:
            await lab.expose(app)
    service = app if like_aws else ""
    balancer = Balancer(
        lab.client, lab.namespace, f"app={app}", 8080, lag=lag, hold=hold, service=service
    )
    load = Load(balancer)

    async def caught_up():
        return balancer.backends.keys() == {pod.uid for pod in await lab.pods(app) if pod.active}

    async with running(balancer.run):
        load.before = {pod.uid for pod in await lab.ready(app, replicas)}
        await until("the balancer", caught_up)
        async with running(load.run):
            yield load, balancer
            await until("the balancer", caught_up)
