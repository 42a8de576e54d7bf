"""Dialling by name: a Service's usual names lead to a loopback address, where the proxy listens."""

import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from podsteward.core.patch import Append, Edit, SetField
from podsteward.core.review import NO_SECURITY_CONTEXT, Draft, HostAlias
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import Annotations, BadAnnotation
from podsteward.features.mesh.rules.upstreams import MAX_UPSTREAMS, Upstream

_LABEL = "[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_ITEM = re.compile(rf"({_LABEL})(?:\.({_LABEL}))?\s*:\s*([0-9]{{1,5}})")
_FORM = "SERVICE:PORT or SERVICE.NAMESPACE:PORT, in lower case and with a port from 1 to 65535"
_FIRST_ADDRESS, _ADDRESSES = IPv4Address("127.64.0.0"), 1 << 22
_LOW_PORTS = "net.ipv4.ip_unprivileged_port_start"  # PodSecurity counts it as safe.


@dataclass(frozen=True, slots=True)
class Dial:
    """Dial is one Service that the app dials by name."""

    item: str  # As written.
    service: str
    namespace: str  # Empty: the pod's own.
    port: int
    address: str  # Its own, so that two may have one port.

    def upstream(self, *, redirected: bool) -> Upstream:
        port = keys.REDIRECT_PORT if redirected else self.port
        return Upstream("service", self.service, port, local_bind_address=self.address)

    def names(self, own_namespace: str, domain: str) -> list[str]:
        stem = f"{self.service}.{self.namespace or own_namespace}"
        short = [self.service] if self.namespace in ("", own_namespace) else []
        return [f"{stem}.svc.{domain}", f"{stem}.svc", stem, *short]


def read_dials(annotations: Annotations, upstreams: Collection[Upstream]) -> tuple[Dial, ...]:
    if not (items := dict.fromkeys(filter(None, annotations.items(keys.DIAL)))):
        return ()
    if len(items) + len(upstreams) > MAX_UPSTREAMS:
        expected = f"{MAX_UPSTREAMS} items at most, the pod's other upstreams included"
        raise BadAnnotation(keys.DIAL, annotations.values[keys.DIAL], expected)
    dials: dict[str, Dial] = {}
    destinations = {each.destination for each in upstreams}
    for item in items:
        found = _ITEM.fullmatch(item)
        if not found or not 0 < int(found[3]) < 1 << 16:
            raise BadAnnotation(keys.DIAL, item, _FORM, item=True)
        address = _address(found[1], dials)
        dials[address] = dial = Dial(item, found[1], found[2] or "", int(found[3]), address)
        if (destination := dial.upstream(redirected=False).destination) in destinations:
            expected = (
                f"{dial.service} once, here or among the upstreams: Consul knows a service by "
                "its name alone, and gives it one port"
            )
            raise BadAnnotation(keys.DIAL, item, expected, item=True)
        destinations.add(destination)
    return tuple(dials.values())


def _address(service: str, taken: Collection[str]) -> str:
    """Choose a service's address by its name.

    By its place in the list, an edit to a live pod could lead one name to another service.
    """
    number = zlib.crc32(service.encode())
    while (address := str(_FIRST_ADDRESS + number % _ADDRESSES)) in taken:
        number += 1
    return address


def is_our_alias(alias: HostAlias) -> bool:
    octets = alias.ip.split(".")
    ours = len(octets) == 4 and octets[0] == "127" and octets[1] in map(str, range(64, 128))
    return ours and any(name.endswith(".svc") for name in alias.hostnames)


def alias_edits(pod: Draft, dials: Sequence[Dial], namespace: str, domain: str) -> Iterator[Edit]:
    present = {name for alias in pod.spec.host_aliases for name in alias.hostnames}
    for dial in dials:
        names = dial.names(namespace, domain)
        if both := present.intersection(names):
            expected = f"a name that the pod's hostAliases do not have; they have {min(both)}"
            raise BadAnnotation(keys.DIAL, dial.item, expected, item=True)
        alias = {"ip": dial.address, "hostnames": names}
        yield Append("/spec/hostAliases", alias, not pod.spec.host_aliases)


def low_port_edits(pod: Draft, dials: Sequence[Dial]) -> Iterator[Edit]:
    """Yield the edit that lets the proxy listen below 1024 with no capability, if it must."""
    lowest, context = min(dials, key=lambda each: each.port), pod.spec.security_context
    own = next((each.value for each in context.sysctls if each.name == _LOW_PORTS), None)
    sysctl = {"name": _LOW_PORTS, "value": str(lowest.port)}
    if own is not None:
        if own.isdecimal() and int(own[:6]) > lowest.port:
            expected = f"a port that the pod's own sysctl {_LOW_PORTS} allows"
            raise BadAnnotation(keys.DIAL, lowest.item, expected, item=True)
    elif lowest.port < 1024 and context is NO_SECURITY_CONTEXT:
        yield SetField("/spec/securityContext", {"sysctls": [sysctl]})
    elif lowest.port < 1024:
        yield Append("/spec/securityContext/sysctls", sysctl, not context.sysctls)
