"""The three ways out on real kubelets, with default settings."""

import asyncio

import pytest

from podsteward.kube.resources import DEPLOYMENTS, SERVICES, STATEFUL_SETS
from podsteward.runtime.process import running as in_background
from podsteward.sandbox import etcd
from podsteward.sandbox.lab import restarts, template, until, web
from podsteward.sandbox.load import answers
from tests.support.adoption import AGES, adopted, opt_in
from tests.support.api import budget, gate, hooked, kubectl
from tests.support.serving import under_load

NAME = "kubernetes.io/hostname"


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


@AGES
async def test_an_eviction_and_a_rollout_together_keep_etcds_quorum(lab, history, older):
    await (asyncio.sleep(0) if older else opt_in(lab))
    old = await etcd.deploy(lab, opted_in=False)
    await opt_in(lab)
    await budget(lab, "etcd", 1, maxUnavailable=1)
    await history.restart(ready=3)
    eviction = asyncio.create_task(lab.evict(old[0]))
    await history.reaches(old[0], lambda pod: pod.terminating or gate(pod) == "False")
    await lab.roll("etcd", STATEFUL_SETS)
    await eviction
    new = await lab.ready("etcd", 3, none_of={pod.uid for pod in old})
    await history.catch_up()
    assert min(history.counts(lambda pod: pod.active and pod.ready and not gate(pod))) == 2
    assert await etcd.ask(new[0], "kv/put", {"key": "aw==", "value": "dg=="})


@pytest.mark.parametrize("way", ["sleep", "older", "gate"])
async def test_exec_after_rollout_status_runs_in_the_new_version(sandbox, lab, way):
    server = web(env=[{"name": "VERSION", "value": "old"}])
    await adopted(
        lab, "api", template(hooked(server) if way == "gate" else server), older=way == "older"
    )
    here = ("-n", lab.namespace)
    await kubectl(sandbox, *here, "set", "env", "deploy/api", "VERSION=new")
    await kubectl(sandbox, *here, "rollout", "status", "deploy/api")
    done = await kubectl(sandbox, *here, "exec", "deploy/api", "--", "sh", "-c", "echo $VERSION")
    assert done.stdout == "new\n"


@pytest.mark.alone
async def test_a_rollout_loses_nothing_after_podsteward_has_stopped(steward, lab):
    await adopted(lab, "web", template(web()), older=False, replicas=2)
    steward.stop()
    async with under_load(lab, "web", 2, lag=lambda: 3, like_aws=True) as (load, _):
        await lab.roll("web")
        await lab.ready("web", 2, none_of=load.before)
    assert (load.lost, load.answered > 50) == (0, True)


async def test_a_liveness_restart_waits_only_for_the_sleep(agents, sandbox, lab, history):
    probe = {"exec": {"command": ["test", "!", "-e", "/tmp/wedged"]}, "periodSeconds": 1}
    pod = template(web(livenessProbe=probe | {"timeoutSeconds": 10}))
    victim, _ = await adopted(lab, "web", pod, older=False, replicas=2)
    async with under_load(lab, "web", 2, lag=lambda: 2, like_aws=True) as (load, _):
        await kubectl(
            sandbox, "-n", lab.namespace, "exec", victim.name, "--", "touch", "/tmp/wedged"
        )
        await history.reaches(victim, lambda each: restarts(each) == 1 and each.ready)
    condition = history.first(victim, gate).status.conditions
    assert "PodstewardWithdrawn" in [each.reason for each in condition]  # With no wait before it.
    assert load.lost == 0


class NodeBalancer:
    """Sends to a NodePort of each node whose health port passes, as a cloud's balancer does."""

    def __init__(self, nodes, port, health_port):
        self.nodes, self.port, self.health_port = nodes, port, health_port
        self.healthy, self.outcomes = [], []

    async def poll(self):
        while True:
            passing = await asyncio.gather(*(answers(n, self.health_port) for n in self.nodes))
            if any(passing):  # With none, it keeps the last.
                self.healthy = [node for node, ok in zip(self.nodes, passing, strict=True) if ok]
            await asyncio.sleep(1)

    async def send(self):
        for turn in range(6000):
            self.outcomes.append(await answers(self.healthy[turn % len(self.healthy)], self.port))
            await asyncio.sleep(0.04)


@pytest.mark.parametrize("way", ["sleep", "gate"])
async def test_one_replica_moves_to_another_node_under_a_local_traffic_policy(lab, way):
    await lab.expose("web", type="LoadBalancer", externalTrafficPolicy="Local")
    spec = (await lab.client.get(SERVICES.at(lab.namespace, "web"), dict))["spec"]
    pod = template(hooked(web()) if way == "gate" else web(), nodeSelector={NAME: "node1"})
    (old,) = await adopted(lab, "web", pod, older=False)
    nodes = ["10.77.0.11", "10.77.0.12"]
    balancer = NodeBalancer(nodes, spec["ports"][0]["nodePort"], spec["healthCheckNodePort"])
    async with in_background(balancer.poll):
        await until("kube-proxy", lambda: answers(nodes[0], balancer.port))
        await until("the balancer", lambda: balancer.healthy == nodes[:1])
        async with in_background(balancer.send):
            moved = {"spec": {"template": {"spec": {"nodeSelector": {NAME: "node2"}}}}}
            await lab.client.patch(DEPLOYMENTS.at(lab.namespace, "web"), moved)
            await lab.ready("web", 1, none_of={old.uid})
            await until("the balancer", lambda: balancer.healthy == nodes[1:])
    assert all(balancer.outcomes) and len(balancer.outcomes) > 20
