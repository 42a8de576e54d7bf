"""The policy that keeps a leader waiting while podsteward is dead.

It needs an API server of its own: one that has seen the policy leave no longer follows StatefulSets
for it (kubernetes issue 130887), and the other tiers remove and add it all the time.
"""

import pytest

from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import STATEFUL_SETS
from podsteward.sandbox.cluster import temporary_sandbox
from podsteward.sandbox.lab import template, until, web
from tests.support.api import DRAINED, as_user, edit
from tests.support.fixtures import client, history, lab  # noqa: F401
from tests.support.steward import Steward


@pytest.fixture
def sandbox():
    with temporary_sandbox(simulate=True) as sandbox:
        Steward(sandbox).run()
        yield sandbox


async def test_a_parallel_update_waits_for_its_follower_and_ends_without_us(sandbox, lab, history):  # noqa: F811
    slow = web(env=[{"name": "START_SECONDS", "value": "5"}])
    pod = template(slow, labels=DRAINED, annotations={"podsteward.io/stop-last": "role=primary"})
    await lab.deploy("db", pod, STATEFUL_SETS, replicas=2, podManagementPolicy="Parallel")
    follower, leader = await lab.ready("db", 2)
    await edit(lab.client, leader, labels={"role": "primary"})
    with pytest.raises(Forbidden, match="only podsteward sets"):
        async with as_user(sandbox, lab, "author", ("", "pods", "patch")) as author:
            await edit(author, leader, labels={"podsteward.io/spared": "1.9.0.0"})
    await lab.roll("db", STATEFUL_SETS)
    await history.reaches(follower, lambda pod: pod.terminating)
    await until("the status to show it", lambda: is_counted_out(lab))
    sandbox.daemons.kill("podsteward")

    successor, _ = await lab.ready("db", 2, none_of={follower.uid, leader.uid})
    await history.catch_up()
    back = history.when(successor, lambda pod: pod.ready)
    assert history.when(leader, lambda pod: pod.terminating) > back


async def is_counted_out(lab):  # noqa: F811
    status = (await lab.client.get(STATEFUL_SETS.at(lab.namespace, "db"), dict))["status"]
    return status.get("currentReplicas") == 1
