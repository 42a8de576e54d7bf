"""All that drain has written on a pod, read once into one value."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Literal

from msgspec.structs import replace

from podsteward.core.objects import Record, Time
from podsteward.core.pod import Pod
from podsteward.features.drain import keys

QUIET_SECONDS = 2
REPORT_LASTS, RENEW_BEFORE = timedelta(seconds=20), timedelta(seconds=10)
NOT_ASKED = "has not been asked yet"


class Mark(Record, frozen=True):
    """Mark is the record that somebody wants a pod deleted."""

    started: Time
    deadline: Time  # Stored, so that neither a retry nor a new leader moves it.
    verb: Literal["delete", "evict", "label"]
    requester: str = ""
    by_owner: bool = False  # An owner may change its mind. Anybody else's delete stands.
    grace_period_seconds: int | None = None
    propagation_policy: str | None = None
    deletion_cost: str | None = None  # The pod's own, to put back on a cancel.
    # Only the caller's own request may delete the pod: its review is held open, or another webhook
    # may have refused it. If that request does not come, the pod returns to service.
    tentative: bool = False
    ready_again: bool = False  # That request succeeds only once the drained pod is Ready.


class Retry(Record, frozen=True):
    """Retry is the record that the caller's own request is expected to delete the pod."""

    until: Time
    held: bool = False  # Its review is open now.
    allowed: bool = False  # We have let it through, and only another webhook can still refuse it.


class Lapse(Record, frozen=True):
    """Lapse is the record that a pod was drained for its caller, and returned to service.

    If another webhook refused the caller, it names the request, which then passes us undrained.
    `kubectl drain` repeats it every 5 s, and would else keep the pod out of traffic for good.
    """

    at: Time
    verb: str = ""
    requester: str = ""


class Replacement(Record, frozen=True):
    """Replacement is the record that a pod waits for another, or has waited in vain."""

    others: int = 0  # How many of the Deployment's other pods were available when it began.
    failure: str = ""
    failed: Time | None = None


class Report(Record, frozen=True):
    """Report is the record of whether a pod's traffic has stopped, and what its check answers.

    The node's agent writes it. Where no agent does, the leader asks the check, and sees no traffic.
    """

    started: Time  # The mark's, so that a report on a cancelled drain counts for nothing.
    until: Time  # So that an agent which has died holds nothing up.
    node: str = ""  # Empty if the leader wrote it.
    traffic: Literal["flowing", "quiet", "unknown"] = "unknown"
    traffic_seconds: float = 0  # Once quiet: how long traffic went on after the pod had left it.
    check: str = ""  # Why the check does not pass. Empty if it does, or if there is none.
    kept: int = 0  # Connections that are still in use, and that we no longer wait for.


class Turn(Record, frozen=True):
    """Turn is the record of a pod's place in the order of stopping. It is removed after a short time."""

    at: Time
    since: Time | None = None  # Of an eviction that waits: when it first came.
    last: bool = False  # The pod asks to be last.
    spares: str = ""  # Else: the pod in whose place this one goes. Its deletion cost is then ours.


@dataclass(frozen=True, slots=True)
class Records:
    mark: Mark | None  # As it is stored. `mark_of` says whether it counts.
    retry: Retry | None
    lapse: Lapse | None
    replacement: Replacement | None
    report: Report | None
    turn: Turn | None


def records_of(pod: Pod) -> Records:
    return _decoded(pod.uid, *map(pod.annotations.get, keys.RECORDS))


@lru_cache(maxsize=256)  # Many rules ask about the same version of a pod, one after another.
def _decoded(uid: str, *texts: str | None) -> Records:
    mark, retry, replacement, report, lapse, turn = texts
    return Records(
        Mark.decode(mark, uid),
        Retry.decode(retry, uid),
        Lapse.decode(lapse, uid),
        Replacement.decode(replacement, uid),
        Report.decode(report, uid),
        Turn.decode(turn, uid),
    )


def labelled(pod: Pod) -> bool:
    return any(key in pod.labels for key in keys.DELETION_LABELS)


def mark_of(pod: Pod) -> Mark | None:
    """Return the pod's mark. It counts only beside its label, so removing that cancels the drain."""
    mark = records_of(pod).mark if labelled(pod) else None
    if mark and keys.COLLASET_TO_DELETE in pod.labels:  # We never set that one, so a person did.
        return replace(mark, by_owner=False, tentative=False)
    return mark


def retry_of(pod: Pod) -> Retry | None:
    return records_of(pod).retry


def awaited(pod: Pod) -> Replacement | None:
    """Return the record of the replacement that this pod waits for, if it waits for one."""
    record = records_of(pod).replacement if mark_of(pod) else None
    return record if record and not record.failed else None


def report_of(pod: Pod, *, now: datetime) -> Report | None:
    """Return the report on the pod's present drain, unless it has expired."""
    report, mark = records_of(pod).report, mark_of(pod)
    is_current = report and mark and report.started == mark.started and now < report.until
    return report if is_current else None
