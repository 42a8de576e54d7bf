"""Finds the probes of a pod, so that they are not taken for its traffic."""

from contextlib import suppress

import msgspec

from podsteward.core import probe_relay, traffic
from podsteward.core.details import DetailedContainer, DetailedPod, Handler
from podsteward.features.drain.rules.packets import Probes
from podsteward.features.drain.rules.tuning import Check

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
