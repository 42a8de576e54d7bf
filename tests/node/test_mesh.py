"""Real proxies in real pods, and mTLS between them."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from podsteward.features.mesh.consul import route
from podsteward.kube.resources import DAEMON_SETS, JOBS, PODS, SERVICE_ACCOUNTS
from podsteward.runtime.process import running
from podsteward.sandbox.consul import CONSUL_IMAGE
from podsteward.sandbox.demo.mesh import meshed, set_intention
from podsteward.sandbox.lab import idle, template, until, web
from podsteward.sandbox.load import answers
from tests.support.api import DRAINED
from tests.support.consul import Admin, C, agent_config, secured_consul, service


@asynccontextmanager
async def consul_with_agents(steward, sandbox, lab):
    """Client agents as consul-k8s runs them: a DaemonSet that keeps its data in an emptyDir."""
    config = agent_config(sandbox.layout) | {"data_dir": "/tmp/data", "client_addr": "0.0.0.0"}
    script = 'echo "$0" > /tmp/c.json; exec consul agent -config-file=/tmp/c.json -bind=$(HOST_IP)'
    agent = {
        "name": "consul",
        "image": CONSUL_IMAGE,
        "command": ["sh", "-c", script, json.dumps(config)],
        "env": [{"name": "HOST_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}],
        "readinessProbe": {
            "httpGet": {"path": "/v1/status/leader", "port": 8500},
            "periodSeconds": 1,
        },
    }
    pod = template(agent, labels={"component": "client"}, hostNetwork=True)
    await lab.deploy("consul", pod, DAEMON_SETS)
    steward.run_as_usual()
    async with Admin(steward.usual["mesh"]) as consul:
        yield consul


@asynccontextmanager
async def consul_with_acls(steward, sandbox, lab):
    async with secured_consul(sandbox, lab) as consul:
        steward.run(mesh=consul.mesh)
        yield consul
        steward.stop()


class Calls:
    """A steady stream through the client pod's own upstream."""

    def __init__(self, client):
        self.client, self.outcomes = client, []

    def once(self):
        return answers(self.client.status.pod_ip, 8080, "/via/1234")

    async def fails(self):
        return not any([await self.once() for _ in range(5)])

    async def run(self):
        for _ in range(6000):
            self.outcomes.append(await self.once())
            await asyncio.sleep(0.04)


@pytest.mark.parametrize(
    "setting",
    [
        consul_with_agents,
        pytest.param(consul_with_acls, marks=[pytest.mark.alone, pytest.mark.slow]),
    ],
    ids=["agent", "catalog"],
)
async def test_mtls_intentions_a_job_and_a_rollout(steward, sandbox, lab, setting):
    sandbox.load_mesh_images()
    async with setting(steward, sandbox, lab) as consul:
        for name in ("api", "shop", "report"):
            await lab.create(SERVICE_ACCOUNTS, name)
        await set_intention(consul, "*", "api", "allow")
        await service(lab, "api", "api")
        # Named by its Service.
        quick = {"podsteward.io/drain-seconds": "1"}
        server = meshed(web(), "", labels=DRAINED, annotations=quick, serviceAccountName="api")
        await lab.deploy(
            "api", server, replicas=2, strategy={"rollingUpdate": {"maxSurge": "100%"}}
        )
        await lab.deploy("shop", meshed(web(), "shop", "api:1234", serviceAccountName="shop"))
        fetch = 'until wget -qO- "$API_CONNECT_SERVICE_HOST:$API_CONNECT_SERVICE_PORT"; do sleep 1; done'
        job = meshed(
            idle(command=["sh", "-c", fetch]),
            "report",
            "api:1234",
            serviceAccountName="report",
            restartPolicy="Never",
        )
        del job["metadata"]["annotations"][C + "connect-service-port"]  # It only dials out.
        await lab.deploy("report", job, JOBS)

        old, (shop,) = await lab.ready("api", 2), await lab.ready("shop", 1)
        calls = Calls(shop)
        await until("shop to reach api", calls.once)
        assert not await answers(old[0].status.pod_ip, 20000)  # Plaintext gets nowhere.

        async def job_is_done():
            return [pod.status.phase for pod in await lab.pods("report")] == ["Succeeded"]

        await until("the Job", job_is_done)
        await consul.holds(lab.namespace, f"{shop.name}-shop", *(f"{p.name}-api" for p in old))

        async with running(calls.run):
            await lab.roll("api")
            new = await lab.ready("api", 2, none_of={pod.uid for pod in old})
            ids = [f"{shop.name}-shop", *(f"{pod.name}-api" for pod in new)]
            await consul.holds(lab.namespace, *ids)
        assert set(calls.outcomes) == {True}, f"{calls.outcomes.count(False)} calls were lost"

        if setting is consul_with_agents:
            agents = await lab.ready("consul", 2)
            for agent in agents:
                await lab.client.delete(PODS.at(*agent.key))
            await lab.ready("consul", 2, none_of={agent.uid for agent in agents})
            await consul.holds(lab.namespace, *ids)
            await until("shop to reach api again", calls.once)

        await set_intention(consul, "shop", "api", "deny")
        await until("the intention to stop shop", calls.fails)
        for intention in await consul.read("connect/intentions"):
            await consul.call("DELETE", route("connect/intentions", intention["ID"]))
        await set_intention(consul, "shop", "api", "allow")
        await until("shop to reach api once more", calls.once)
