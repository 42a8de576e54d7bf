"""`rehearse`, through a balancer that lags."""

import asyncio
import signal
from contextlib import asynccontextmanager

import pytest

from podsteward.runtime.process import running as in_background
from podsteward.sandbox.balancer import Balancer
from podsteward.sandbox.cluster import PODSTEWARD
from podsteward.sandbox.lab import template, until, web
from tests.support.api import DRAINED, as_json, budget, command, marked


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


@asynccontextmanager
async def served(lab, pod, replicas, **spec):
    """The arguments that name a Deployment and its URL."""
    await lab.expose("web")
    await lab.deploy("web", pod, replicas=replicas, **spec)
    balancer = Balancer(
        lab.client, lab.namespace, "app=web", 8080, lag=lambda: 3, hold=False, service="web"
    )
    async with in_background(balancer.run):
        await lab.ready("web", replicas)
        await until("the balancer", lambda: len(balancer.backends) == replicas)
        url = "http://me:secret@{}:{}/?token=secret".format(*balancer.address)
        yield ("rehearse", "deploy/web", "-n", lab.namespace, "--url", url)


async def test_it_asks_first_and_shows_what_stock_loses(sandbox, lab, history):
    async with served(lab, template(web()), 1) as argv:
        asked = await command(sandbox, *argv, exits=2)
        assert "restart all 1 pod" in asked.stderr and "pass --yes" in asked.stderr
        await history.catch_up()
        assert len(history.ever(lambda _: True)) == 1
        done = await command(sandbox, *argv, "--yes", exits=1)
    assert done.stdout.index("Terminating") < done.stdout.rindex("LOST")
    assert "secret" not in asked.stderr + done.stdout + done.stderr


async def test_an_eviction_loses_nothing_with_podsteward_and_obeys_the_budget(sandbox, lab):
    async with served(lab, template(web(), labels=DRAINED), 2) as argv:
        argv += ("--event", "eviction", "--yes")
        result = await as_json(sandbox, *argv)
        assert (result["lost"], result["finished"], result["sent"] > 30) == (0, True, True)
        await budget(lab, "web", 0, maxUnavailable=0)
        assert "disruption budget" in (await command(sandbox, *argv, exits=2)).stderr


async def test_it_refuses_what_is_unsafe_and_ctrl_c_leaves_nothing(sandbox, lab, history):
    slow = {"podsteward.io/drain-check": ":1/"}
    pod = template(web(), labels=DRAINED, annotations=slow)
    async with served(lab, pod, 2, strategy={"type": "Recreate"}) as argv:
        await budget(lab, "web", 1, maxUnavailable=1)
        assert "the budget web allows 1" in (await command(sandbox, *argv, "--yes", exits=2)).stderr
        argv += ("--event", "eviction", "--yes")
        silent = await command(sandbox, *argv, "--url", "http://127.0.0.1:1/", exits=2)
        assert "does not answer" in silent.stderr
        before = await lab.pods("web")
        process = await asyncio.create_subprocess_exec(
            *PODSTEWARD,
            *argv,
            env=sandbox.environment(),
            stderr=asyncio.subprocess.PIPE,
            # A shell's background job ignores it, and so do its children.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        await until("the drain", lambda: any(each.uid in history.ever(marked) for each in before))
        assert "not healthy" in (await command(sandbox, *argv, exits=2)).stderr
        process.send_signal(signal.SIGINT)
        said = (await process.communicate())[1].decode()
    assert "taken back" in said and "Traceback" not in said
    after = await lab.ready("web", 2)
    assert [each.uid for each in after] == [each.uid for each in before] and not any(
        map(marked, after)
    )
