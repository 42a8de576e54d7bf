"""The one parser of upstreams, for admission and for registration."""

import ipaddress
import re

import msgspec

from podsteward.features.mesh.rules.annotations import NAME, NAME_FORM, Annotations, BadAnnotation

KEY = "connect-service-upstreams"
MAX_UPSTREAMS = 200

_FORMS = "SERVICE:PORT, SERVICE:PORT:DATACENTER or prepared_query:NAME:PORT"
_LABELLED_FORMS = (
    "SERVICE.svc, SERVICE.svc.X.dc or SERVICE.svc.X.peer before the port; "
    "with mesh.enterprise also SERVICE.svc.N.ns and SERVICE.svc.N.ns.X.{dc,peer,ap}"
)
_LABELS = {"dc": "datacenter", "peer": "destination_peer", "ap": "destination_partition"}
# Snake, kebab and camel case all come to these.
_OPTIONS = {
    "dc": "datacenter",
    "datacenter": "datacenter",
    "localbindaddress": "local_bind_address",
    "meshgatewaymode": "mesh_gateway",
    "port": "destination_port",
    "destinationport": "destination_port",
}
_OPTION_FORM = "KEY=VALUE, once each, with the keys dc, local_bind_address, mesh_gateway_mode, port"


class Upstream(msgspec.Struct, frozen=True, rename="pascal", omit_defaults=True):
    """Upstream is one upstream in the form that Consul takes.

    A Consul that does not know a field refuses it even when empty.
    """

    destination_type: str
    destination_name: str
    local_bind_port: int
    datacenter: str = ""
    destination_namespace: str = ""
    destination_partition: str = ""
    destination_peer: str = ""
    destination_port: str = ""
    local_bind_address: str = ""
    mesh_gateway: dict[str, str] | None = None

    @property
    def needs_envoy(self) -> bool:
        far = self.destination_peer or self.destination_partition or self.destination_port
        return bool(far) or self.mesh_gateway not in (None, {"Mode": "none"})

    @property
    def destination(self) -> tuple[str, ...]:
        return (
            self.destination_type,
            self.destination_name,
            self.datacenter,
            self.destination_namespace,
            self.destination_partition,
            self.destination_peer,
            self.destination_port,
        )


class _Expected(Exception):
    pass


def read_upstreams(
    annotations: Annotations, *, enterprise: bool, taken: dict[int, str]
) -> dict[str, Upstream]:
    """Parse the upstreams, each keyed by its text. `taken` says what else in the pod has a port."""
    items = annotations.items(KEY)
    if len(items) > MAX_UPSTREAMS:
        raise BadAnnotation(KEY, annotations.values[KEY], f"{MAX_UPSTREAMS} upstreams at most")
    upstreams: dict[str, Upstream] = {}
    taken, destinations = dict(taken), set()
    for item in items:
        try:
            upstream = _parse(item, annotations, enterprise)
            if user := taken.get(upstream.local_bind_port):
                raise _Expected(f"a free port, but {user} has this one")
            if upstream.destination in destinations:
                raise _Expected("each destination once")
        except _Expected as expected:
            raise BadAnnotation(KEY, item, str(expected), item=True) from None
        taken[upstream.local_bind_port] = f"the upstream {upstream.destination_name}"
        destinations.add(upstream.destination)
        upstreams[item] = upstream
    return upstreams


def _parse(item: str, annotations: Annotations, enterprise: bool) -> Upstream:
    head, *rest = (part.strip() for part in item.split(":", 2))
    if not rest or "" in rest:
        raise _Expected(_FORMS)
    if head == "prepared_query":
        if len(rest) != 2:
            raise _Expected("prepared_query:NAME:PORT")
        return Upstream(head, _name(rest[0]), _port(rest[1], annotations))
    labelled = head.split(".")[1:2] == ["svc"]
    name, fields = (_labelled if labelled else _plain)(head, enterprise)
    port = _port(rest[0], annotations)
    if not fields and len(rest) == 1:
        return Upstream("service", _name(name), port)
    for tail in rest[1:]:
        _add_options(fields, tail, bare="destination_port" if labelled else "datacenter")
    mode = fields.pop("mesh_gateway", None)
    if mode not in (None, "none", "local", "remote"):
        raise _Expected("a mesh_gateway_mode of none, local or remote")
    for field, value in fields.items():
        (_address if field == "local_bind_address" else _name)(value)
    gateway = {"Mode": mode} if mode else None
    return Upstream("service", _name(name), port, **fields, mesh_gateway=gateway)


def _plain(head: str, enterprise: bool) -> tuple[str, dict[str, str]]:
    name, *places = head.split(".") if enterprise else [head]
    if len(places) > 2:
        raise _Expected("SERVICE, SERVICE.NAMESPACE or SERVICE.NAMESPACE.PARTITION")
    return name, dict(zip(("destination_namespace", "destination_partition"), places, strict=False))


def _labelled(head: str, enterprise: bool) -> tuple[str, dict[str, str]]:
    name, _, *rest = head.split(".")
    match rest:
        case []:
            return name, {}
        case [value, "dc" | "peer" as label]:
            return name, {_LABELS[label]: value}
        case [namespace, "ns"] if enterprise:
            return name, {"destination_namespace": namespace}
        case [namespace, "ns", value, "dc" | "peer" | "ap" as label] if enterprise:
            return name, {"destination_namespace": namespace, _LABELS[label]: value}
    raise _Expected(_LABELLED_FORMS)


def _add_options(fields: dict[str, str], tail: str, *, bare: str) -> None:
    first, mark, options = tail.partition("?")
    if not mark and "=" in tail:
        first, options = "", tail
    if first:
        fields[bare] = first
    for option in re.split("[&;]", options) if options or mark else ():
        key, equals, value = option.partition("=")
        field = _OPTIONS.get(re.sub("[-_]", "", key.strip().lower()))
        if field is None or field in fields or not equals:
            raise _Expected(_OPTION_FORM)
        fields[field] = value.strip()


def _name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise _Expected(f"{_FORMS}, with names of {NAME_FORM}")
    return text


def _port(text: str, annotations: Annotations) -> int:
    if not (port := annotations.resolve(text)):
        raise _Expected(f"{_FORMS}, where PORT is from 1 to 65535 or names a container's port")
    return port


def _address(text: str) -> None:
    try:
        ipaddress.ip_address(text.replace("%", " "))  # A zone may hold any text.
    except ValueError:
        raise _Expected("an IP address as local_bind_address") from None
