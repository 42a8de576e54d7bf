"""What counts as a pod's traffic."""

import struct
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podsteward.core.details import DetailedPod
from podsteward.features.drain.rules.pod.tuning import Check
from podsteward.features.drain.rules.traffic.packets import Flows, parse, probes_of
from tests.support.objects import pod

SYN, RST, ACK, FIN = 2, 4, 16, 1
ADDRESSES = {4: ("10.0.0.5", "10.0.0.1", "192.0.2.7"), 6: ("fd00::5", "fd00::1", "fd00:1::7")}
STORED = '[{"name":"c","livenessProbe":{"grpc":{"port":9090}}}]'
OWN_AGENT = {"port": "http", "httpHeaders": [{"name": "user-agent", "value": "mine"}]}
POD = pod(
    kind=DetailedPod,
    annotations={"apps.kruise.io/container-probe-context": STORED},
    spec={
        "containers": [
            {
                "name": "c",
                "ports": [{"name": "http", "containerPort": 80}],
                "readinessProbe": {"httpGet": OWN_AGENT},
            }
        ]
    },
)


def request(agent):
    return f"GET / HTTP/1.1\r\nUser-Agent: {agent}\r\n\r\n".encode()


def wire(version, source, destination, ports, *, flags=ACK, data=b"", window=100, ttl=64):
    protocol, ends = 17 if flags is None else 6, source + destination
    tail = bytes(4) if flags is None else struct.pack("!8xBBH4x", 5 << 4, flags, window)
    rest = struct.pack("!HH", *ports) + tail + data
    if version == 6:
        return struct.pack("!B3xHBB", 0x60, len(rest), protocol, ttl) + ends + rest
    padding = bytes(6)  # As Ethernet adds to a short frame.
    return struct.pack("!BxH4xBB2x", 0x45, 20 + len(rest), ttl, protocol) + ends + rest + padding


def seen(version, peer, port, *packets):
    """Each packet is "in" or "out", and its fields."""
    own, node, client = (ip_address(each).packed for each in ADDRESSES[version])
    flows, peer = (
        Flows([own], [node], [80], probes_of(POD, Check(81, "/"))),
        {"node": node, "client": client}[peer],
    )
    ends = {"in": (peer, own, (40001, port)), "out": (own, peer, (port, 40001))}
    counted = [
        flows.is_traffic(parse(wire(version, *ends[way], **fields))) for way, fields in packets
    ]
    return any(counted) or flows.stalled


def exchange(data, **fields):
    opening = ("in", {"flags": SYN, **fields}), ("out", {"flags": SYN | ACK}), ("in", fields)
    return (
        *opening,
        ("in", {"data": data, **fields}),
        ("out", {"data": b"reply"}),
        ("in", {"flags": FIN | ACK}),
    )


CASES = {
    "a request": (True, "client", 80, *exchange(request("curl"))),
    "a connection alone": (True, "client", 80, ("in", {"flags": SYN})),
    "a port in the ephemeral range": (True, "client", 50051, *exchange(b"x")),
    "a request on an older connection": (True, "client", 80, ("in", {"data": b"x"})),
    "a download": (True, "client", 80, ("out", {"data": b"x"})),
    "a download whose reader is slow": (True, "client", 80, ("in", {"window": 0})),
    "a datagram": (True, "client", 53, ("in", {"flags": None, "data": b"x"})),
    "a request through a NodePort": (True, "node", 80, *exchange(request("curl"), ttl=63)),
    "a request from the node itself": (True, "node", 80, *exchange(request("curl"))),
    "gRPC through a NodePort": (True, "node", 9090, *exchange(b"PRI", ttl=63)),
    "a client that calls itself a probe": (True, "client", 80, *exchange(request("kube-probe/1"))),
    "a slow reader that left": (
        False,
        "client",
        80,
        ("in", {"window": 0}),
        ("in", {"flags": RST, "window": 0}),
    ),
    "a keep-alive": (False, "client", 80, ("in", {}), ("out", {})),
    "the end of an idle connection": (False, "client", 80, ("in", {"flags": FIN | ACK})),
    "the pod's own call": (
        False,
        "client",
        45000,
        ("out", {"flags": SYN}),
        ("in", {"flags": SYN | ACK}),
        ("in", {"data": b"x"}),
    ),
    "its own call from a low port": (
        False,
        "client",
        2000,
        ("out", {"flags": SYN}),
        ("in", {"data": b"x"}),
    ),
    "an HTTP probe": (False, "node", 80, *exchange(request("kube-probe/1.34"))),
    "a probe with a name of its own": (False, "node", 80, *exchange(request("mine"))),
    "a TCP probe that is greeted": (False, "node", 80, *exchange(b"")),
    "a moved gRPC probe": (False, "node", 9090, *exchange(b"PRI")),
    "our check": (False, "node", 81, *exchange(request("podsteward-drain-check"))),
}


@pytest.mark.parametrize("version", [4, 6])
def test_what_is_traffic(version):
    found = {name: seen(version, *case[1:]) for name, case in CASES.items()}
    assert found == {name: case[0] for name, case in CASES.items()}


@given(st.sampled_from([4, 6]), st.binary(max_size=40), st.integers(0, 99), st.integers(0, 255))
def test_a_whole_packet_is_read_and_a_damaged_one_is_a_packet_or_none(version, data, at, byte):
    ends = [ip_address(each).packed for each in ADDRESSES[version][:2]]
    whole = wire(version, *ends, (1, 2), data=data)
    packet = parse(whole)
    assert (packet.source, packet.destination_port, packet.payload) == (ends[0], 2, data)
    for damaged in (whole[:at], whole[:at] + bytes([byte]) + whole[at + 1 :]):
        assert (packet := parse(damaged)) is None or packet.payload in damaged


@pytest.mark.parametrize(
    ("asks", "answers", "counts"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b"HTTP/1.1 204\r\n\r\n", False),
        (bytes(200), bytes(200), False),
        (bytes(35), bytes(900), True),
        (bytes(900), bytes(35), True),
    ],
    ids=["keep-alive", "the same in TLS", "a download in HTTP/2", "an upload in HTTP/2"],
)
def test_only_a_connection_that_keeps_bringing_requests_is_given_up(asks, answers, counts):
    own, _, client = (ip_address(each).packed for each in ADDRESSES[4])
    flows = Flows([own], [], [80], probes_of(POD, None), patience=30)
    question = parse(wire(4, client, own, (40001, 80), data=asks))
    answer = parse(wire(4, own, client, (80, 40001), data=answers))
    seen = [flows.is_traffic(question, n) | flows.is_traffic(answer, n + 0.1) for n in range(40)]
    assert all(seen[:30]) and seen[-1] is counts
    assert flows.is_traffic(answer, 45)  # A long answer to its last request.
