"""The chart on real nodes of its own, with the chart's own RBAC. The tests go in the order of a life."""

import asyncio

import pytest

from tests.support.consul import Admin
from tests.support.fixtures import client, history, lab, other_lab  # noqa: F401
from tests.support.helm import Release, sandbox_for_the_chart


@pytest.fixture(scope="package")
def sandbox():
    with sandbox_for_the_chart() as sandbox:
        yield sandbox


@pytest.fixture(scope="package")
def release(sandbox):
    release = Release(sandbox)
    release.config["gang"] = {"preemption": True, "scaleUp": "placeholders"}
    release.apply()
    asyncio.run(release.healthy())
    return release


@pytest.fixture
async def consul(release):
    async with Admin(release.config["mesh"]) as consul:
        yield consul
