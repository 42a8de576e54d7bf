"""The node tier: real kubelets, containerd and kube-proxy."""

from contextlib import suppress

import pytest

from podsteward.core.lease import Lease
from podsteward.features.liveness.keys import AGENT_LABEL
from podsteward.kube.errors import Conflict
from podsteward.kube.resources import LEASES, NAMESPACES
from podsteward.runtime import clock
from podsteward.sandbox.consul import mesh_config
from podsteward.sandbox.lab import until
from tests.support.fixtures import client, history, lab, other_lab, real_sandbox  # noqa: F401
from tests.support.programs import program
from tests.support.steward import HOME, Steward


@pytest.fixture(scope="package")
def sandbox():
    program("traefik"), program("coredns")
    with real_sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="package")
def steward(sandbox):
    on_agents = {"backend": "agent", "agentLabels": {"component": "client"}, "sweepSeconds": 3600}
    yield (steward := Steward(sandbox, usual={"mesh": mesh_config(sandbox.layout) | on_agents}))
    assert steward.crashes() == []


@pytest.fixture
async def agents(steward, client):  # noqa: F811
    """The agents run and are known, as else a new pod's probes would stay with the kubelet."""
    with suppress(Conflict):
        await client.create(NAMESPACES.at(), NAMESPACES.manifest({"name": HOME}))
    steward.agents()

    async def known():
        leases = await client.list_all(LEASES.at(HOME), Lease, {"labelSelector": AGENT_LABEL})
        return sum(each.expires > clock.now() for each in leases) == len(
            steward.sandbox.layout.node_names
        )

    await until("the agents' Leases", known)
