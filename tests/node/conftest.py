"""The node tier: real kubelets, containerd and kube-proxy."""

import sys
import tempfile
from pathlib import Path

import pytest

from podsteward.sandbox import nodes
from podsteward.sandbox.cluster import temporary_sandbox
from tests.support.fixtures import client, history, lab  # noqa: F401
from tests.support.steward import Steward


@pytest.fixture(scope="package")
def sandbox():
    if (
        why := nodes.obstacle(Path(tempfile.gettempdir()))
        if sys.platform == "linux"
        else "it needs Linux"
    ):
        pytest.skip(f"the node tier cannot run: {why}")
    with temporary_sandbox() as sandbox:
        assert sandbox.layout.real, sandbox.layout.simulated_because
        yield sandbox


@pytest.fixture(scope="package")
def steward(sandbox):
    yield (steward := Steward(sandbox))
    assert steward.crashes() == []
