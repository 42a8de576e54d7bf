"""How soon a Consul agent that lost its data has a full node's services back."""

import time

from podsteward.kube.resources import PODS
from podsteward.sandbox.consul import mesh_config
from podsteward.sandbox.demo.mesh import meshed
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import ready_pod
from tests.support.consul import Admin, NodeAgents

COUNT = 100


async def recovery(lab, steward):
    sandbox = steward.sandbox
    mesh = {"backend": "agent", "agentPort": sandbox.layout.consul_ports[0], "sweepSeconds": 3600}
    mesh |= mesh_config(sandbox.layout) | {"agentLabels": {"consul": "agent"}}
    async with NodeAgents.on(sandbox, lab.client) as agents, Admin(mesh) as consul:
        steward.run(mesh=mesh)

        async def whole():
            held = await consul.agent_at(agents.hosts["node1"]).read("agent/services")
            return len(held) == 2 * COUNT

        for n in range(COUNT):
            await lab.create(PODS, f"p{n}", **meshed(idle(), "api", nodeName="node1"))
        await lab.ready("", COUNT)
        await until("the first registration", whole)
        seconds = []
        for n in range(3):
            agents.kill("node1")
            agents.start("node1")
            started = time.monotonic()  # Before its pod exists, so Ready comes later still.
            await ready_pod(
                lab, f"a{n}", template(idle(), labels={"consul": "agent"}, nodeName="node1")
            )
            await until("the services", whole)
            seconds.append(f"{time.monotonic() - started:.1f}")
    print(f"  {COUNT} pods are back after {', '.join(seconds)} s")
