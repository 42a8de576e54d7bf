"""An agent with no leader, on virtual time."""

import asyncio
from itertools import pairwise
from random import Random
from unittest.mock import AsyncMock, Mock

import pytest

from podsteward.features.liveness.agent.leaderless import LeaderlessFallback
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.runtime.store import Store
from tests.support.objects import pod

pytestmark = pytest.mark.looptime

TURN = 150
PAUSED = {"podsteward.io/pause-restarts": "true"}


class Node:
    """Its containers never recover, and its cluster has no Lease."""

    def __init__(self):
        client = Mock(unthrottled=lambda: Mock(find=AsyncMock(return_value=None)))
        self.fallback = LeaderlessFallback(LivenessSettings(), client, "home", Store())
        self.restarts = []

    async def wedged(self, name, *, period, since=0, until=7000, **metadata):
        loop, subject = asyncio.get_running_loop(), pod(name, **metadata)
        await asyncio.sleep(since)
        for _ in range((until - since) // period):
            if await self.fallback.take_turn(
                name, subject, heard=False, period=period, seconds=TURN
            ):
                self.restarts.append((name, loop.time()))
                self.fallback.forget(name)
            await asyncio.sleep(period)

    def times(self, name):
        return [moment for who, moment in self.restarts if who == name]


async def test_quick_probes_do_not_starve_a_slow_one(monkeypatch):
    monkeypatch.setattr("random.random", Random(1).random)
    node = Node()
    quick = (node.wedged(f"quick-{n}", period=7, since=n) for n in range(7))
    await asyncio.gather(node.wedged("slow", period=97), *quick)
    assert abs(len(node.times("slow")) - len(node.times("quick-0"))) <= 1
    assert len(node.times("slow")) >= 4
    assert all(b - a >= TURN for (_, a), (_, b) in pairwise(node.restarts))


async def test_a_paused_container_holds_nobody_up():
    node, start = Node(), asyncio.get_running_loop().time()
    await asyncio.gather(
        node.wedged("paused", period=10, until=2000, annotations=PAUSED),
        node.wedged("later", period=10, since=5, until=2000),
    )
    assert not node.times("paused") and 605 <= node.times("later")[0] - start <= 735


async def test_a_container_that_asks_no_more_loses_its_place(monkeypatch):
    monkeypatch.setattr("random.random", lambda: 0)  # No jitter: "first" has the turn until 750.
    node = Node()
    await asyncio.gather(
        node.wedged("first", period=10, until=700),
        node.wedged("silent", period=10, since=1, until=700),
        node.wedged("last", period=10, since=2, until=1000),
    )
    assert [name for name, _ in node.restarts] == ["first", "last"]
