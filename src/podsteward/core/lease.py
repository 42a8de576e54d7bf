"""The view of a Lease."""

from datetime import datetime, timedelta

from podsteward.core.objects import EPOCH, Object, Time, View

LEADER_LEASE = "podsteward-controller"
STUCK = "podsteward.io/stuck"  # On that Lease: the work that keeps failing, if there is any.
BLOCKED = "podsteward.io/blocked"  # There too: the controllers that cannot start, as a list fails.


class LeaseSpec(View, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: Time | None = None
    lease_transitions: int = 0


class Lease(Object, frozen=True):
    spec: LeaseSpec = LeaseSpec()

    @property
    def expires(self) -> datetime:
        """Return when the Lease ends by its holder's clock. An election must not trust that."""
        return (self.spec.renew_time or EPOCH) + timedelta(seconds=self.spec.lease_duration_seconds)

    def holder(self, now: datetime) -> str:
        """Return the holder's identity, which is empty once the Lease is released or has lapsed."""
        return self.spec.holder_identity if now < self.expires else ""
