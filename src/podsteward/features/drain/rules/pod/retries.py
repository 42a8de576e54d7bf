"""When a caller asks again, and the records that keep a pod for it."""

import math
from datetime import datetime, timedelta
from typing import Literal

from podsteward.core.pod import Pod
from podsteward.core.review import Request
from podsteward.features.drain import keys
from podsteward.features.drain.rules.pod.progress import minimum_time_ends
from podsteward.features.drain.rules.pod.records import Lapse, Mark, Retry, records_of, retry_of
from podsteward.features.drain.rules.pod.sleep import seconds_before_deletion
from podsteward.features.drain.rules.pod.tuning import Timing

# How late a retry may come and still find its pod. It may pass the deadline by as much.
RETRY_MARGIN = timedelta(seconds=3)
_LAPSE_LASTS = timedelta(minutes=10)
_LONGEST_WAIT_SECONDS = 30


def verb_of(request: Request) -> Literal["delete", "evict"]:
    return "evict" if request.evicts else "delete"


def asked_for(record: Mark | Lapse, request: Request) -> bool:
    """Return whether this request repeats the one that left the record."""
    return (record.verb, record.requester) == (verb_of(request), request.user_info.username)


def is_held(pod: Pod, *, now: datetime) -> bool:
    retry = retry_of(pod)
    return retry is not None and retry.held and now < retry.until


def lapse_of(pod: Pod, *, now: datetime) -> Lapse | None:
    lapse = records_of(pod).lapse
    return lapse if lapse and now < lapse.at + _LAPSE_LASTS else None


def retry_after(pod: Pod, mark: Mark, times: Timing, *, now: datetime) -> int:
    """Return the seconds until the caller should ask again.

    client-go retries 10 times. The first retry comes at once, so that we learn whether there will be
    any. The second comes when the drain can first be over. From there the waits double, and the
    tenth retry is not before the default deadline.
    """
    if now < mark.started + timedelta(seconds=1):
        return 1
    earliest = mark.started + timedelta(seconds=seconds_before_deletion(pod, times) + 1)
    over = minimum_time_ends(pod, times) or earliest
    backoff = min((now - earliest).total_seconds(), _LONGEST_WAIT_SECONDS)
    # Rounded down, as the webhook waits out a fraction of a second.
    wait = max(math.floor((over - now).total_seconds()), backoff)
    return max(1, math.ceil(min(wait, (mark.deadline - now).total_seconds())))


def expecting(
    pod: Pod, seconds: float, *, held: bool = False, now: datetime
) -> dict[str, str | None]:
    """Return the record that keeps a pod for its caller for so long, unless the pod has it already.

    With no seconds, the caller is not expected at any certain time.
    """
    wanted = Retry(pod.uid, now + timedelta(seconds=seconds) + RETRY_MARGIN, held)
    known = retry_of(pod)
    if not seconds:
        return {keys.RETRY: None} if known and known.held else {}
    # Our write makes the API server ask again. That second review must write nothing. The API
    # server names its time in whole seconds, so a held one may seem to last a little longer.
    slack = timedelta(seconds=1.5 if held else 0.5)
    is_known = known and known.held == held and wanted.until < known.until + slack
    return {} if is_known else {keys.RETRY: wanted.encode()}


def allowing(pod: Pod, *, now: datetime) -> dict[str, str | None]:
    """Return the record that we have let the caller through. Its retries do not renew it."""
    known = retry_of(pod)
    record = Retry(pod.uid, now + RETRY_MARGIN, allowed=True)
    return {} if known and known.allowed else {keys.RETRY: record.encode()}


def retry_due(pod: Pod) -> datetime | None:
    """Return when the caller that was last refused will ask again."""
    known = retry_of(pod)
    return known.until - RETRY_MARGIN if known and not (known.held or known.allowed) else None


def retry_expected_until(pod: Pod, mark: Mark) -> datetime:
    """Return until when the pod is left to its caller, whose retry would fail if it were gone."""
    known = retry_of(pod)
    return min(known.until, mark.deadline + RETRY_MARGIN) if known else mark.started
