"""No request is lost, behind a balancer that lags and with a server that exits at once."""

import asyncio
import random

import pytest

from podsteward.kube.resources import (
    DAEMON_SETS,
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    NODES,
    STATEFUL_SETS,
)
from podsteward.sandbox.lab import restarts, template, web
from tests.support.api import DRAINED, PROBED, edit, gate, kubectl, scale
from tests.support.serving import under_load


def lag():
    return 2


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


def server(labels=DRAINED, **spec):
    return template(web(), labels=labels, **spec)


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


async def test_a_scale_down_of_six_to_four(lab, history):
    await lab.deploy("web", server(), replicas=6)
    async with under_load(lab, "web", 6, lag=lag) as (load, _):
        await scale(lab, DEPLOYMENTS, "web", 4)
        await lab.ready("web", 4)
    assert_nothing_lost(load)
    assert history.ever(lambda _: True) == load.before
    assert len(history.ever(lambda pod: gate(pod) == "False")) == 2


@pytest.mark.alone
async def test_kubectl_drain_with_disruption_budgets(sandbox, lab, history):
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
    async with (
        under_load(lab, "web", 4, lag=lag) as (web_load, _),
        under_load(lab, "db", 2, lag=lag) as (db_load, _),
    ):
        await history.restart(ready=6)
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
    assert len(doomed) == 3 and history.ever(lambda pod: pod.terminating) == doomed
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
        old = list(history.pods)
        await lab.roll("web")
        new = await lab.ready("web", 4, none_of=load.before)
    for each in new:
        await edit(lab.client, each, finalizers=[])
    assert_nothing_lost(load)
    for each in old:
        assert (
            history.when(each, lambda pod: pod.terminating)
            > balancer.released[each.uid].timestamp()
        )


async def test_a_liveness_restart(agents, sandbox, lab, history):
    pod = server(DRAINED | PROBED)
    pod["spec"]["containers"][0]["livenessProbe"] = {
        "exec": {"command": ["test", "!", "-e", "/tmp/wedged"]},
        "periodSeconds": 1,
        "timeoutSeconds": 10,
    }
    await lab.deploy("web", pod, replicas=2)
    async with under_load(lab, "web", 2, lag=lag) as (load, _):
        victim = next(iter(history.pods))
        await kubectl(
            sandbox, "-n", lab.namespace, "exec", victim.name, "--", "touch", "/tmp/wedged"
        )
        await history.reaches(victim, lambda each: restarts(each) == 1 and each.ready)
    assert_nothing_lost(load)
