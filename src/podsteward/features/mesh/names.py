"""Which namespace each name in Consul belongs to.

Consul knows a service by its name alone. So the first namespace to register a name gets a Lease for
it, which outlasts its pods, and no other may have that name for as long as the namespace exists.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from podsteward.core.lease import Lease
from podsteward.core.objects import Key, Object
from podsteward.core.pod import Pod
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import Annotations, BadAnnotation
from podsteward.features.mesh.rules.dial import read_dials
from podsteward.features.mesh.rules.member import injected_by_us
from podsteward.features.mesh.rules.naming import Holder, registered_names
from podsteward.features.mesh.settings import MeshSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict
from podsteward.kube.resources import LEASES, NAMESPACES
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.store import Store


def name_leases(cluster: Cluster, home: str) -> Store[Lease]:
    return cluster.store(LEASES, Lease, namespace=home, labels=keys.NAME_LABEL)


def _lease_name(name: str) -> str:
    return f"podsteward-mesh-name-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _meant_by(pod: Pod | None) -> Iterator[tuple[str, str, bool]]:
    """Yield each name that the pod has or dials, the namespace that it means, and whether it dials."""
    if pod and injected_by_us(pod) and not pod.finished:
        yield from ((name.lower(), pod.namespace, False) for name in registered_names(pod))
        with suppress(BadAnnotation):
            for dial in read_dials(Annotations(pod), ()):
                yield dial.service, dial.namespace or pod.namespace, True


class Names:
    """Names tells who holds a name, and records a first use."""

    def __init__(
        self,
        settings: MeshSettings,
        *,
        home: str,
        leases: Store[Lease],
        namespaces: Store[Object],
        pods: Store[Pod],
    ) -> None:
        self.leases, self.namespaces = leases, namespaces
        self._shared, self._home = {each.lower() for each in settings.shared_names}, home
        self._users: dict[str, dict[tuple[Key, bool], tuple[Pod, str]]] = defaultdict(dict)
        self._written: dict[str, str] = {}  # Holders that the cache does not show yet.
        self._awaited: dict[str, str] = {}  # The namespace that callers have been led to expect.
        pods.subscribe(self._pod_changed)
        leases.subscribe(self._lease_changed)

    def _lease_changed(self, old: Lease | None, new: Lease | None) -> None:
        self._written.pop((new or old or Lease()).name, None)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for name, _, dials in _meant_by(old):
            self._users[name].pop(((old or Pod()).key, dials), None)
        for name, namespace, dials in _meant_by(new):
            self._users[name][(new or Pod()).key, dials] = (new or Pod(), namespace)
        for name in {name for name, _, _ in _meant_by(old) if not self._users[name]}:
            del self._users[name]
            self._awaited.pop(name, None)

    def holder(self, name: str) -> Holder | None:
        """Return who holds the name. None if it is free, or shared on purpose."""
        name = name.lower()  # Consul's look-ups ignore case.
        if name in self._shared or "*" in self._shared:
            return None
        users, lease = self._users.get(name, {}), _lease_name(name)
        stored = self._stored(name)
        # A command that reads one namespace does not see the others.
        found = self.namespaces.get(("", stored))
        if stored and not (found and found.terminating):
            return Holder(stored, f"kubectl -n {self._home} delete lease {lease}")
        # Pods that have the name already come before callers, who would else reach the wrong ones.
        meant = sorted((dials, pod.created, ns) for (_, dials), (pod, ns) in users.items())
        if meant and meant[0][0]:
            # A caller that has started cannot be told otherwise, so its word stands while it runs.
            if self._awaited.get(name) not in [each[2] for each in meant]:
                self._awaited[name] = meant[0][2]
            awaited = self._awaited[name]
            caller = min(pod.key for pod, namespace in users.values() if namespace == awaited)
            return Holder(awaited, caller="/".join(caller))
        return Holder(meant[0][2]) if meant else None

    async def record(self, client: Client, name: str, namespace: str) -> None:
        """Give the name to a namespace that may have it. Raises Conflict if another has been first."""
        name = name.lower()
        owner, path = self.namespaces.get(("", namespace)), (self._home, _lease_name(name))
        if self._stored(name) == namespace or name in self._shared or "*" in self._shared:
            return
        if owner is None:
            raise Conflict(f"the namespace {namespace} is not in the cache yet")
        metadata = {
            "labels": {keys.NAME_LABEL: "true"},
            "annotations": {keys.NAME_LABEL: name},
            "ownerReferences": [NAMESPACES.reference(owner)],  # It goes with its namespace.
        }
        spec = {"holderIdentity": namespace}
        if earlier := self.leases.get(path):  # Its namespace is being deleted.
            patch = {"metadata": metadata | earlier.preconditions, "spec": spec}
            await client.patch(LEASES.at(*path), patch)
        else:
            await client.create(
                LEASES.at(self._home), LEASES.manifest(metadata | {"name": path[1]}, spec=spec)
            )
        if self.leases.get(path) is earlier:
            self._written[path[1]] = namespace

    def _stored(self, name: str) -> str:
        lease = self.leases.get((self._home, _lease_name(name))) or Lease()
        return self._written.get(_lease_name(name), lease.spec.holder_identity)
