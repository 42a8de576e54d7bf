"""Keeps the record of use: one ConfigMap for each day, in podsteward's namespace."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
from prometheus_client import Counter

from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.quantity import in_base_units
from podsteward.features.gang import keys
from podsteward.features.gang.controller.index import GangIndex
from podsteward.features.gang.rules.queue.usage import (
    Day,
    Held,
    Numbers,
    carried_on,
    date_of,
    held,
    latest,
)
from podsteward.features.gang.settings import GangSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import NotFound
from podsteward.kube.resources import CONFIG_MAPS
from podsteward.runtime import clock, metrics
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.store import Store

KEPT = timedelta(days=400)
_EVERY = timedelta(minutes=1)
_PREFIX = "podsteward-usage-"
_SECONDS = metrics.Bounded(
    Counter(
        "podsteward_queue_usage_seconds_total",
        "What gangs have held, in cores, bytes or units, times seconds.",
        ["namespace", "queue", "resource"],
    )
)


class DayRecord(Object, frozen=True):
    data: dict[str, str] = {}

    @property
    def day(self) -> Day | None:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self.data.get("usage", ""), type=Day)
        return None


def days_in(records: Iterable[DayRecord]) -> list[Day]:
    return sorted(filter(None, (each.day for each in records)), key=lambda day: day.until)


def spans_in(index: GangIndex) -> Iterator[Held]:
    for gang in index.gangs():
        yield from filter(None, (held(gang.queue, pod) for pod in gang.pods))


class Accountant:
    """Accountant adds to the record once a minute, while any gang holds something.

    It goes by the times on the pods, so it also counts what happened while no leader ran.
    """

    def __init__(
        self, settings: GangSettings, client: Client, home: str, index: GangIndex, pods: Store[Pod]
    ) -> None:
        self._half_life, self._client, self._home = settings.usage_half_life_seconds, client, home
        self._index, self._pods = index, pods
        self._last: Day | None = None
        self._stored: set[str] = set()  # The dates that have a ConfigMap.
        self._deleted: list[Held] = []  # Since the last write.
        self._queue: WorkQueue[None] = WorkQueue("gang-usage", self._add)
        self.averages: Mapping[str, Mapping[str, float]] = {}

    async def run(self) -> None:
        self._pods.subscribe(self._pod_changed)
        self._queue.add(None)
        await self._queue.run()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.uid != old.uid) and (found := self._index.last_seen(old)):
            self._deleted += filter(None, [held(*found, gone_at=clock.now())])

    async def _add(self, _: None) -> datetime:
        now = clock.now()
        if self._last is None:
            query = {"labelSelector": keys.USAGE}
            records = await self._client.list_all(CONFIG_MAPS.at(self._home), DayRecord, query)
            self._stored = {each.name.removeprefix(_PREFIX) for each in records}
            self._last = latest(days_in(records), now=now)
        deleted, last = list(self._deleted), self._last
        self._last = None  # So that it is read afresh if a write below fails.
        for day in carried_on(last, [*deleted, *spans_in(self._index)], self._half_life, now=now):
            before = last.seconds if date_of(last) == date_of(day) else {}
            if day.seconds != before:
                await self._write(day)
                _count(day.seconds, before)
            last = day
        self._last, self.averages = last, last.average
        del self._deleted[: len(deleted)]
        for date in [each for each in self._stored if each < f"{now - KEPT:%Y-%m-%d}"]:
            with suppress(NotFound):
                await self._client.delete(CONFIG_MAPS.at(self._home, _PREFIX + date))
            self._stored.remove(date)
        return now + _EVERY

    async def _write(self, day: Day) -> None:
        date, data = date_of(day), {"usage": msgspec.json.encode(day).decode()}
        if date in self._stored:
            await self._client.patch(CONFIG_MAPS.at(self._home, _PREFIX + date), {"data": data})
        else:
            metadata = {"name": _PREFIX + date, "labels": {keys.USAGE: date}}
            await self._client.create(
                CONFIG_MAPS.at(self._home), CONFIG_MAPS.manifest(metadata, data=data)
            )
            self._stored.add(date)


def _count(now: Numbers, before: Numbers) -> None:
    for account, numbers in now.items():
        queue, _, namespace = account.rpartition("/")
        for name, number in numbers.items():
            more = number - before.get(account, {}).get(name, 0)
            _SECONDS.labels(namespace, queue, name).inc(in_base_units(name, max(more, 0)))
