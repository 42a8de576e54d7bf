"""Which nodes have a live agent, by the Lease that each one keeps."""

import hashlib
from datetime import datetime
from typing import Self

from podsteward.core.lease import Lease
from podsteward.core.objects import EPOCH
from podsteward.features.liveness import keys
from podsteward.kube.resources import LEASES
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.store import Store


def lease_name(node: str) -> str:
    short = node if len(node) < 200 else hashlib.sha256(node.encode()).hexdigest()
    return f"podsteward-agent-{short}"


class Agents:
    """Agents tells from their Leases which nodes have a live agent."""

    def __init__(self, leases: Store[Lease]) -> None:
        self.leases = leases
        self._by_node = leases.index(lambda lease: lease.spec.holder_identity)
        self._last_found = Lease(), EPOCH

    @classmethod
    def of(cls, cluster: Cluster, home: str) -> Self:
        return cls(cluster.store(LEASES, Lease, namespace=home, labels=keys.AGENT_LABEL))

    def live_until(self, node: str) -> datetime:
        return max((lease.expires for lease in self._by_node[node]), default=EPOCH)

    def known(self, node: str, *, now: datetime) -> bool:
        """Return whether the node has a live agent. For a pod with no node yet, any agent will do."""
        if node:
            return now < self.live_until(node)
        lease, expires = self._last_found  # It spares each review a search.
        if now < expires and self.leases.get(lease.key) is lease:
            return True
        if found := next((each for each in self.leases if now < each.expires), None):
            self._last_found = found, found.expires
        return found is not None
