"""A liveness probe: its validation, and its stored form, which is Kruise's to the byte.

Fields stand in Go's order, and are left out where Go leaves them out.
"""

import re
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec.structs import replace

from podsteward.core.objects import View
from podsteward.core.pod import Pod
from podsteward.core.text import printable
from podsteward.features.liveness import keys

_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_PortNumber: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=65535)]
_PORT_NAME = re.compile(r"(?=.{1,15}\Z)(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*")
_HEADER_NAME = re.compile(r"[-A-Za-z0-9]+")
_GO_ESCAPES = [(each, f"\\u{ord(each):04x}") for each in "<>&\u2028\u2029"]


class BadProbe(ValueError):
    pass


class _Closed(View, frozen=True, forbid_unknown_fields=True):
    """_Closed is a view that refuses unknown fields.

    A field that we do not know may change what the probe means.
    """


class Exec(_Closed, frozen=True):
    command: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class Header(_Closed, frozen=True):
    name: str
    value: str = ""


class HttpGet(_Closed, frozen=True, kw_only=True, omit_defaults=True):
    path: str = ""
    port: _PortNumber | str
    host: str = ""
    scheme: Literal["", "HTTP", "HTTPS"] = ""
    http_headers: list[Header] = []


class TcpSocket(_Closed, frozen=True, omit_defaults=True):
    port: _PortNumber | str
    host: str = ""


class Grpc(_Closed, frozen=True):
    port: _PortNumber
    service: str | None = ""


class Probe(_Closed, frozen=True, omit_defaults=True):
    exec: Exec | None = None
    http_get: HttpGet | None = None
    tcp_socket: TcpSocket | None = None
    grpc: Grpc | None = None
    initial_delay_seconds: _Count = 0
    timeout_seconds: _Count = 0
    period_seconds: _Count = 0
    success_threshold: Literal[0, 1] = 0
    failure_threshold: _Count = 0
    termination_grace_period_seconds: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] | None = None


class _Entry(View, frozen=True):
    name: str
    liveness_probe: msgspec.Raw


_PROBE = msgspec.json.Decoder(Probe)
_ENTRIES = msgspec.json.Decoder(list[_Entry])
_UNREADABLE = (msgspec.DecodeError, RecursionError, UnicodeError)


def parse_probe(raw: bytes | msgspec.Raw) -> Probe:
    """Validate and default as the API server would: a moved probe escapes its checks."""
    try:
        probe = _PROBE.decode(raw)
    except _UNREADABLE as error:
        raise BadProbe(_summary(error)) from None
    handlers = (probe.exec, probe.http_get, probe.tcp_socket, probe.grpc)
    if handlers.count(None) != len(handlers) - 1:
        raise BadProbe("it needs exactly one of exec, httpGet, tcpSocket and grpc")
    if target := probe.http_get or probe.tcp_socket:
        if target.host:
            raise BadProbe("it sets host, and the agent dials only the pod's IP")
        if isinstance(target.port, str) and not _PORT_NAME.fullmatch(target.port):
            raise BadProbe("its port is neither a number nor a valid port name")
    if http := probe.http_get:
        for header in http.http_headers:
            if not _HEADER_NAME.fullmatch(header.name):
                raise BadProbe("a header's name is not valid")
        if not (http.path and http.scheme):
            http = replace(http, path=http.path or "/", scheme=http.scheme or "HTTP")
    timed = probe.timeout_seconds and probe.period_seconds and probe.failure_threshold
    if timed and probe.success_threshold and http is probe.http_get and not probe.grpc:
        return probe  # As nearly always: the API server has filled in the defaults.
    return replace(
        probe,
        http_get=http,
        grpc=probe.grpc and replace(probe.grpc, service=probe.grpc.service or ""),
        timeout_seconds=probe.timeout_seconds or 1,
        period_seconds=probe.period_seconds or 10,
        success_threshold=1,
        failure_threshold=probe.failure_threshold or 3,
    )


def has_stored_probes(pod: Pod) -> bool:
    annotations = pod.metadata.annotations
    return keys.PROBES in annotations or keys.OLDER_PROBES in annotations


def stored_probes(pod: Pod) -> dict[str, msgspec.Raw]:
    """Read the stored probes by container, unvalidated.

    Raises BadProbe if an annotation is unreadable.
    """
    stored: dict[str, msgspec.Raw] = {}
    for key in keys.PROBE_KEYS:
        if key in pod.annotations:
            try:
                stored |= {e.name: e.liveness_probe for e in _ENTRIES.decode(pod.annotations[key])}
            except _UNREADABLE as error:
                raise BadProbe(f"annotation {key} is not readable: {_summary(error)}") from None
    return stored


def encode_probes(probes: dict[str, Probe | msgspec.Raw]) -> str:
    entries = [{"name": name, "livenessProbe": probe} for name, probe in probes.items()]
    text = msgspec.json.encode(entries).decode()
    for character, escape in _GO_ESCAPES:
        text = text.replace(character, escape)
    return text


def _summary(error: Exception) -> str:
    text = " ".join(printable(str(error)).split()).replace("`", "").replace("$.", "")
    return text[:1].lower() + text[1:120]
