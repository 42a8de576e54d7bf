"""The first hour: scan a cluster, label a namespace, and lose nothing in the first rollout."""

import asyncio

from podsteward.core import traffic
from podsteward.sandbox.lab import restarts, web
from tests.support.api import as_json, kubectl, shell
from tests.support.planted import FINDINGS, create_all, planted
from tests.support.serving import under_load


async def test_scan_label_and_roll(steward, agents, sandbox, lab, history):
    async def scan():
        return (await as_json(sandbox, "scan", "-n", lab.namespace))["findings"]

    steward.run_as_usual()
    await create_all(lab, planted(web))
    sizes = {"drops": 2, "single": 1, "pinned": 1, "storm": 2}
    before = [pod for app, count in sizes.items() for pod in await lab.ready(app, count)]
    assert [(each["risk"], each["name"]) for each in await scan()] == FINDINGS

    await kubectl(
        sandbox,
        "label",
        "namespace",
        lab.namespace,
        "podsteward.io/drain=true",
        "podsteward.io/liveness=true",
    )
    left = await scan()
    assert [each["risk"] for each in left] == ["BlocksAutoscaler", "RestartStorm", "PartialStart"]
    await history.catch_up()
    assert [history.now(pod).preconditions for pod in before] == [
        pod.preconditions for pod in before
    ]

    async with under_load(lab, "drops", 2, lag=lambda: 3, like_aws=True) as (load, _):
        await asyncio.gather(
            lab.roll("drops"), *(shell(sandbox, each["remedy"]) for each in left[:2])
        )
        await lab.ready("drops", 2, none_of=load.before)
    assert (load.lost, load.answered > 50) == (0, True)
    await lab.ready("storm", 2, none_of={pod.uid for pod in before})
    assert [each["risk"] for each in await scan()] == ["PartialStart"]
    assert not history.ever(traffic.has_gate) and not history.ever(restarts)
