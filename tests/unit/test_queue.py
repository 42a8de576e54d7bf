"""On virtual time: none of these really waits."""

import asyncio
from itertools import pairwise

import pytest

from podsteward.kube.errors import ServerError
from podsteward.kube.pacing import TokenBucket
from podsteward.runtime.process import running
from podsteward.runtime.queue import MAX_BACKOFF_SECONDS, WorkQueue

pytestmark = pytest.mark.looptime


def now():
    return asyncio.get_running_loop().time()


async def test_a_key_is_never_worked_twice_at_once_and_additions_collapse():
    starts = []

    async def slow(key):
        starts.append((key, round(now() - began)))
        await asyncio.sleep(10)

    queue, began = WorkQueue("test", slow, workers=4), now()
    async with running(queue.run):
        for _ in range(2):
            for key in "aaab":
                queue.add(key)
            await asyncio.sleep(1)
        await asyncio.sleep(100)
    assert sorted(starts) == [("a", 0), ("a", 10), ("b", 0), ("b", 10)]


@pytest.mark.parametrize("error", [ServerError("down"), KeyError("a bug")])
async def test_failures_back_off_to_a_limit_and_success_starts_afresh(error):
    tries = []

    async def failing(_):
        tries.append(now())
        if len(tries) not in (16, 18):
            raise error

    queue = WorkQueue("test", failing)
    async with running(queue.run):
        for _ in range(2):
            queue.add("a")
            await asyncio.sleep(1000)
    gaps = [later - earlier for earlier, later in pairwise(tries)]
    assert gaps[:15] == pytest.approx(
        [min(0.005 * 2**n, MAX_BACKOFF_SECONDS) for n in range(15)], abs=0.01
    )
    assert len(tries) == 18 and gaps[-1] < 0.02


async def test_of_several_wake_ups_the_earliest_stands():
    woken = []

    async def note(_):
        woken.append(round(now() - began))

    queue, began = WorkQueue("test", note), now()
    async with running(queue.run):
        for seconds in (50, 20, 80):
            queue.add_after("a", seconds)
        await asyncio.sleep(100)
    assert woken == [20]


async def test_callers_that_give_up_leave_no_debt():
    bucket = TokenBucket(rate=10, burst=1)
    for _ in range(20):
        await asyncio.gather(
            *(asyncio.wait_for(bucket.wait(), 1) for _ in range(200)), return_exceptions=True
        )
    assert bucket.reserve() < 1


async def test_the_rate_limit_allows_a_burst_and_then_paces():
    bucket, began = TokenBucket(rate=5, burst=10), now()
    await asyncio.gather(*(bucket.wait() for _ in range(10)))
    assert now() == began
    await asyncio.gather(*(bucket.wait() for _ in range(50)))
    assert now() - began == pytest.approx(10)
