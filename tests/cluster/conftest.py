"""The cluster tier: a real control plane, with simulated nodes."""

import sys

import pytest

from podsteward.sandbox.consul import mesh_config
from tests.support.fixtures import client, history, lab, other_lab  # noqa: F401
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
    usual = {"drain": drain, "gang": audited, "mesh": mesh_config(sandbox.layout)}
    yield (steward := Steward(sandbox, usual))
    assert steward.crashes() == []
