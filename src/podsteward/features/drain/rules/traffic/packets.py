"""Tells a pod's traffic from its other packets: probes, its own calls, and idle connections."""

import math
import struct
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import msgspec

from podsteward.core import probe_relay, traffic
from podsteward.core.details import DetailedContainer, DetailedPod, Handler
from podsteward.features.drain.rules.pod.tuning import Check

_TCP, _UDP = 6, 17
_FIN, _SYN, _RST, _ACK = 0x01, 0x02, 0x04, 0x10
_EPHEMERAL = range(32768, 61000)  # Linux's default for the pod's own end of a call that it makes.
_UNFORWARDED_TTL = 64
_MAX_FLOWS = 10_000
_LONGEST_CONTROL_FRAMES = 64  # HTTP/2's pings and window updates, in TLS, are no longer.
_ANSWER_SECONDS = 1  # Data that comes later after a request is a download, or a slow answer.

_Flow: TypeAlias = tuple[int, bytes, int]  # The pod's port, and the peer's address and port.


class Packet(NamedTuple):
    source: bytes
    destination: bytes
    source_port: int
    destination_port: int
    ttl: int
    flags: int | None  # None for UDP.
    window: int
    payload: bytes  # Its start.


def parse(data: bytes) -> Packet | None:
    """Read the start of an IP packet. None unless it is TCP or UDP, and is no later fragment."""
    try:
        if data[0] >> 4 == 4:
            length, fragment, ttl, protocol = struct.unpack_from("!HxxHBB", data, 2)
            # A length of 0 stands for over 64 KiB. Any other cuts the link's padding off.
            source, destination, rest = (
                data[12:16],
                data[16:20],
                data[(data[0] & 15) * 4 : length or None],
            )
            if fragment & 0x1FFF:
                return None
        elif data[0] >> 4 == 6:
            protocol, ttl = data[6], data[7]
            source, destination, rest = data[8:24], data[24:40], data[40:]
        else:
            return None
        source_port, destination_port = struct.unpack_from("!HH", rest)
        ends = (source, destination, source_port, destination_port)
        if protocol == _TCP:
            offset, flags, window = struct.unpack_from("!BBH", rest, 12)
            return Packet(*ends, ttl, flags, window, rest[(offset >> 4) * 4 :])
    except (IndexError, struct.error):
        return None
    return Packet(*ends, ttl, None, 0, rest[8:]) if protocol == _UDP else None


@dataclass(frozen=True, slots=True)
class Probes:
    """Probes is how to know the probes of one pod. A NodePort's traffic may have their source too."""

    ports: Collection[int | str]
    opaque_ports: Collection[int | str]  # HTTPS and gRPC, whose requests cannot be read.
    user_agents: Collection[bytes]


@dataclass(slots=True)
class _Exchanges:
    """_Exchanges is the requests on one connection that each followed an answer."""

    answered: bool = False
    first: float | None = None
    last: float = 0


