"""Whether the leader reaches Consul, on a Lease: `podsteward check` often cannot ask Consul."""

from contextlib import suppress
from datetime import timedelta

from podsteward.core.lease import Lease
from podsteward.core.objects import EPOCH, micro_timestamp
from podsteward.features.mesh import keys
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, NotFound
from podsteward.kube.resources import LEASES
from podsteward.runtime import clock
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.store import Store


def reports(cluster: Cluster, home: str) -> Store[Lease]:
    return cluster.store(LEASES, Lease, namespace=home, fields=f"metadata.name={keys.LEASE}")


class Report:
    """Report writes on a Lease whether the leader can read Consul, and its version."""

    def __init__(self, client: Client, home: str, *, every: int) -> None:
        self.fault = ""
        self._client, self._home, self._every = client, home, every
        self._written = (dict[str, str](), EPOCH)

    async def tell(self, fault: str, version: str = "") -> None:
        """Write the report. With no `version`, the last one that was written stands."""
        self.fault, now = fault, clock.now()
        notes = {keys.FAULT: fault} | ({keys.VERSION: version} if version else {})
        if notes == self._written[0] and now < self._written[1] + timedelta(
            seconds=self._every / 2
        ):
            return
        metadata = {"name": keys.LEASE, "annotations": notes}
        spec = {"renewTime": micro_timestamp(now), "leaseDurationSeconds": 3 * self._every + 30}
        lease = LEASES.manifest(metadata, spec=spec)
        with suppress(ApiError):  # The next sweep tries again.
            try:
                await self._client.patch(LEASES.at(self._home, keys.LEASE), lease)
            except NotFound:
                await self._client.create(LEASES.at(self._home), lease)
            self._written = (notes, now)
