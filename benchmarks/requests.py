"""Lost requests and rollout time: stock, a preStop sleep, and podsteward, side by side."""

import asyncio
import random
import time
from contextlib import suppress

from podsteward.kube.errors import TooManyRequests
from podsteward.kube.resources import PODS
from podsteward.sandbox.lab import template, web
from tests.support.api import DRAINED, gate, ready_pod
from tests.support.history import History
from tests.support.serving import under_load

REPLICAS, ROLLOUTS = 4, 2
NO_MINIMUM, QUIET = {"podsteward.io/drain-seconds": "0"}, {"podsteward.io/drain-until": "quiet"}


async def _side(lab, history, app, pod, *, lag, hold):
    await lab.deploy(app, pod, replicas=REPLICAS)
    async with under_load(lab, app, REPLICAS, lag=lag, hold=hold, like_aws=not hold) as (
        load,
        balancer,
    ):
        started, old = time.monotonic(), []
        for _ in range(ROLLOUTS):
            old += await lab.pods(app)
            await lab.roll(app)
            await lab.ready(app, REPLICAS, none_of={each.uid for each in old})
        took = (time.monotonic() - started) / ROLLOUTS
    print(f"  {app}: {load.lost} of {load.sent} lost, {took:.0f} s a rollout")
    if hold:
        waits = [
            history.when(p, lambda each: each.terminating) - balancer.released[p.uid].timestamp()
            for p in old
        ]
        opens = [
            history.when(p, lambda each: gate(each) == "True") - history.when(p, lambda _: True)
            for p in old
        ]
        print(
            f"    from release to deletion at most {max(waits):.2f} s; "
            f"from creation to an open gate at most {max(opens):.2f} s"
        )


async def _compare(lab, steward, *, lags, sleeps, hold=False, timing=None):
    steward.run()
    sides = {"stock": template(web())}
    for seconds in sleeps:
        hook = {"preStop": {"sleep": {"seconds": seconds}}}
        sides[f"sleep-{seconds}"] = template(web(lifecycle=hook), terminationGracePeriodSeconds=30)
    sides["podsteward"] = template(web(), labels=DRAINED, annotations=timing)
    async with History.of(lab) as history:
        await asyncio.gather(
            *(
                _side(lab, history, app, pod, lag=lags(), hold=hold and app == "podsteward")
                for app, pod in sides.items()
            )
        )


async def fixed_lag(lab, steward):
    """A balancer that lags 3 s and says nothing."""
    await _compare(lab, steward, lags=lambda: lambda: 3, sleeps=[5])


def _random_lags():
    chance = random.Random(1)
    return lambda: chance.uniform(1, 20)


async def random_lag(lab, steward):
    """A balancer that takes 1 to 20 s, the same draws for each side, and holds a finalizer."""
    await _compare(lab, steward, lags=_random_lags, sleeps=[5, 21], hold=True, timing=NO_MINIMUM)


async def silent_lag(lab, steward):
    """The same balancer, but it says nothing. The longest of these draws is 17.1 s."""
    steward.agents()
    await _compare(lab, steward, lags=_random_lags, sleeps=[16, 18, 20], timing=NO_MINIMUM | QUIET)


async def idle_pod(lab, steward):
    """From the DELETE of a pod that has only probes, which waits for quiet, to its deletion."""
    steward.run()
    steward.agents()
    probed = web(readinessProbe={"httpGet": {"port": 8080}, "periodSeconds": 1})
    async with History.of(lab) as history:
        for name, delete in (
            ("retries", lab.client.delete),
            ("leaves", lab.client.within(60).delete),
        ):
            waits = []
            for number in range(5):
                pod = await ready_pod(
                    lab, f"{name}{number}", template(probed, labels=DRAINED, annotations=QUIET)
                )
                await asyncio.sleep(number / 5)  # Kubernetes cuts times to whole seconds.
                started = time.time()
                with suppress(TooManyRequests):
                    await delete(PODS.at(*pod.key))
                await history.gone(pod)
                waits.append(history.when(pod, lambda each: each.terminating) - started - 5)
            print(
                f"  a caller that {name}: {min(waits):.1f} to {max(waits):.1f} s after drain-seconds"
            )
