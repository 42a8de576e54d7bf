"""Gang's metrics. They are worked out from the last pass, when they are scraped."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial

from podsteward.core.quantity import in_base_units
from podsteward.features.gang.controller.index import GangIndex
from podsteward.features.gang.rules.group.gang import gang_name
from podsteward.features.gang.rules.queue.cycle import Outcome
from podsteward.features.gang.rules.queue.estimates import Place, allotments, places
from podsteward.runtime import metrics

MAX_PLACES = 100  # Each is a series of its own.

_Series = Iterator[tuple[tuple[str, ...], float]]
_OF_QUEUES, _OF_GANGS = ("queue", "resource"), ("queue", "namespace", "workload")
_GATED = metrics.GaugeByNamespace("podsteward_gated_pods", "Pods under our scheduling gate.")
_WAITING = metrics.GaugeByNamespace(
    "podsteward_pending_groups", "PodGroups that wait for admission."
)
_SHARE = metrics.GaugeTable("podsteward_queue_share", "A queue's share.", _OF_QUEUES)
_USE = metrics.GaugeTable("podsteward_queue_use", "What a queue's gangs hold.", _OF_QUEUES)
_BORROWED = metrics.GaugeTable("podsteward_queue_borrowed", "Use above the share.", _OF_QUEUES)
_PLACE = metrics.GaugeTable("podsteward_gang_place", "A waiting gang's place in line.", _OF_GANGS)
_START = metrics.GaugeTable(
    "podsteward_gang_estimated_start_timestamp_seconds", "When it should have room.", _OF_GANGS
)


def reporting(index: GangIndex, latest: Callable[[], Outcome]) -> AbstractContextManager[None]:
    """Have the gauges report for the length of a block."""

    def of_queues(field: str) -> _Series:
        ledger = latest().ledger
        for each in allotments(ledger) if ledger else ():
            yield (each.queue, each.resource), in_base_units(each.resource, getattr(each, field))

    def of_gangs(value: Callable[[Place], float | None]) -> _Series:
        series: dict[tuple[str, ...], float] = {}  # A workload may have two groups.
        for place in places(latest())[:MAX_PLACES]:
            gang = place.decision.gang
            if number := value(place):
                series.setdefault((gang.queue, gang.group.namespace, gang_name(gang)), number)
        return iter(series.items())

    return metrics.reporting(
        {
            _GATED: lambda: (pod.namespace for pod in index.gated()),
            _WAITING: lambda: (
                gang.group.namespace
                for gang in index.gangs()
                if gang.group.waiting and gang.asks_for_room
            ),
            _SHARE: partial(of_queues, "share"),
            _USE: partial(of_queues, "use"),
            _BORROWED: partial(of_queues, "borrowed"),
            _PLACE: partial(of_gangs, lambda place: place.number),
            _START: partial(of_gangs, lambda p: p.starts_by.timestamp() if p.starts_by else None),
        }
    )
