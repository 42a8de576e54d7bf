"""The cluster tier: a real control plane, with simulated nodes."""

import sys

import pytest

from podsteward.sandbox.cluster import temporary_sandbox
from tests.support.fixtures import client, history, lab, other_lab  # noqa: F401
from tests.support.steward import Steward


@pytest.fixture(scope="package")
def sandbox():
    if sys.platform != "linux":
        pytest.skip("the cluster tier needs Linux")
    with temporary_sandbox(simulate=True) as sandbox:
        yield sandbox


@pytest.fixture(scope="package")
def steward(sandbox):
    yield (steward := Steward(sandbox))
    assert steward.crashes() == []
