"""What each queue and namespace has held over time, for the order of the line and for accounts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from podsteward.core.objects import Time, View
from podsteward.core.pod import Pod
from podsteward.scheduling.requests import Usage, effective_requests, is_derived

Numbers: TypeAlias = dict[str, dict[str, float]]  # By a name, and then by resource.
_NEGLIGIBLE = 1e-9


class Held(NamedTuple):
    """Held is one pod's time on its node."""

    queue: str
    namespace: str
    requests: Usage
    since: datetime
    until: datetime | None  # None while it runs.


class Day(View, frozen=True):
    """Day is the use in one day of UTC, as it is stored."""

    until: Time  # All use before this has been counted.
    seconds: Numbers = {}  # By QUEUE/NAMESPACE: each amount times the seconds for which it was held.
    average: Numbers = {}  # By queue: what it has held on average up to `until`, with a half-life.


def held(queue: str, pod: Pod, *, gone_at: datetime | None = None) -> Held | None:
    placed, ready = pod.condition("PodScheduled"), pod.condition("Ready")
    if not pod.spec.node_name:
        return None
    since = (placed and placed.last_transition_time) or pod.created
    ends = [
        e.state.terminated.finished_at for e in pod.status.container_statuses if e.state.terminated
    ]
    ended = max(filter(None, ends), default=(ready and ready.last_transition_time) or since)
    requests = effective_requests(pod)
    for name in [each for each in requests if each == "pods" or is_derived(each)]:
        del requests[name]
    return Held(queue, pod.namespace, requests, since, ended if pod.finished else gone_at)


def carried_on(last: Day, spans: Iterable[Held], half_life: int, *, now: datetime) -> Iterator[Day]:
    """Yield each day from the last that is stored up to now, with what these pods have held added."""
    spans, day = list(spans), last
    while day.until < now:
        midnight = _midnight_before(day.until)
        since, until = day.until, min(now, midnight + timedelta(days=1))

        def weight(moment: datetime, until: datetime = until) -> float:
            return 0.5 ** ((until - moment).total_seconds() / half_life) if half_life else 0

        seconds = _scaled({} if since == midnight else day.seconds, 1)
        average = _scaled(day.average, weight(since))
        for each in spans:
            start, end = max(each.since, since), min(each.until or until, until)
            for name, number in each.requests.items() if start < end else ():
                seconds[f"{each.queue}/{each.namespace}"][name] += (
                    number * (end - start).total_seconds()
                )
                average[each.queue][name] += number * (weight(end) - weight(start))
        yield (day := Day(until, _plain(seconds), _plain(average)))


def latest(days: Iterable[Day], *, now: datetime) -> Day:
    """Return the day to carry on from. A new record begins with today."""
    return max(days, key=lambda day: day.until, default=Day(_midnight_before(now)))


def _midnight_before(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


def date_of(day: Day) -> str:
    return f"{day.until - timedelta(microseconds=1):%Y-%m-%d}"


def added_up(days: Iterable[Day]) -> Numbers:
    totals = _scaled({}, 1)
    for day in days:
        for account, numbers in day.seconds.items():
            for name, number in numbers.items():
                totals[account][name] += number
    return _plain(totals)


def _scaled(numbers: Mapping[str, Mapping[str, float]], by: float) -> Numbers:
    scaled: Numbers = defaultdict(lambda: defaultdict(float))
    for key, each in numbers.items():
        scaled[key].update({name: number * by for name, number in each.items()})
    return scaled


def _plain(numbers: Numbers) -> Numbers:
    kept = (
        (key, {k: n for k, n in each.items() if n > _NEGLIGIBLE}) for key, each in numbers.items()
    )
    return {key: each for key, each in kept if each}
