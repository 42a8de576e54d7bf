"""The wall clock. Rules never read it; they are given `now`."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)


def seconds_until(moment: datetime) -> float:
    return max(0.0, (moment - now()).total_seconds())
