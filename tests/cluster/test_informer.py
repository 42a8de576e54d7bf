import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from yarl import URL

from podsteward.core.objects import Object, View
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.kube.client import Client
from podsteward.kube.errors import NotFound
from podsteward.kube.resources import CONFIG_MAPS, Resource
from podsteward.manager.config import Config
from podsteward.manager.install import create_absent_crds
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running
from podsteward.sandbox.lab import until
from tests.support.proxy import FaultProxy


@pytest.fixture
async def proxy(sandbox):
    async with FaultProxy.before(sandbox) as proxy:
        yield proxy


@asynccontextmanager
async def watching(connection, lab, view=Object, **options):
    async with Client(connection) as client:
        informer = Informer(
            client, CONFIG_MAPS, view, namespace=lab.namespace, labels="seen", **options
        )
        async with running(informer.run):
            await informer.synced.wait()
            yield informer


async def add(lab, name, **data):
    await lab.create(CONFIG_MAPS, name, metadata={"labels": {"seen": name[0]}}, data=data)


async def holds(informer, *names):
    await until(
        f"the cache to hold {names}", lambda: {each.name for each in informer} == set(names)
    )


def lists(proxy):
    return [each for each in proxy.requests if "watch" not in each.query]


async def test_it_lists_in_pages_then_follows_with_its_indexes(lab, proxy, monkeypatch):
    monkeypatch.setattr("podsteward.kube.client.PAGE_SIZE", 2)
    for name in ("a1", "a2", "a3", "b1", "b2"):
        await add(lab, name)
    async with watching(proxy.connection(), lab) as informer:
        by_letter = informer.index(lambda each: each.labels["seen"])
        assert (len(informer), len(lists(proxy)), len(by_letter["a"])) == (5, 3, 3)
        await lab.client.delete(CONFIG_MAPS.at(lab.namespace, "b1"))
        await lab.client.patch(
            CONFIG_MAPS.at(lab.namespace, "b2"), {"metadata": {"labels": {"seen": "a"}}}
        )
        await add(lab, "c1", big="x" * 900_000)
        await holds(informer, "a1", "a2", "a3", "b2", "c1")
        assert sorted(by_letter) == ["a", "c"] and len(by_letter["a"]) == 4
        assert len(lists(proxy)) == 3


async def test_only_a_first_list_comes_from_the_api_servers_cache(lab, proxy):
    await add(lab, "a1")
    async with watching(proxy.connection(), lab, from_cache=True) as informer:
        await holds(informer, "a1")
        await add(lab, "a2")
        await informer.refresh()
        assert len(informer) == 2
    assert [each.query.get("resourceVersion") for each in lists(proxy)] == ["0", None]


async def test_it_reconnects_after_silence_without_a_new_list(lab, proxy, caplog):
    async with watching(proxy.connection(), lab, silence=1) as informer:
        await add(lab, "before")
        await holds(informer, "before")
        proxy.fall_silent()
        await add(lab, "during")
        await holds(informer, "before", "during")
        assert len(lists(proxy)) == 1
        assert informer.failure is None and "the watch broke" not in caplog.text


async def test_a_bookmark_moves_the_version_that_it_resumes_from(lab, proxy):
    # It bookmarks before the end.
    proxy.rewrite = lambda request: request.rel_url.update_query(timeoutSeconds=3)
    async with watching(proxy.connection(), lab) as informer:
        await lab.create(CONFIG_MAPS, "not-selected")

        def versions():
            return {
                each.query["resourceVersion"] for each in proxy.requests if "watch" in each.query
            }

        await until("a watch from a later version", lambda: len(versions()) > 1)
        assert len(informer) == 0 and len(lists(proxy)) == 1


async def test_a_real_410_brings_a_new_list_in_one_swap(lab, proxy, monkeypatch):
    monkeypatch.setattr("podsteward.kube.client.PAGE_SIZE", 1)
    await create_absent_crds(lab.client, Config())
    for name in ("kept", "lost"):
        await add(lab, name)
    async with watching(proxy.connection(), lab, silence=3) as informer:
        await until("the watch", lambda: len(proxy.requests) > len(lists(proxy)))
        seen = []
        informer.subscribe(lambda *_: seen.append({each.name for each in informer}))
        seen.clear()
        listed = len(lists(proxy))

        def too_old(request):
            """Ask for version 1 of a kind that is younger. The server itself then says 410."""
            stale = "watch" in request.query and len(lists(proxy)) == listed
            gone = URL(POD_GROUPS.at(lab.namespace)).with_query(watch="true", resourceVersion=1)
            return gone if stale else request.rel_url

        proxy.rewrite = too_old
        proxy.fall_silent()
        await lab.client.delete(CONFIG_MAPS.at(lab.namespace, "lost"))
        await asyncio.gather(add(lab, "new1"), add(lab, "new2"))
        await holds(informer, "kept", "new1", "new2")
        assert seen == [{"kept", "new1", "new2"}] * 3


class Data(View, frozen=True):
    number: int = 0  # A ConfigMap's values are text, so one that has this key does not fit.


class Picky(Object, frozen=True):
    data: Data = Data()


async def test_one_malformed_object_stops_nothing(sandbox, lab):
    await add(lab, "bad", number="1")
    await add(lab, "good")
    async with watching(sandbox.connection(), lab, Picky) as informer:
        await holds(informer, "good")
        await lab.client.patch(CONFIG_MAPS.at(lab.namespace, "good"), {"data": {"number": "2"}})
        await lab.client.patch(CONFIG_MAPS.at(lab.namespace, "bad"), {"data": None})
        await add(lab, "later")
        await holds(informer, "bad", "later")


async def test_a_kind_with_no_crd_is_empty(client):
    informer = Informer(
        client, Resource("absent.example.com/v1", "Thing", "things"), Object, optional=True
    )
    async with running(informer.run):
        await informer.synced.wait()
    assert len(informer) == 0


async def test_a_404_from_a_gateway_does_not_empty_the_cache(lab, proxy):
    await add(lab, "kept")
    async with watching(proxy.connection(), lab, silence=1) as informer:
        proxy.answer = lambda _: web.Response(status=404)
        await until("the 404", lambda: isinstance(informer.failure, NotFound))
        assert len(informer) == 1


@pytest.mark.alone
async def test_it_outlives_a_killed_api_server(sandbox, lab):
    await add(lab, "before")
    async with watching(sandbox.connection(), lab) as informer:
        sandbox.daemons.kill("apiserver")
        await until("the informer to notice", lambda: informer.failure)
        assert len(informer) == 1
        await asyncio.to_thread(sandbox.start_api_server)
        await lab.client.delete(CONFIG_MAPS.at(lab.namespace, "before"))
        await add(lab, "after")
        await holds(informer, "after")
        assert informer.failure is None
