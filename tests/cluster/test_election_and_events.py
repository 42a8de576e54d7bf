import asyncio

import pytest
from aiohttp import web

from podsteward.core.objects import Object
from podsteward.core.verdict import Notice
from podsteward.kube.client import Client
from podsteward.kube.resources import CONFIG_MAPS
from podsteward.runtime.election import Election, LeadershipLost
from podsteward.runtime.events import Recorder
from podsteward.runtime.process import running
from tests.support.api import event, events
from tests.support.proxy import FaultProxy


async def test_of_many_candidates_one_leads_and_a_release_hands_over(lab):
    candidates = [Election(lab.client, lab.namespace, "lock") for _ in range(5)]
    assert sum(await asyncio.gather(*(each.try_acquire() for each in candidates))) == 1
    leader, other = sorted(candidates, key=lambda each: not each.leading)[:2]
    await other.release()  # Not its to release.
    assert not await other.try_acquire()
    await leader.release()
    assert await other.try_acquire()


async def test_a_leader_that_is_cut_off_stops_before_its_successor_starts(sandbox, lab):
    async with FaultProxy.before(sandbox) as proxy, Client(proxy.connection()) as client:
        first = Election(client, lab.namespace, "lock", duration=4)
        second = Election(lab.client, lab.namespace, "lock", duration=4)
        await first.acquire()
        holding = asyncio.create_task(first.hold())
        proxy.answer = lambda _: web.Response(status=502)
        await second.acquire()
        assert holding.done() and not first.leading
        with pytest.raises(LeadershipLost):
            await holding


async def test_events_form_series_and_a_flood_is_cut_without_silencing_other_reasons(lab):
    await lab.create(CONFIG_MAPS, "subject")
    subject = await lab.client.get(CONFIG_MAPS.at(lab.namespace, "subject"), Object)
    recorder = Recorder(lab.client, "test")
    for _ in range(200):
        recorder.record(CONFIG_MAPS, subject, Notice("Flood", "again"))
        recorder.record(CONFIG_MAPS, subject, Notice("State", "still so"), once=True)
    recorder.record(CONFIG_MAPS, subject, Notice("Last", "\x1b[2J" + "é" * 2000, warning=True))
    async with running(recorder.run):
        last = await event(lab, "Last")
    assert last["type"] == "Warning" and last["note"].startswith("\\x1b[2Jéé")
    assert [each["series"]["count"] for each in await events(lab, "Flood")] == [25]
    assert [each.get("series") for each in await events(lab, "State")] == [None]
