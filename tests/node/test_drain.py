"""No request is lost, behind a balancer that lags and with a server that exits at once."""

import asyncio
import random

import pytest

from podsteward.core import traffic
from podsteward.kube.resources import (
    DAEMON_SETS,
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    NODES,
    SERVICES,
    STATEFUL_SETS,
)
from podsteward.sandbox.lab import restarts, template, until, web
from podsteward.sandbox.load import answers
from tests.support.api import (
    DRAINED,
    PROBED,
    PROTECTOR,
    delete_once,
    edit,
    gate,
    hooked,
    kubectl,
    ready_pod,
    refused,
    scale,
)
from tests.support.serving import under_load


def lag():
    return 2


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


def server(labels=DRAINED, **spec):
    return template(hooked(web()), labels=labels, **spec)


def assert_nothing_lost(load):
    assert (load.lost, load.answered > 50) == (0, True)


async def test_the_same_set_up_loses_requests_on_stock_kubernetes(lab):
    await lab.deploy("web", server({}), replicas=2)
    async with under_load(lab, "web", 2, lag=lambda: 5) as (load, _):
        await scale(lab, DEPLOYMENTS, "web", 1)
        await lab.ready("web", 1)
    assert load.lost > 0


async def test_an_update_of_each_kind_of_workload(lab, history):
    async def update(kind):
        app, size = kind.kind.lower(), {} if kind is DAEMON_SETS else {"replicas": 2}
        await lab.deploy(app, server(), kind, **size)
        async with under_load(lab, app, 2, lag=lag) as (load, _):
            await together.wait()
            await history.restart(ready=6)
            await together.wait()
            await lab.roll(app, kind)
            await lab.ready(app, 2, none_of=load.before)
        assert_nothing_lost(load)
        serving = history.counts(lambda p: p.labels["app"] == app and p.ready and gate(p) == "True")
        assert min(serving) >= 1, app

    together = asyncio.Barrier(3)
    async with asyncio.TaskGroup() as updates:
        for kind in (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS):
            updates.create_task(update(kind))


async def test_a_rollout_behind_aws_and_gke_with_and_without_the_gate(lab, history):
    async def roll(app, labels):
        await lab.deploy(
            app, server(labels), replicas=2, strategy={"rollingUpdate": {"maxSurge": 2}}
        )
        async with under_load(lab, app, 2, lag=lambda: 3, like_aws=True) as (load, _):
            for pod in await lab.pods(app):
                assert traffic.has_gate(pod) == bool(labels)
                await edit(lab.client, pod, labels=DRAINED)
            await lab.roll(app)
            await lab.ready(app, 2, none_of=load.before)
        assert_nothing_lost(load)

    await asyncio.gather(roll("gated", DRAINED), roll("older", {}))


async def test_the_only_pod_answers_through_its_cluster_ip_all_through_its_drain(lab, history):
    await lab.expose("web")
    pod = await ready_pod(lab, "web", server())
    address = (await lab.client.get(SERVICES.at(lab.namespace, "web"), dict))["spec"]["clusterIP"]
    await until("kube-proxy", lambda: answers(address, 8080))
    await edit(lab.client, pod, finalizers=[PROTECTOR])
    await refused(delete_once(lab.client, pod))
    outcomes = []
    while len(outcomes) < 40 or history.now(pod).ready:
        outcomes.append(await answers(address, 8080))
        await asyncio.sleep(0.1)
    await edit(lab.client, pod, finalizers=[])
    assert all(outcomes)


async def test_a_scale_down_of_six_to_four(lab, history):
    await lab.deploy("web", server(), replicas=6)
    async with under_load(lab, "web", 6, lag=lag) as (load, _):
        await scale(lab, DEPLOYMENTS, "web", 4)
        await lab.ready("web", 4)
    assert_nothing_lost(load)
    await history.catch_up()
    assert history.ever(lambda _: True) == load.before
    assert len(history.ever(lambda pod: gate(pod) == "False")) == 2


