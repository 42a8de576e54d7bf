"""Counts what the features have done in each namespace, for `status` and as a metric.

The totals are kept on a Lease, so that they outlast a leader.
"""

import asyncio
import collections
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
from prometheus_client import Counter

from podsteward.core.objects import Object, Time, View
from podsteward.kube.client import Client
from podsteward.kube.resources import LEASES
from podsteward.runtime import clock, metrics
from podsteward.runtime.queue import WorkQueue

TALLY_LEASE, TALLY = "podsteward-tally", "podsteward.io/tally"
MAX_NAMESPACES = 1000  # The least active beyond these are added up under "".
_FLUSH_SECONDS = 2  # A leader that is killed loses so much.

_ACTIONS = metrics.Bounded(
    Counter("podsteward_actions_total", "What was done.", ["namespace", "action"])
)
_unsaved = collections.Counter[tuple[str, str]]()


class Tally(View, frozen=True):
    since: Time
    namespaces: dict[str, dict[str, int]] = {}

    def total(self, action: str, namespace: str = "") -> int:
        """Return the count in one namespace, or in all."""
        chosen = [self.namespaces.get(namespace, {})] if namespace else self.namespaces.values()
        return sum(each.get(action, 0) for each in chosen)

    def plus(self, counts: collections.Counter[tuple[str, str]]) -> "Tally":
        sums = {name: collections.Counter(each) for name, each in self.namespaces.items()}
        for (namespace, action), number in counts.items():
            sums.setdefault(namespace, collections.Counter())[action] += number
        rest = sums.pop("", collections.Counter())
        for name in sorted(sums, key=lambda each: -sums[each].total())[MAX_NAMESPACES:]:
            rest += sums.pop(name)
        return Tally(
            self.since, {name: dict(each) for name, each in (sums | {"": rest}).items() if each}
        )


def count(namespace: str, action: str) -> None:
    _ACTIONS.labels(namespace, action).inc()
    _unsaved[namespace, action] += 1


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
        tally = (tally_on(lease) or Tally(clock.now())).plus(counts)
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
