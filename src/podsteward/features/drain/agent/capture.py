"""Watches a pod's packets from its node's network. It takes the capability NET_RAW.

The filter is classic BPF, written by hand. The kernel takes it from a socket option, where libpcap
would be a C library in the image.
"""

import asyncio
import ctypes
import socket
import struct
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address

from podsteward.core.details import DetailedPod
from podsteward.features.drain.rules.pod.tuning import Timing
from podsteward.features.drain.rules.traffic.packets import Flows, parse, probes_of

_SNAP_BYTES = 1024  # The headers, and enough of a request to find a probe's User-Agent.
_MAX_PACKETS = 1000  # In one poll. The socket's buffer holds fewer.
_ETH_P_ALL, _SO_ATTACH_FILTER, _SOL_PACKET, _PACKET_STATISTICS = 3, 26, 263, 6
_LOAD_WORD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06  # Classic BPF.


class CannotWatch(Exception):
    """CannotWatch says why a pod's traffic cannot be seen."""


class Capture:
    """Capture tells when a pod last had traffic."""

    def __init__(self, pod: DetailedPod, times: Timing) -> None:
        if pod.spec.host_network:
            raise CannotWatch(
                "it shares the node's network, where its traffic cannot be told apart"
            )
        try:
            own = sorted(map(ip_address, pod.ips), key=lambda each: each.version)
            node = [_source_towards(each) for each in own]
            self._socket = socket.socket(
                socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ETH_P_ALL)
            )
        except PermissionError:
            raise CannotWatch(
                "the agent lacks NET_RAW; set agent.watchTraffic in the chart"
            ) from None
        except (OSError, ValueError) as error:
            raise CannotWatch(f"the agent cannot watch its address: {error}") from None
        self._socket.setblocking(False)
        _attach_filter(self._socket, own)
        declared = [
            port.container_port for each in pod.spec.running_containers for port in each.ports
        ]
        # A balancer that lags keeps its connections busy too, so this must outlast any usual lag.
        patience = max(times.seconds, times.deadline_seconds / 3)
        probes = probes_of(pod, times.check)
        self._flows = Flows([each.packed for each in own], node, declared, probes, patience)
        self.started = self.last_traffic = asyncio.get_running_loop().time()

    @property
    def kept(self) -> int:
        """Return how many connections are in use, and are no longer waited for."""
        return len(self._flows.kept)

    def close(self) -> None:
        self._socket.close()

    def poll(self) -> None:
        """Read the packets that have come since the last call."""
        busy, now = False, asyncio.get_running_loop().time()
        for _ in range(_MAX_PACKETS):
            try:
                packet = parse(self._socket.recv(_SNAP_BYTES))
            except BlockingIOError:
                break
            busy |= packet is not None and self._flows.is_traffic(packet, now)
        _, dropped = struct.unpack(
            "II", self._socket.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8)
        )
        if dropped:
            self._flows.forget()
        if busy or dropped or self._flows.stalled:  # What we did not see may have been traffic.
            self.last_traffic = now


def _source_towards(address: IPv4Address | IPv6Address) -> bytes:
    """Find the address that the kubelet's probes come from. Connecting UDP sends nothing."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect((str(address), 9))
        return ip_address(route.getsockname()[0].partition("%")[0]).packed


def _attach_filter(capture: socket.socket, own: Iterable[IPv4Address | IPv6Address]) -> None:
    """Have the kernel pass only packets whose source or destination ends as one of these does."""
    words = [
        (offset, int(each) & 0xFFFFFFFF)
        for each in own
        for offset in ((12, 16) if each.version == 4 else (20, 36))
    ]
    program = []
    for position, (offset, word) in enumerate(words):
        to_the_last = 2 * (len(words) - position) - 1
        program += [(_LOAD_WORD, 0, 0, offset), (_JUMP_IF_EQUAL, to_the_last, 0, word)]
    program += [(_RETURN, 0, 0, 0), (_RETURN, 0, 0, _SNAP_BYTES)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    description = struct.pack("HP", len(program), ctypes.addressof(code))
    capture.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, description)
