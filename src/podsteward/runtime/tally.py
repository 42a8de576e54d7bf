"""Counts what the features have done for each namespace and workload, for `status` and as a metric.

The totals are kept on a Lease, so that they outlast a leader.
"""

import asyncio
import collections
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeAlias

import msgspec
from prometheus_client import Counter

from podsteward.core.objects import Object, Time, View
from podsteward.kube.client import Client
from podsteward.kube.resources import LEASES
from podsteward.runtime import clock, metrics
from podsteward.runtime.queue import WorkQueue
from podsteward.workloads.kinds import workload_of

TALLY_LEASE, TALLY = "podsteward-tally", "podsteward.io/tally"
_LIFETIME_BYTES = 100_000  # Enough for 1,000 namespaces.
_FLUSH_SECONDS = 2  # A leader that is killed loses so much.

_ACTIONS = metrics.Bounded(
    Counter("podsteward_actions_total", "What was done.", ["namespace", "action"])
)
_DAY, _WEEK = timedelta(days=1), timedelta(days=7)
_PERIOD_BYTES = 4000  # There are up to 33 periods, and an object's annotations may take 256 KiB.

Counts: TypeAlias = collections.Counter[tuple[str, str]]  # By NAMESPACE/KIND/NAME, and action.
_unsaved: Counts = collections.Counter()


class Period(View, frozen=True):
    """Period is an hour of the last day, or a day of the last week."""

    began: Time
    workloads: dict[str, dict[str, int]] = {}  # The least active are added up under "".


class Tally(View, frozen=True, omit_defaults=True):
    since: Time
    namespaces: dict[str, dict[str, int]] = {}
    periods: tuple[Period, ...] = ()

    def total(self, action: str, namespace: str = "") -> int:
        """Return the count in one namespace, or in all."""
        chosen = [self.namespaces.get(namespace, {})] if namespace else self.namespaces.values()
        return sum(each.get(action, 0) for each in chosen)

    def lately(self, days: int, namespace: str = "", *, now: datetime) -> Counts:
        """Return the counts of the last day or week, to the hour or to the day."""
        periods = (each for each in self.periods if each.began > now - days * _DAY)
        found = sum((_flat(each.workloads) for each in periods), collections.Counter())
        return collections.Counter(
            {
                key: n
                for key, n in found.items()
                if key[0].startswith(f"{namespace}/") or not namespace
            }
        )

    def plus(self, counts: Counts, *, now: datetime) -> "Tally":
        lifetime = _flat(self.namespaces)
        for (workload, action), number in counts.items():
            lifetime[workload.partition("/")[0], action] += number
        periods: dict[datetime, Counts] = collections.defaultdict(collections.Counter)
        for began, some in (
            *((each.began, _flat(each.workloads)) for each in self.periods),
            (now, counts),
        ):
            began = began.replace(minute=0, second=0, microsecond=0)
            periods[began if began > now - _DAY else began.replace(hour=0)].update(some)
        recent = (
            Period(began, _most_active(some, _PERIOD_BYTES))
            for began, some in sorted(periods.items())
            if began > now - _WEEK
        )
        return Tally(self.since, _most_active(lifetime, _LIFETIME_BYTES), tuple(recent))


def _flat(nested: Mapping[str, Mapping[str, int]]) -> Counts:
    return collections.Counter(
        {(name, action): n for name, actions in nested.items() for action, n in actions.items()}
    )


def _most_active(counts: Counts, size: int) -> dict[str, dict[str, int]]:
    """Nest the counts by name. Those that do not fit in about `size` bytes are added up under ""."""
    sums: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for (name, action), number in counts.items():
        sums[name][action] += number
    rest = sums.pop("", collections.Counter())
    for name in sorted(sums, key=lambda each: -sums[each].total()):
        if (size := size - len(name) - len(str(dict(sums[name])))) < 0:
            rest += sums.pop(name)
    return {name: dict(each) for name, each in (sums | {"": rest}).items() if each}


def count(subject: Object, action: str, *, workload: str = "") -> None:
    """Count an action for the workload of a pod, or for one that is given as KIND/NAME."""
    _, kind, name = workload_of(subject) or ("", type(subject).__name__, subject.name)
    _ACTIONS.labels(subject.namespace, action).inc()
    _unsaved[f"{subject.namespace}/{workload or f'{kind.lower()}/{name}'}", action] += 1


def tally_on(lease: Object | None) -> Tally | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode((lease or Object()).annotations.get(TALLY, ""), type=Tally)
    return None


class TallyKeeper:
    """TallyKeeper adds the leader's counts to the Lease. With nothing to add, it makes no call."""

    def __init__(self, client: Client, home: str) -> None:
        self._client, self._home = client.unthrottled(), home
        self._queue: WorkQueue[None] = WorkQueue("tally", self._save)

    async def run(self) -> None:
        self._queue.add(None)
        await self._queue.run()

    async def _save(self, _: None) -> datetime:
        while not _unsaved:
            await asyncio.sleep(_FLUSH_SECONDS)
        path, counts = LEASES.at(self._home, TALLY_LEASE), _unsaved.copy()
        lease = await self._client.find(path, Object)
        tally = (tally_on(lease) or Tally(clock.now())).plus(counts, now=clock.now())
        notes = {"annotations": {TALLY: msgspec.json.encode(tally).decode()}}
        if lease:
            await self._client.patch(path, {"metadata": lease.preconditions | notes})
        else:
            await self._client.create(
                LEASES.at(self._home), LEASES.manifest({"name": TALLY_LEASE} | notes)
            )
        later = _unsaved - counts
        _unsaved.clear()
        _unsaved.update(later)
        return clock.now() + timedelta(seconds=_FLUSH_SECONDS)
