"""The node tier: real kubelets, containerd and kube-proxy."""

import pytest

from podsteward.sandbox.consul import mesh_config
from tests.support.fixtures import client, history, lab, other_lab, real_sandbox  # noqa: F401
from tests.support.steward import Steward


@pytest.fixture(scope="package")
def sandbox():
    with real_sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="package")
def steward(sandbox):
    on_agents = {"backend": "agent", "agentLabels": {"component": "client"}, "sweepSeconds": 3600}
    yield (steward := Steward(sandbox, usual={"mesh": mesh_config(sandbox.layout) | on_agents}))
    assert steward.crashes() == []


@pytest.fixture
def agents(steward):
    steward.agents()
