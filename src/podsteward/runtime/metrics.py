"""The runtime's metrics. Those without our prefix keep the names that dashboards know."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from podsteward import __version__
from podsteward.core.text import one_line

M = TypeVar("M", Counter, Histogram)

MAX_NAMESPACES = 200  # For each metric.
_BATCH_SIZE = 128
_FAST = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4)
_WIDE = (0.001, 0.01, 0.1, 1, 10, 100)

Gauge("podsteward_build_info", "The running version.", ["version"]).labels(__version__).set(1)


class _Batch(Collector):
    """_Batch holds updates to metrics until there are many, or until a scrape.

    A review finds the processor's caches cold, so a hundred updates in a row cost it far less.
    """

    def __init__(self) -> None:
        self._updates: list[tuple[Callable[[float], None], float]] = []
        REGISTRY.register(self)

    def add(self, update: Callable[[float], None], amount: float) -> None:
        self._updates.append((update, amount))
        if len(self._updates) >= _BATCH_SIZE:
            self.collect()

    def collect(self) -> tuple[()]:
        updates, self._updates = self._updates, []
        for update, amount in updates:
            update(amount)
        return ()


BATCH = _Batch()  # It is registered before its metrics, so that a scrape comes to it first.
DECISIONS = Counter(
    "podsteward_admission_decisions_total",
    "Verdicts of the admission rules.",
    ["feature", "decision", "reason"],
)
REVIEW_SECONDS = Histogram(
    "podsteward_admission_duration_seconds", "Time to answer a review.", ["path"], buckets=_FAST
)
REVIEW_ERRORS = Counter(
    "podsteward_admission_errors_total", "Reviews answered with an HTTP error.", ["code"]
)
CERTIFICATE_EXPIRY = Gauge(
    "podsteward_certificate_expiration_timestamp_seconds", "When the serving certificate ends."
)
WATCH_ACTIVITY = Gauge(
    "podsteward_watch_last_activity_timestamp_seconds", "When a cache last had news.", ["resource"]
)
MALFORMED = Counter(
    "podsteward_malformed_objects_total", "Objects left out of a cache.", ["resource"]
)
RECONCILES = Counter("podsteward_reconcile_total", "Reconciles.", ["controller", "result"])
EVENTS_DROPPED = Counter("podsteward_events_dropped_total", "Events not recorded.", ["cause"])
LOG_LINES_DROPPED = Counter("podsteward_log_lines_dropped_total", "Lines that nobody read in time.")
STUCK_KEYS = Gauge("podsteward_stuck_keys", "Keys whose work keeps failing.", ["controller"])
LEADER = Gauge("leader_election_master_status", "1 while this process leads.", ["name"])
API_REQUESTS = Counter("rest_client_requests_total", "API requests.", ["method", "code"])
QUEUE_DEPTH = Gauge("workqueue_depth", "Keys that wait for a worker.", ["name"])
QUEUE_ADDS = Counter("workqueue_adds_total", "Keys added.", ["name"])
QUEUE_RETRIES = Counter("workqueue_retries_total", "Keys added again after a failure.", ["name"])
QUEUE_WAIT = Histogram("workqueue_queue_duration_seconds", "Time waited.", ["name"], buckets=_WIDE)
QUEUE_WORK = Histogram("workqueue_work_duration_seconds", "Time worked.", ["name"], buckets=_WIDE)


class GaugeByNamespace(Collector):
    """GaugeByNamespace counts objects in each namespace, when it is scraped.

    The namespaces beyond the largest MAX_NAMESPACES share the series with no namespace, which is
    always there.
    """

    def __init__(self, name: str, documentation: str) -> None:
        self._name, self._documentation = name, documentation
        self._read: Callable[[], Iterable[str]] = tuple
        REGISTRY.register(self)

    def set_function(self, read: Callable[[], Iterable[str]]) -> None:
        """`read` gives each object's namespace."""
        self._read = read

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts = collections.Counter(self._read())
        largest = dict(counts.most_common(MAX_NAMESPACES))
        family = GaugeMetricFamily(self._name, self._documentation, labels=["namespace"])
        for namespace, count in (largest | {"": counts.total() - sum(largest.values())}).items():
            family.add_metric([namespace], count)
        yield family


class GaugeTable(Collector):
    """GaugeTable is a gauge whose series are worked out when it is scraped."""

    def __init__(self, name: str, documentation: str, labels: Sequence[str]) -> None:
        self._name, self._documentation, self._labels = name, documentation, labels
        self._read: Callable[[], Iterable[tuple[Sequence[str], float]]] = tuple
        REGISTRY.register(self)

    def set_function(self, read: Callable[[], Iterable[tuple[Sequence[str], float]]]) -> None:
        """`read` gives each series' labels and value."""
        self._read = read

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._documentation, labels=self._labels)
        for labels, value in self._read():
            family.add_metric([*map(one_line, labels)], value)  # Users name a Queue's resources.
        yield family


class Bounded(Generic[M]):
    """Bounded is a counter or a histogram whose first label is the namespace.

    It keeps the series of the MAX_NAMESPACES that it counted in last. To Prometheus, one that comes
    back has been reset.
    """

    def __init__(self, metric: M) -> None:
        self._metric: M = metric
        self._series: dict[str, set[tuple[str, ...]]] = {}

    def labels(self, namespace: str, *others: str) -> M:
        self._series[namespace] = self._series.pop(namespace, set()) | {others}
        if len(self._series) > MAX_NAMESPACES:
            for each in self._series.pop(oldest := next(iter(self._series))):
                self._metric.remove(oldest, *each)
        return self._metric.labels(namespace, *others)


@contextmanager
def reporting(gauges: Mapping[Any, Callable[[], Any]]) -> Iterator[None]:
    """Have these gauges report for the length of the block.

    Outside the block the gauges read 0, so a former leader is not counted twice.
    """
    for gauge, read in gauges.items():
        gauge.set_function(read)
    try:
        yield
    finally:
        for gauge in gauges:
            gauge.set_function((lambda: 0) if isinstance(gauge, Gauge) else tuple)


def observe_request(method: str, code: str) -> None:
    API_REQUESTS.labels(method, code).inc()