class Flows:
    """Flows follows the connections of one pod, packet by packet."""

    def __init__(
        self,
        own: Collection[bytes],
        node: Collection[bytes],
        declared_ports: Collection[int],
        probes: Probes,
        patience: float = math.inf,
    ) -> None:
        """`own` are the pod's addresses, and `node` those from which its node dials it.

        A connection that has brought one request after another for `patience` seconds shows no sign
        of ending, and its requests no longer count as traffic.
        """
        self._patience = patience
        self._exchanges: dict[_Flow, _Exchanges] = {}
        self.kept: set[_Flow] = set()  # Such connections.
        self._own, self._node, self._probes = own, node, probes
        self._served = set(declared_ports)
        self._probing: set[_Flow] = set()
        self._calls: set[_Flow] = set()  # Those that the pod opened.
        self._stalled: set[_Flow] = set()

    @property
    def stalled(self) -> bool:
        """Return whether a download waits for a slow reader, and so sends nothing for now."""
        return bool(self._stalled)

    def forget(self) -> None:
        """Start afresh after lost packets, which may have ended any connection."""
        self._probing.clear()
        self._calls.clear()
        self._stalled.clear()

    def is_traffic(self, packet: Packet, now: float = 0) -> bool:
        """Take in a packet, and return whether it opens a connection to the pod, or has data of one."""
        inbound = packet.destination in self._own
        if inbound:
            flow = (packet.destination_port, packet.source, packet.source_port)
        elif packet.source in self._own:
            flow = (packet.source_port, packet.destination, packet.destination_port)
        else:
            return False
        port, peer, _ = flow
        flags = packet.flags or 0
        opens = flags & (_SYN | _ACK) == (_SYN if inbound else _SYN | _ACK)
        if opens and not inbound:  # The pod has accepted it, so it listens there.
            self._served.add(port)
        if len(self._probing) + len(self._stalled) + len(self._calls) > _MAX_FLOWS:
            self.forget()
        if not inbound and flags & (_SYN | _ACK) == _SYN:
            self._calls.add(flow)
        if flow in self._calls or (port in _EPHEMERAL and port not in self._served):
            return False
        if flags & _RST or (inbound and packet.window):
            self._stalled.discard(flow)
        elif inbound and packet.flags is not None:
            self._stalled.add(flow)
        if peer in self._node and port in self._probes.ports:
            if opens or (inbound and packet.payload and self._is_probe(packet)):
                self._probing.add(flow)
            elif inbound and packet.payload:
                self._probing.discard(flow)
            if flow in self._probing or not packet.payload:
                return False
        if flags & (_SYN | _FIN | _RST):
            self._exchanges.pop(flow, None)
            self.kept.discard(flow)
        return opens or (bool(packet.payload) and not self._is_kept(flow, packet, inbound, now))

    def _is_kept(self, flow: _Flow, packet: Packet, inbound: bool, now: float) -> bool:
        if packet.flags is None or (
            flow not in self._exchanges and len(self._exchanges) > _MAX_FLOWS
        ):
            return False
        seen = self._exchanges.setdefault(flow, _Exchanges())
        if len(packet.payload) > _LONGEST_CONTROL_FRAMES or b"HTTP/1." in packet.payload:
            if inbound and seen.answered:
                seen.first, seen.last = now if seen.first is None else seen.first, now
            seen.answered = not inbound
        if seen.first is not None and seen.last - seen.first >= self._patience:
            self.kept.add(flow)
        return flow in self.kept and now < seen.last + _ANSWER_SECONDS

    def _is_probe(self, request: Packet) -> bool:
        if request.destination_port in self._probes.opaque_ports:
            return request.ttl >= _UNFORWARDED_TTL
        return any(
            b"\r\nUser-Agent: " + each in request.payload for each in self._probes.user_agents
        )


CHECK_USER_AGENT = "podsteward-drain-check"


def probes_of(pod: DetailedPod, check: Check | None) -> Probes:
    ports: set[int | str] = {check.port} if check else set()
    ports |= {probe_relay.PORT} if probe_relay.token_of(pod) else set()
    opaque: set[int | str] = set()
    agents, moved = {"kube-probe/", CHECK_USER_AGENT}, _moved(pod)
    for each in pod.spec.running_containers:
        for probe in filter(
            None, (each.liveness_probe, each.readiness_probe, moved.get(each.name))
        ):
            if action := probe.http_get or probe.tcp_socket or probe.grpc:
                ports.add(port := each.port_number(action.port))
                opaque |= {port} if probe.grpc or action.scheme == "HTTPS" else set()
                agents |= {h.value for h in action.http_headers if h.name.lower() == "user-agent"}
    return Probes(ports, opaque, [each.encode() for each in agents if each])


def _moved(pod: DetailedPod) -> dict[str, Handler | None]:
    found: dict[str, Handler | None] = {}
    for text in filter(None, map(pod.annotations.get, traffic.STORED_PROBES)):
        with suppress(msgspec.DecodeError, RecursionError):  # Liveness reports a bad one.
            stored = msgspec.json.decode(text, type=list[DetailedContainer])
            found |= {each.name: each.liveness_probe for each in stored}
    return found
