"""Who is stopped, and how clients are sent away, on real kubelets with default settings."""

import asyncio
from pathlib import Path

import aiohttp
import pytest

from podsteward.kube.resources import DEPLOYMENTS, SERVICES, STATEFUL_SETS
from podsteward.runtime.process import running as in_background
from podsteward.sandbox import etcd
from podsteward.sandbox.demo.order import ASKING, etcd_update
from podsteward.sandbox.lab import restarts, template, until, web
from podsteward.sandbox.load import answers
from tests.node.test_quiet import SERVER
from tests.support.api import (
    DRAINED,
    PROBED,
    command,
    delete_once,
    event,
    events,
    kubectl,
    marked,
    ready_pod,
    refused,
    scale,
)
from tests.support.rollouts import rollout
from tests.support.serving import under_load
from tests.support.steward import free_the_lease

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


async def test_ten_workers_go_to_five_and_no_task_is_interrupted(sandbox, lab, history):
    await kubectl(sandbox, "-n", lab.namespace, "apply", "-f", EXAMPLES / "workers.yaml")
    busy = (await lab.ready("workers", 10))[:5]
    for pod in busy:
        assert await answers(pod.status.pod_ip, 8080, "/work/600")
    await scale(lab, DEPLOYMENTS, "workers", 5)
    assert {pod.uid for pod in await lab.ready("workers", 5)} == {pod.uid for pod in busy}
    await history.catch_up()
    assert history.ever(marked).isdisjoint(pod.uid for pod in busy)


@pytest.mark.alone  # An etcd that is short of CPU holds elections of its own.
async def test_etcd_is_updated_with_one_change_of_leader_wherever_that_sat(lab):
    updates = (etcd_update(lab, opted_in=True, leader=each) for each in range(3))
    assert await asyncio.gather(*updates) == [etcd.Update(1, 2)] * 3


@pytest.mark.alone
async def test_a_custom_kinds_only_pod_survives_a_node_drain(agents, sandbox, lab, history):
    slow = web(env=[{"name": "START_SECONDS", "value": "3"}])
    (old,) = await rollout(lab, "web", template(slow, labels=DRAINED | PROBED), 1)
    await command(sandbox, "restart", "-n", lab.namespace, "rollout/web")
    await history.reaches(old, lambda pod: restarts(pod) == 1 and pod.ready)
    try:
        async with under_load(lab, "web", 1, lag=lambda: 2, like_aws=True) as (load, _):
            await kubectl(sandbox, "drain", old.spec.node_name, "--pod-selector=app=web")
            await lab.ready("web", 1, none_of={old.uid})
    finally:
        await kubectl(sandbox, "uncordon", old.spec.node_name)
    assert (load.lost, load.answered > 50) == (0, True)


@pytest.mark.alone
async def test_when_podsteward_is_killed_in_the_middle_each_ends_as_on_stock(sandbox, lab, history):
    await lab.deploy("workers", template(web(), **ASKING), replicas=4)
    slow = web(env=[{"name": "START_SECONDS", "value": "10"}])
    (single,) = await rollout(lab, "single", template(slow, labels=DRAINED), 1)
    members, workers = await etcd.deploy(lab, opted_in=True), await lab.ready("workers", 4)
    await etcd.make_leader(members, members[2])
    for pod in workers[1:]:
        await answers(pod.status.pod_ip, 8080, "/work/600")
    eviction = asyncio.create_task(lab.evict(single))
    await event(lab, "ReplacingFirst")
    await lab.roll("etcd", STATEFUL_SETS)
    await history.reaches(members[1], marked)
    await scale(lab, DEPLOYMENTS, "workers", 1)
    await history.reaches(workers[0], lambda pod: pod.terminating or marked(pod) or _chosen(pod))
    sandbox.daemons.kill("podsteward")
    await eviction
    await lab.ready("workers", 1)
    await lab.ready("single", 1, none_of={single.uid})
    new = await lab.ready("etcd", 3, none_of={pod.uid for pod in members})
    assert await etcd.ask(new[0], "kv/put", {"key": "aw==", "value": "dg=="})
    await free_the_lease(lab.client)


def _chosen(pod):
    return "podsteward.io/drain-turn" in pod.annotations


async def keep_asking(url, outcomes):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session:
        for _ in range(1200):
            async with session.get(url) as reply:
                outcomes.append(reply.headers.get("Connection", "keep-alive"))
            await asyncio.sleep(0.2)


async def test_an_app_that_reads_its_file_sends_a_keep_alive_client_away(
    agents, sandbox, lab, history
):
    await kubectl(sandbox, "-n", lab.namespace, "apply", "-f", EXAMPLES / "keep-alive.yaml")
    old, outcomes = await lab.ready("api", 2), []
    address = (await lab.client.get(SERVICES.at(lab.namespace, "api"), dict))["spec"]["clusterIP"]
    await until("kube-proxy", lambda: answers(address, 8080))
    async with in_background(lambda: keep_asking(f"http://{address}:8080/", outcomes)):
        await until("some requests", lambda: len(outcomes) > 3)
        await lab.roll("api")
        await lab.ready("api", 2, none_of={pod.uid for pod in old})
    assert (outcomes[0], outcomes[-1]) == ("keep-alive", "keep-alive") and "close" in outcomes
    assert await events(lab, "ConnectionsKept") == await events(lab, "DrainDeadlineExceeded") == []


async def test_a_client_that_never_leaves_does_not_use_up_the_deadline(agents, lab, history):
    pod = template(
        web(command=["python3", "-c", SERVER]),
        labels=DRAINED,
        annotations={"podsteward.io/drain-until": "quiet"},
    )
    pod, outcomes = await ready_pod(lab, "api", pod), []
    asking = asyncio.create_task(keep_asking(f"http://{pod.status.pod_ip}:8080/", outcomes))
    await until("some requests", lambda: len(outcomes) > 3)
    await refused(delete_once(lab.client, pod))
    await history.gone(pod)
    await asyncio.gather(asking, return_exceptions=True)
    assert "1 connection still in use" in (await event(lab, "ConnectionsKept"))["note"]
    assert await events(lab, "DrainDeadlineExceeded") == []


@pytest.mark.alone  # Its 20 s run from admission, and a busy kubelet could use them up.
async def test_a_gang_that_is_stopped_at_its_limit_has_saved_its_checkpoint(sandbox, lab):
    example = ("-n", lab.namespace, "-f", EXAMPLES / "checkpoint.yaml")
    await kubectl(sandbox, "create", *example)
    old = await lab.ready("train", 2)
    await kubectl(sandbox, "wait", *example, "--for=condition=Failed", "--timeout=120s")
    await kubectl(sandbox, "replace", "--force", *example)
    new, _ = await lab.ready("train", 2, none_of={pod.uid for pod in old})

    async def said():
        return (await kubectl(sandbox, "logs", "-n", lab.namespace, new.name)).stdout.split()

    assert int((await until("its first line", said))[3]) > 0
