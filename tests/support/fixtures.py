"""Fixtures of the tiers that have a cluster. Each tier's conftest supplies `sandbox`."""

import re
import sys
import tempfile
import uuid
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import pytest

from podsteward.kube.client import Client
from podsteward.sandbox import nodes
from podsteward.sandbox.lab import Lab
from tests.support.history import History
from tests.support.lanes import shared_sandbox


@contextmanager
def real_sandbox():
    linux = sys.platform == "linux"
    if why := nodes.obstacle(Path(tempfile.gettempdir())) if linux else "it needs Linux":
        pytest.skip(f"this tier cannot run: {why}")
    with shared_sandbox(simulate=False) as sandbox:
        assert sandbox.layout.real, sandbox.layout.simulated_because
        yield sandbox


@pytest.fixture
async def client(sandbox):
    async with Client(sandbox.connection(), rate=500, burst=500) as client:
        yield client


@asynccontextmanager
async def opened_lab(client, namespace):
    lab = await Lab.open(client, namespace)
    try:
        yield lab
    finally:
        await lab.close()


@pytest.fixture
async def lab(client, request):
    name = re.sub("[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))
    async with opened_lab(client, f"{name[:40].strip('-')}-{uuid.uuid4().hex[:4]}") as lab:
        yield lab


@pytest.fixture
async def other_lab(lab):
    async with opened_lab(lab.client, f"{lab.namespace}-b") as other:
        yield other


@pytest.fixture
async def history(lab):
    async with History.of(lab) as history:
        yield history
