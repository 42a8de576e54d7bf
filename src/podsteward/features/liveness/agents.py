"""Which nodes have a live agent, by the Lease that each one keeps."""

from datetime import datetime

from podsteward.core.lease import Lease
from podsteward.core.objects import EPOCH
from podsteward.runtime.store import Store


class Agents:
    def __init__(self, leases: Store[Lease]) -> None:
        self.leases = leases
        self._by_node = leases.index(lambda lease: lease.spec.holder_identity)

    def live_until(self, node: str) -> datetime:
        return max((lease.expires for lease in self._by_node[node]), default=EPOCH)

    def known(self, node: str, *, now: datetime) -> bool:
        """For a pod that has no node yet, any agent will do."""
        if node:
            return now < self.live_until(node)
        return any(now < lease.expires for lease in self.leases)
