"""The report on a draining pod: whether its traffic has stopped, and what its check answers.

The node's agent writes it. Where no agent does, the leader asks the check, and sees no traffic.
"""

from datetime import datetime, timedelta
from typing import Literal

from podsteward.core.objects import Record, Time
from podsteward.core.pod import Pod
from podsteward.features.drain import keys
from podsteward.features.drain.rules.mark import mark_of

QUIET_SECONDS = 2
REPORT_LASTS, RENEW_BEFORE = timedelta(seconds=20), timedelta(seconds=10)
NOT_ASKED = "has not been asked yet"


class Report(Record, frozen=True):
    started: Time  # The mark's, so that a report on a cancelled drain counts for nothing.
    until: Time  # So that an agent which has died holds nothing up.
    node: str = ""  # Empty if the leader wrote it.
    traffic: Literal["flowing", "quiet", "unknown"] = "unknown"
    traffic_seconds: float = 0  # Once quiet: how long traffic went on after the pod had left it.
    check: str = ""  # Why the check does not pass. Empty if it does, or if there is none.


def report_of(pod: Pod, *, now: datetime) -> Report | None:
    """Read the report on the pod's present drain, unless it has expired."""
    report = Report.read(pod, keys.REPORT)
    mark = mark_of(pod) if report else None
    return (
        report
        if report and mark and report.started == mark.started and now < report.until
        else None
    )
