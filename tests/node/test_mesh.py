"""Real proxies in real pods, and mTLS between them."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager

import pytest

from podsteward.core.pod import Pod
from podsteward.features.mesh.consul import route
from podsteward.kube.resources import (
    DAEMON_SETS,
    DEPLOYMENTS,
    JOBS,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
)
from podsteward.runtime.process import running
from podsteward.sandbox.consul import CONSUL_IMAGE, mesh_config
from podsteward.sandbox.demo.mesh import DIAL, OPEN, meshed, set_intention
from podsteward.sandbox.images import WEB_COMMAND
from podsteward.sandbox.lab import idle, restarts, template, until, web
from podsteward.sandbox.load import answers
from tests.support.api import DRAINED, command, event, events, scale
from tests.support.consul import Admin, C, agent_config, secured_consul, service, version_is_known

CHOSEN = "hashicorp/consul:1.7.3"  # The version of the sandbox's server.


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

    def __init__(self, client, place):
        self.client, self.place, self.outcomes = client, place, []

    def once(self):
        return answers(self.client.status.pod_ip, 8080, f"/via/{self.place}")

    async def fails(self):
        return not any([await self.once() for _ in range(5)])

    async def run(self):
        for _ in range(6000):
            self.outcomes.append(await self.once())
            await asyncio.sleep(0.04)


def closed_server():
    """Two services and a port that stays open, with each kind of way in."""
    also = "httpd -p 9090 -h /tmp; httpd -p 9100 -h /tmp; : > /tmp/index.html; exec $0 $1"
    container = web(
        command=["sh", "-c", also, *WEB_COMMAND],
        readinessProbe={"httpGet": {"port": 8080}, "periodSeconds": 1},
        livenessProbe={"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 20},
    )
    annotations = {
        C + "connect-service-port": "8080,9090",
        C + "transparent-proxy-exclude-inbound-ports": "9100",
        "podsteward.io/drain-seconds": "1",
        "podsteward.io/drain-check": ":8080/may-stop",
    }
    labels = DRAINED | {"podsteward.io/liveness": "true"}
    return meshed(
        container, "api,admin", labels=labels, annotations=annotations, serviceAccountName="api"
    )


def ids_of(servers):
    return [f"{pod.name}-{name}" for pod in servers for name in ("api", "admin")]


async def assert_closed(lab, sandbox, pod):
    """From a neighbour, from its own node and through a NodePort. The open port shows the way works."""
    ip, stored = pod.status.pod_ip, pod.annotations["apps.kruise.io/container-probe-context"]
    assert "/http/8080/" in stored  # So the agent probes it.
    tries = f"wget -qO- {ip}:9100 && ! wget -qO- {ip}:8080 && ! wget -qO- {ip}:9090"
    stranger = idle(command=["sh", "-c", tries])
    await lab.create(
        PODS, "stranger", **template(stranger, nodeName=pod.spec.node_name, restartPolicy="Never")
    )

    async def ended():
        found = await lab.client.get(PODS.at(lab.namespace, "stranger"), Pod)
        return found.finished and found.status.phase

    assert await until("the stranger", ended) == "Succeeded"
    on_node = sandbox.box(pod.spec.node_name).on_network("busybox", "sh", "-c", tries)
    assert (await asyncio.to_thread(subprocess.run, on_node, capture_output=True)).returncode == 0
    ports = [{"name": f"p{port}", "port": port} for port in (8080, 9100)]
    spec = {"type": "NodePort", "selector": {"app": "api"}, "ports": ports}
    closed, opened = (await lab.create(SERVICES, "outer", spec=spec))["spec"]["ports"]
    await until("the NodePort", lambda: answers(pod.status.host_ip, opened["nodePort"]))
    assert not await answers(pod.status.host_ip, closed["nodePort"])
    assert not any([await answers(ip, port) for port in (8080, 20000, 20001, 20400)])


@pytest.mark.parametrize(
    "setting",
    [
        consul_with_agents,
        pytest.param(consul_with_acls, marks=pytest.mark.alone),
    ],
    ids=["agent", "catalog"],
)
async def test_mtls_intentions_a_job_and_a_rollout(steward, agents, sandbox, lab, setting):
    sandbox.load_mesh_images()
    async with setting(steward, sandbox, lab) as consul:
        for name in ("api", "shop", "report", "admin"):
            await lab.create(SERVICE_ACCOUNTS, name)
        for name in ("api", "admin"):
            await set_intention(consul, "*", name, "allow")
        token = {"annotations": {"kubernetes.io/service-account.name": "admin"}}
        await lab.create(
            SECRETS, "admin", metadata=token, type="kubernetes.io/service-account-token"
        )
        await service(lab, "admin", "api")
        await lab.expose("api")
        await lab.deploy(
            "api", closed_server(), replicas=2, strategy={"rollingUpdate": {"maxSurge": "100%"}}
        )
        # It listens on 8080 itself.
        dials = OPEN | {DIAL: "api:8080, admin:80"}
        await lab.deploy(
            "shop", meshed(web(), "shop", annotations=dials, serviceAccountName="shop")
        )
        # It has no port, and so gets no capability. Its init container dials too.
        by_name = f"until wget -qO- admin.{lab.namespace}.svc.cluster.local; do sleep 1; done"
        fetch = 'until wget -qO- "$API_CONNECT_SERVICE_HOST:$API_CONNECT_SERVICE_PORT"; do sleep 1; done'
        job = meshed(
            idle(command=["sh", "-c", fetch]),
            "report",
            "api:1234",
            serviceAccountName="report",
            restartPolicy="Never",
            annotations=OPEN | {DIAL: "admin:80"},
            initContainers=[idle(name="first", command=["sh", "-c", by_name])],
        )
        del job["metadata"]["annotations"][C + "connect-service-port"]  # It only dials out.
        await lab.deploy("report", job, JOBS)

        old, (shop,) = await lab.ready("api", 2), await lab.ready("shop", 1)
        calls = Calls(shop, "api:8080")
        await until("shop to reach api", calls.once)
        for name in ("", f".{lab.namespace}", f".{lab.namespace}.svc"):
            await until(f"shop to reach admin{name}", Calls(shop, f"admin{name}:80").once)
        await assert_closed(lab, sandbox, old[0])

        async def job_is_done():
            return [pod.status.phase for pod in await lab.pods("report")] == ["Succeeded"]

        await until("the Job", job_is_done)
        await consul.holds(lab.namespace, f"{shop.name}-shop", *ids_of(old))

        async with running(calls.run):
            await lab.roll("api")
            new = await lab.ready("api", 2, none_of={pod.uid for pod in old})
            ids = [f"{shop.name}-shop", *ids_of(new)]
            await consul.holds(lab.namespace, *ids)
        assert set(calls.outcomes) == {True}, f"{calls.outcomes.count(False)} calls were lost"
        assert not any(map(restarts, new))
        assert not await events(lab, "DrainDeadlineExceeded")

        if setting is consul_with_agents:
            agents = await lab.ready("consul", 2)
            for agent in agents:
                await lab.client.delete(PODS.at(*agent.key))
            await lab.ready("consul", 2, none_of={agent.uid for agent in agents})
            await consul.holds(lab.namespace, *ids)
            await until("shop to reach api again", calls.once)

        await check_the_mesh(sandbox, consul)
        await set_intention(consul, "shop", "api", "deny")
        await until("the intention to stop shop", calls.fails)
        for intention in await consul.read("connect/intentions"):
            await consul.call("DELETE", route("connect/intentions", intention["ID"]))
        await set_intention(consul, "shop", "api", "allow")
        await until("shop to reach api once more", calls.once)


async def check_the_mesh(sandbox, consul):
    before = await consul.read("connect/intentions")
    access = {"CONSUL_HTTP_ADDR": consul.url, "CONSUL_HTTP_TOKEN": consul.token}
    checked = await command(sandbox, "check", "--mesh", "--only=consul", env=access)
    assert "over mTLS" in checked.stdout and "Consul dropped its entries" in checked.stdout
    assert await consul.read("connect/intentions") == before
    await consul.holds("podsteward-mesh-check")


@pytest.mark.alone
async def test_a_name_leads_only_to_the_namespace_that_had_it_first(
    steward, sandbox, lab, other_lab
):
    sandbox.load_mesh_images()
    prod, staging, mesh = lab, other_lab, mesh_config(sandbox.layout)
    del mesh["consulImage"]
    tag = ("ctr", "-n", "k8s.io", "images", "tag", "--force", CONSUL_IMAGE, f"docker.io/{CHOSEN}")
    for node in sandbox.layout.node_names:
        subprocess.run(sandbox.box(node).inside(*tag), check=True, capture_output=True)
    steward.run(mesh=mesh)
    await version_is_known(lab)
    await prod.deploy("db", meshed(web(), "db"))
    (real,) = await prod.ready("db", 1)
    stored = await lab.client.get(PODS.at(*real.key), dict)
    assert CHOSEN in [each["image"] for each in stored["spec"]["initContainers"]]
    await staging.deploy("db", meshed(web(), "db"))
    for name, dialled in (("near", "db"), ("far", f"db.{prod.namespace}")):
        dials = OPEN | {DIAL: f"{dialled}:8080"}
        await staging.deploy(name, meshed(web(), name, annotations=dials))
    (near,), (far,) = await staging.ready("near", 1), await staging.ready("far", 1)
    to_prod = Calls(far, f"db.{prod.namespace}:8080")
    await until("a call to prod", to_prod.once)
    assert await Calls(near, "db:8080").fails()  # It means staging's, and must not reach prod's.
    (impostor,) = await staging.pods("db")
    assert "mesh.sharedNames" in (await event(staging, "NameTaken", impostor.name))["note"]
    assert f"db.{staging.namespace} fail" in (await event(staging, "NameTaken", near.name))["note"]
    shown = (await command(sandbox, "status", "-n", staging.namespace)).stdout
    assert "is kept for the namespace" in " ".join(shown.split()) and "open" in shown

    async with Admin(mesh) as consul:
        await scale(prod, DEPLOYMENTS, "db", 0)
        await consul.holds(prod.namespace)
        steward.stop()
        steward.run(mesh=mesh)
        await staging.deploy("late", meshed(idle(), "late"))
        (late,) = await staging.ready("late", 1)  # So the new leader has been through them all.
        others = [f"{pod.name}-{pod.labels['app']}" for pod in (near, far, late)]
        await consul.holds(staging.namespace, *others)
        assert await to_prod.fails()

        steward.run(mesh=mesh | {"sharedNames": ["db"]})
        await consul.holds(staging.namespace, *others, f"{impostor.name}-db")
