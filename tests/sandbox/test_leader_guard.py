"""The policy that keeps a leader waiting while podsteward is dead.

It needs an API server of its own: one that has seen the policy leave no longer follows StatefulSets
for it (kubernetes issue 130887), and the other tiers remove and add it all the time.
"""

import pytest

from podsteward.kube.resources import STATEFUL_SETS
from podsteward.sandbox.cluster import temporary_sandbox
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import DRAINED, edit, events, kubectl
from tests.support.fixtures import client, history, lab  # noqa: F401
from tests.support.steward import Steward

READY_FOR = 8
AVAILABLE = "--for=jsonpath={.status.availableReplicas}=2"


@pytest.fixture
def sandbox():
    with temporary_sandbox(simulate=True) as sandbox:
        Steward(sandbox).run()
        yield sandbox


async def test_a_parallel_update_waits_for_its_follower_and_ends_without_us(sandbox, lab, history):  # noqa: F811
    pod = template(idle(), labels=DRAINED, annotations={"podsteward.io/stop-last": "role=primary"})
    spec = {"podManagementPolicy": "Parallel", "minReadySeconds": READY_FOR}
    await lab.deploy("db", pod, STATEFUL_SETS, replicas=2, **spec)
    follower, leader = await lab.ready("db", 2)
    await kubectl(sandbox, "-n", lab.namespace, "wait", "sts/db", AVAILABLE, "--timeout=120s")
    await edit(lab.client, leader, labels={"role": "primary"})
    await lab.roll("db", STATEFUL_SETS)
    await history.reaches(follower, lambda pod: pod.terminating)
    await until("the status to show it", lambda: is_counted_out(lab))
    sandbox.daemons.kill("podsteward")

    successor, _ = await lab.ready("db", 2, none_of={follower.uid, leader.uid})
    back = history.when(successor, lambda pod: pod.ready)
    assert history.when(leader, lambda pod: pod.terminating) > back + READY_FOR / 2
    assert any("podsteward-leader" in each["note"] for each in await events(lab, "FailedDelete"))


async def is_counted_out(lab):  # noqa: F811
    status = (await lab.client.get(STATEFUL_SETS.at(lab.namespace, "db"), dict))["status"]
    return status.get("currentReplicas") == 1
