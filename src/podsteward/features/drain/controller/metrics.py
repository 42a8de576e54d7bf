"""Drain's metrics, which the leader reads off its cache of pods."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import Counter, Histogram

from podsteward.core.pod import Pod
from podsteward.core.text import counted
from podsteward.core.traffic import opted_in
from podsteward.core.verdict import Notice
from podsteward.features.drain import keys
from podsteward.features.drain.declarations import DRAINS, REPLACEMENTS
from podsteward.features.drain.rules.plan.drain import deadline_notice
from podsteward.features.drain.rules.plan.status import holding_finalizers
from podsteward.features.drain.rules.pod.progress import only_sleeps, progress
from podsteward.features.drain.rules.pod.records import Mark, awaited, mark_of, report_of
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.resources import PODS
from podsteward.runtime import clock, metrics, tally
from podsteward.runtime.events import Recorder
from podsteward.runtime.metrics import Bounded, GaugeByNamespace
from podsteward.runtime.store import Store

_DRAINING = GaugeByNamespace("podsteward_draining_pods", "Marked pods that are not deleted yet.")
_OVERDUE = GaugeByNamespace(
    "podsteward_overdue_drains", "Marked pods that have outlived their deadline."
)
_HELD = GaugeByNamespace(
    "podsteward_finalizer_held_pods", "Deleted pods that a finalizer holds past the deadline."
)
_ENDED = Bounded(
    Counter("podsteward_drains_total", "Drains that ended in a deletion.", ["namespace", "outcome"])
)
_TRAFFIC = Bounded(
    Histogram(
        "podsteward_drain_traffic_seconds",
        "How long traffic went on after a pod had left it, for pods that wait for quiet.",
        ["namespace"],
        buckets=(0.5, 1, 2, 3, 5, 7.5, 10, 15, 20, 30, 45, 60, 90, 120, 300),
    )
)


@contextmanager
def measuring(settings: DrainSettings, pods: Store[Pod], events: Recorder) -> Iterator[None]:
    """Count drains for the length of the block. A caller's retry ends many, so we watch for the end."""
    marked = pods.index(lambda pod: "" if keys.MARK in pod.annotations else None)

    def count(matches: Callable[[Pod, Mark], object]) -> Callable[[], list[str]]:
        return lambda: [
            p.namespace for p in marked[""] if (mark := mark_of(p)) and matches(p, mark)
        ]

    def changed(old: Pod | None, new: Pod | None) -> None:
        ended = old and (new is None or new.uid != old.uid or new.terminating)
        if old and ended and old.active and (mark := mark_of(old)):
            _ended(old, mark, settings, events)
        elif old and new and ended and old.active and old.ready and _sleeps(new, settings):
            _ENDED.labels(new.namespace, "drained").inc()
            tally.count(new, DRAINS)
        elif (
            old
            and new
            and awaited(old)
            and mark_of(new)
            and keys.REPLACEMENT not in new.annotations
        ):
            tally.count(new, REPLACEMENTS)

    pods.subscribe(changed)
    with metrics.reporting(
        {
            _DRAINING: count(lambda pod, _: pod.active),
            _OVERDUE: count(
                lambda pod, mark: pod.active and mark.deadline < clock.now() and not mark.tentative
            ),
            _HELD: count(lambda pod, _: holding_finalizers(pod, now=clock.now())),
        }
    ):
        yield


def _sleeps(pod: Pod, settings: DrainSettings) -> bool:
    """Return whether a pod that has just been deleted takes the first way out."""
    now, enforced = clock.now(), settings.mode_in(pod.namespace) == "enforce"
    has_grace = now < (pod.metadata.deletion_timestamp or now)
    return enforced and has_grace and opted_in(pod) and only_sleeps(pod, settings, now=now)


def _ended(pod: Pod, mark: Mark, settings: DrainSettings, events: Recorder) -> None:
    now = clock.now()
    waits, report = progress(pod, settings, now=now).waiting_for, report_of(pod, now=now)
    outcome = "drained" if not waits else "deadline" if now >= mark.deadline else "skipped"
    _ENDED.labels(pod.namespace, outcome).inc()
    if outcome != "skipped":
        tally.count(pod, DRAINS)
    if outcome == "deadline":
        events.record(PODS, pod, deadline_notice(waits), once=True)
    if report and report.kept:
        note = (
            f"Deleted with {counted(report.kept, 'connection')} still in use. Have the app answer "
            "`Connection: close` while its pod drains; docs/drain.md shows how"
        )
        events.record(PODS, pod, Notice("ConnectionsKept", note, warning=True), once=True)
    if report and report.traffic == "quiet":
        _TRAFFIC.labels(pod.namespace).observe(report.traffic_seconds)
    elif report and report.traffic == "flowing":  # At the least.
        _TRAFFIC.labels(pod.namespace).observe((now - mark.started).total_seconds())
