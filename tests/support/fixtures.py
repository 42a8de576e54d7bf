"""Fixtures of the tiers that have a cluster. Each tier's conftest supplies `sandbox`."""

import re
import uuid

import pytest

from podsteward.kube.client import Client
from podsteward.sandbox.lab import Lab
from tests.support.history import History


@pytest.fixture
async def client(sandbox):
    async with Client(sandbox.connection(), rate=500, burst=500) as client:
        yield client


@pytest.fixture
async def lab(client, request):
    name = re.sub("[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))
    lab = await Lab.open(client, f"{name[:40].strip('-')}-{uuid.uuid4().hex[:4]}")
    yield lab
    await lab.close()


@pytest.fixture
async def history(lab):
    async with History.of(lab) as history:
        yield history
