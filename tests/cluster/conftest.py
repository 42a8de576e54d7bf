"""The cluster tier: a real control plane, with simulated nodes."""

import sys

import pytest

from podsteward.sandbox.consul import mesh_config
from tests.support.fixtures import client, history, lab, other_lab  # noqa: F401
from tests.support.fleet import Fleet
from tests.support.lanes import shared_sandbox
from tests.support.steward import Steward


@pytest.fixture(scope="package")
def sandbox():
    if sys.platform != "linux":
        pytest.skip("the cluster tier needs Linux")
    with shared_sandbox(simulate=True) as sandbox:
        yield sandbox


@pytest.fixture(scope="package")
def steward(sandbox):
    audited = {"namespaceModes": {"trial": "audit"}}
    drain = {"seconds": 1, "handOffSeconds": 8} | audited
    gang = {"preemption": True} | audited
    usual = {"drain": drain, "gang": gang, "mesh": mesh_config(sandbox.layout)}
    # Few of these tests run an agent.
    yield (steward := Steward(sandbox, usual, liveness={"requireAgent": False}))
    assert steward.crashes() == []


@pytest.fixture
def usual(steward):
    steward.run_as_usual()


@pytest.fixture
async def fleet(lab):  # noqa: F811
    async with Fleet.of(lab) as fleet:
        yield fleet
