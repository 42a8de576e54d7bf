"""The clock that all roles share: the API server's. Rules never read it; they are given `now`."""

from datetime import UTC, datetime

from podsteward.kube import server_time


def now() -> datetime:
    return datetime.fromtimestamp(server_time.seconds(), UTC)


def on_this_node() -> datetime:
    """Return the time by which this machine's kubelet and runtime stamp their containers."""
    return datetime.now(UTC)


def seconds_until(moment: datetime) -> float:
    return max(0.0, (moment - now()).total_seconds())
