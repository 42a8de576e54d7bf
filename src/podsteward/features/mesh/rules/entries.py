"""What Consul holds, as far as we read it."""

from dataclasses import dataclass, field

import msgspec

from podsteward.core.objects import Key
from podsteward.features.mesh import keys

CLUSTER_META, DIGEST_META = "podsteward-cluster", "podsteward-digest"


class Server(msgspec.Struct, frozen=True, rename="pascal"):
    service_meta: dict[str, str] | None = None


class _Destination(msgspec.Struct, frozen=True, rename="pascal"):
    destination_name: str = ""


class _Proxy(msgspec.Struct, frozen=True, rename="pascal"):
    upstreams: list[_Destination] | None = None


class Entry(msgspec.Struct, frozen=True, rename="pascal"):
    """Entry is a service, or its proxy."""

    id: str = msgspec.field(name="ID")
    service: str = ""
    kind: str = ""
    meta: dict[str, str] | None = None
    port: int = 0
    proxy: _Proxy | None = None

    @property
    def upstream_names(self) -> list[str]:
        return [each.destination_name for each in (self.proxy and self.proxy.upstreams) or ()]

    def get(self, key: str) -> str:
        return (self.meta or {}).get(key, "")

    def ours(self, cluster: str) -> bool:
        """Return whether this cluster's podsteward wrote the entry.

        Some of Consul's routes ignore a filter without a word, so we judge each entry here.
        """
        return (self.get("managed-by"), self.get(CLUSTER_META)) == (keys.US, cluster)

    @property
    def pod(self) -> Key:
        return (self.get("k8s-namespace"), self.get("pod-name"))

    @property
    def uid(self) -> str:
        return self.get("pod-uid")

    @property
    def is_proxy(self) -> bool:
        return self.kind == "connect-proxy"


class Check(msgspec.Struct, frozen=True, rename="pascal"):
    id: str = msgspec.field(name="CheckID")
    status: str = ""
    output: str = ""


class Node(msgspec.Struct, frozen=True, rename="pascal"):
    node: str
    address: str = ""
    meta: dict[str, str] | None = None


class Listing(msgspec.Struct, frozen=True, rename="pascal"):
    """Listing is an entry as the servers show it to callers."""

    node: Node
    service: Entry
    checks: tuple[Check, ...] = ()

    @property
    def passing(self) -> bool:
        return all(check.status != "critical" for check in self.checks)

    @property
    def agent_alive(self) -> bool:
        return any((each.id, each.status) == ("serfHealth", "passing") for each in self.checks)


@dataclass(slots=True)
class Registrations:
    """Registrations is everything on one agent, or on one node of the catalog, by ID."""

    entries: dict[str, Entry] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    node: Node | None = None


class Token(msgspec.Struct, frozen=True, rename="pascal"):
    accessor: str = msgspec.field(name="AccessorID")
    auth_method: str = ""
    description: str = ""

    def holder(self) -> tuple[Key, str] | None:
        """Return the pod, and its UID, if one that we injected logged in for this token."""
        text = self.description.removeprefix("token created via login: ")
        try:
            meta = msgspec.json.decode(text, type=dict[str, str])
        except msgspec.DecodeError:
            return None
        namespace, _, name = meta.get("pod", "").partition("/")
        ours = meta.get("managed-by") == keys.US and meta.get("pod-uid")
        return ((namespace, name), meta["pod-uid"]) if ours else None