@pytest.mark.alone
async def test_kubectl_drain_with_disruption_budgets_and_single_replicas(sandbox, lab, history):
    apart = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
    }
    for app, kind, replicas in (("web", DEPLOYMENTS, 4), ("db", STATEFUL_SETS, 2)):
        selector = {"matchLabels": {"app": app}}
        await lab.deploy(
            app,
            server(topologySpreadConstraints=[apart | {"labelSelector": selector}]),
            kind,
            replicas=replicas,
        )
        await lab.create(DISRUPTION_BUDGETS, app, spec={"selector": selector, "maxUnavailable": 1})
    first = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node1"]}]}
    choice = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": first}]
    }
    slow = web(env=[{"name": "START_SECONDS", "value": "5"}])
    for app in ("single", "pinned"):
        await lab.deploy(app, template(slow, labels=DRAINED, affinity={"nodeAffinity": choice}))
    await lab.create(
        DISRUPTION_BUDGETS,
        "pinned",
        spec={"selector": {"matchLabels": {"app": "pinned"}}, "minAvailable": 1},
    )
    async with (
        under_load(lab, "web", 4, lag=lag) as (web_load, _),
        under_load(lab, "db", 2, lag=lag) as (db_load, _),
        under_load(lab, "single", 1, lag=lag, like_aws=True) as (single_load, _),
    ):
        await lab.ready("pinned", 1)
        await history.restart(ready=8)
        doomed = {pod.uid for pod in history.pods if pod.spec.node_name == "node1"}
        try:
            await kubectl(
                sandbox,
                "drain",
                "node1",
                "--pod-selector=podsteward.io/drain=true",
                "--force",
                "--ignore-daemonsets",
                "--delete-emptydir-data",
            )
            await asyncio.gather(
                lab.ready("web", 4, none_of=doomed), lab.ready("db", 2, none_of=doomed)
            )
        finally:
            await lab.client.patch(NODES.at(name="node1"), {"spec": {"unschedulable": False}})
    assert_nothing_lost(web_load)
    assert_nothing_lost(db_load)
    assert_nothing_lost(single_load)
    await history.catch_up()
    assert min(history.counts(lambda pod: pod.ready and pod.labels["app"] == "pinned")) == 1
    assert len(doomed) == 5 and history.ever(lambda pod: pod.terminating) == doomed
    assert min(history.counts(lambda pod: pod.ready and pod.labels["app"] == "web")) == 3


async def test_a_balancer_that_holds_a_finalizer_for_1_to_20_seconds_is_waited_for(lab, history):
    lags = random.Random(4)
    pod = server()
    pod["metadata"]["annotations"] = {"podsteward.io/drain-seconds": "0"}
    await lab.deploy("web", pod, replicas=4, strategy={"rollingUpdate": {"maxSurge": "100%"}})
    async with under_load(lab, "web", 4, lag=lambda: lags.uniform(1, 20), hold=True) as (
        load,
        balancer,
    ):
        await history.catch_up()
        old = list(history.pods)
        await lab.roll("web")
        new = await lab.ready("web", 4, none_of=load.before)
    for each in new:
        await edit(lab.client, each, finalizers=[])
    assert_nothing_lost(load)
    await history.catch_up()
    for each in old:
        assert (
            history.when(each, lambda pod: pod.terminating)
            > balancer.released[each.uid].timestamp()
        )


async def test_a_liveness_restart_of_a_pod_with_no_gate(agents, sandbox, lab, history):
    pod = server(PROBED)
    pod["spec"]["containers"][0]["livenessProbe"] = {
        "exec": {"command": ["test", "!", "-e", "/tmp/wedged"]},
        "periodSeconds": 1,
        "timeoutSeconds": 10,
    }
    await lab.deploy("web", pod, replicas=2)
    async with under_load(lab, "web", 2, lag=lag, like_aws=True) as (load, _):
        await edit(lab.client, victim := next(iter(history.pods)), labels=DRAINED)
        await kubectl(
            sandbox, "-n", lab.namespace, "exec", victim.name, "--", "touch", "/tmp/wedged"
        )
        await history.reaches(victim, lambda each: restarts(each) == 1 and each.ready)
    assert_nothing_lost(load)
