"""Every feature, while the roles' clocks are minutes apart from each other and from the nodes'."""

import asyncio
import subprocess
import time

import pytest

from podsteward.kube.resources import JOBS, PODS
from podsteward.sandbox import stewards
from podsteward.sandbox.cluster import PODSTEWARD
from podsteward.sandbox.consul import mesh_config
from podsteward.sandbox.demo.mesh import meshed
from podsteward.sandbox.lab import idle, restarts, template, until
from tests.node.test_liveness import wedged_once
from tests.support.api import DRAINED, command, events, evict, hooked, refused
from tests.support.consul import Admin, version_is_known

pytestmark = pytest.mark.alone


def skewed(seconds):
    """The environment in which a program's wall clock is so many seconds ahead."""
    ask = ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    library = subprocess.check_output(ask, text=True).strip()
    return {"LD_PRELOAD": library, "FAKETIME": f"{seconds:+}", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}


@pytest.mark.parametrize("skew", [120, -120], ids=["controller-ahead", "controller-behind"])
async def test_every_feature_works(steward, sandbox, lab, history, monkeypatch, skew):
    def start_with(seconds):
        prefix = ["env", *map("=".join, skewed(seconds).items())]
        shown = subprocess.check_output([*prefix, "date", "+%s"])
        assert abs(int(shown) - time.time() - seconds) < 60
        monkeypatch.setattr(stewards, "PODSTEWARD", [*prefix, *PODSTEWARD])

    sandbox.load_mesh_images()
    mesh = mesh_config(sandbox.layout)
    steward.stop_agents()
    start_with(-skew)
    async with steward.webhook_alone(lab.client, mesh=mesh), Admin(mesh) as consul:
        steward.agents()
        start_with(skew)
        async with steward.controller_behind_proxy(mesh=mesh):
            await version_is_known(lab)
            await asyncio.gather(
                liveness(sandbox, lab, history, skew),
                drain(lab, history, "deleted"),
                drain(lab, history, "evicted"),
                gang(lab),
                registration(lab, consul),
            )
    steward.stop_agents()


async def liveness(sandbox, lab, history, skew):
    await lab.create(PODS, "wedged", **wedged_once())
    await until("the restart", lambda: any(map(restarts, history.pods)))
    assert not await events(lab, "RestartingAlone") and not await events(lab, "NoLivenessAgent")
    await command(sandbox, "check", "--only=agents", "--only=leader", env=skewed(skew))
    await command(sandbox, "restart", "-n", lab.namespace, "wedged", env=skewed(-skew))


async def drain(lab, history, how):
    await lab.deploy(how, template(hooked(), labels=DRAINED), replicas=2)
    await lab.expose(how)
    old, start = await lab.ready(how, 2), time.monotonic()
    if how == "evicted":
        await refused(evict(lab.client, old[0]))
    else:
        await lab.roll(how)
    await history.reaches(old[0], lambda pod: pod.terminating)
    assert time.monotonic() - start >= 5
    assert not history.first(old[0], lambda pod: pod.terminating).ready
    assert not await events(lab, "DrainDeadlineExceeded")


async def gang(lab):
    member = template(
        idle(), annotations={"scheduling.volcano.sh/group-min-member": "2"}, restartPolicy="Never"
    )
    await lab.deploy("gang", member, JOBS, parallelism=2)
    await lab.ready("gang", 2)
    assert not await events(lab, "RolledBack")


async def registration(lab, consul):
    await lab.deploy("api", meshed(idle(), "api", labels=DRAINED))
    (pod,) = await lab.ready("api", 1)
    await consul.holds(lab.namespace, f"{pod.name}-api")
    await lab.client.within(60).delete(PODS.at(*pod.key))
    (successor,) = await lab.ready("api", 1, none_of={pod.uid})
    await consul.holds(lab.namespace, f"{successor.name}-api")
