"""A closed pod: which of its ports stay open, and how its probes get in."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from podsteward.core import probe_relay
from podsteward.core.objects import Json
from podsteward.core.patch import Edit, SetField
from podsteward.core.pod import Pod
from podsteward.core.probe_relay import relay_path
from podsteward.core.review import Draft, DraftContainer
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import Annotations, BadAnnotation

EXCLUDED = "transparent-proxy-exclude-inbound-ports"
MAX_EXCLUDED = 100

_HANDLERS = ("httpGet", "tcpSocket", "grpc")
_SCHEME_AND_HOST = re.compile(r"^([A-Za-z][-+.A-Za-z0-9]*:)?//[^/?#]*")  # The kubelet drops them.


def is_closed(annotations: Annotations, *, by_default: bool) -> bool:
    value = annotations.text(keys.INBOUND)
    if value is not None and value.strip() not in ("closed", "open"):
        raise BadAnnotation(keys.INBOUND, value, '"closed" or "open"')
    return by_default if value is None else value.strip() == "closed"


def was_closed(pod: Pod) -> bool:
    """Return whether injection closed this pod. It gives each such pod a token, relay or not."""
    has_rules = any(each.name == keys.NETWORK_CONTAINER for each in pod.spec.init_containers)
    return has_rules and probe_relay.TOKEN in pod.annotations


def excluded_ports(annotations: Annotations) -> list[str]:
    """Read the ports that stay open, each as PORT or FIRST:LAST."""
    items = list(filter(None, annotations.items(EXCLUDED)))
    if len(items) > MAX_EXCLUDED:
        raise BadAnnotation(EXCLUDED, annotations.values[EXCLUDED], f"{MAX_EXCLUDED} items at most")
    found = []
    for item in items:
        ends = [annotations.resolve(each.strip()) or 0 for each in item.split(":", 1)]
        if not 0 < ends[0] <= ends[-1]:
            expected = "a port from 1 to 65535, the name of a container's port, or FIRST:LAST"
            raise BadAnnotation(EXCLUDED, item, expected, item=True)
        found.append(":".join(map(str, ends)))
    return found


def relay_probes(pod: Draft, token: str, ours: frozenset[str]) -> tuple[list[Edit], Draft]:
    """Send the probes and HTTP hooks of the pod's own containers through the relay.

    Also return the pod with its new liveness probes, as a later stage may move those.
    """
    edits: list[Edit] = []
    shown: dict[str, list[DraftContainer]] = {"containers": [], "initContainers": []}
    for field, index, container in pod.spec.placed_containers():
        for place, handler in _handlers(container) if container.name not in ours else ():
            if relayed := _relayed(handler, container, token):
                edits.append(SetField(f"/spec/{field}/{index}/{place}", relayed))
                if place == "livenessProbe":
                    raw = msgspec.Raw(msgspec.json.encode(relayed))
                    container = replace(container, liveness_probe=raw)
        shown[field].append(container)
    spec = replace(
        pod.spec,
        containers=tuple(shown["containers"]),
        init_containers=tuple(shown["initContainers"]),
    )
    return edits, replace(pod, spec=spec)


def _object(value: Any) -> Json:
    """Return an object's fields. The API server checks the types, but a file may hold anything."""
    value = msgspec.json.decode(value or b"{}") if isinstance(value, msgspec.Raw) else value
    return value if isinstance(value, dict) else {}


def _handlers(container: DraftContainer) -> Iterator[tuple[str, Json]]:
    for place, probe in (
        ("livenessProbe", container.liveness_probe),
        ("readinessProbe", container.readiness_probe),
        ("startupProbe", container.startup_probe),
    ):
        if probe:
            yield place, _object(probe)
    for hook, handler in _object(container.lifecycle).items() if container.lifecycle else ():
        if hook in ("postStart", "preStop"):
            yield f"lifecycle/{hook}", _object(handler)


def _relayed(handler: Json, container: DraftContainer, token: str) -> Json | None:
    """Return the probe or the hook as a GET of the relay. None if it needs no way in, or has one."""
    kind = next((each for each in _HANDLERS if handler.get(each)), "")
    action = _object(handler.get(kind))
    port = action.get("port")
    port = next((each.container_port for each in container.ports if each.name == port), port)
    if not isinstance(port, int) or port == probe_relay.PORT or action.get("host"):
        return None
    if kind == "httpGet":
        target = _SCHEME_AND_HOST.sub("", str(action.get("path") or ""))
        path = relay_path("https" if action.get("scheme") == "HTTPS" else "http", port, target)
    elif kind == "grpc":
        path = relay_path("grpc", port, quote(str(action.get("service") or ""), safe=""))
    else:
        path = relay_path("tcp", port)
    own = action.get("httpHeaders")
    headers = [*own] if isinstance(own, list) else []
    headers.append({"name": probe_relay.TOKEN_HEADER, "value": token})
    request = {"path": path, "port": probe_relay.PORT, "scheme": "HTTP", "httpHeaders": headers}
    return {key: value for key, value in handler.items() if key != kind} | {"httpGet": request}
