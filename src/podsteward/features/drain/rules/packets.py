"""Tells a pod's traffic from its other packets: probes, its own calls, and idle connections."""

import struct
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

_TCP, _UDP = 6, 17
_SYN, _RST, _ACK = 0x02, 0x04, 0x10
_EPHEMERAL = range(32768, 61000)  # Linux's default for the pod's own end of a call that it makes.
_UNFORWARDED_TTL = 64
_MAX_FLOWS = 10_000

_Flow: TypeAlias = tuple[
    int, bytes, int
]  # The pod's port, the peer's address, and the peer's port.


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


class Flows:
    """Flows follows the connections of one pod, packet by packet."""

    def __init__(
        self,
        own: Collection[bytes],
        node: Collection[bytes],
        declared_ports: Collection[int],
        probes: Probes,
    ) -> None:
        """`own` are the pod's addresses, and `node` those from which its node dials it."""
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

    def is_traffic(self, packet: Packet) -> bool:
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
            return bool(packet.payload) and flow not in self._probing
        return opens or bool(packet.payload)

    def _is_probe(self, request: Packet) -> bool:
        if request.destination_port in self._probes.opaque_ports:
            return request.ttl >= _UNFORWARDED_TTL
        return any(
            b"\r\nUser-Agent: " + each in request.payload for each in self._probes.user_agents
        )
