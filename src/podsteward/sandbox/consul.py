"""The sandbox's Consul: one server that keeps nothing on disk."""

import json
from collections.abc import Sequence
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from podsteward.core.objects import Json
from podsteward.sandbox.images import Layer, libraries
from podsteward.sandbox.layout import Layout

CONSUL_IMAGE = "local.test/consul:1"

QUIET = {"disable_update_check": True, "disable_coordinates": True, "log_level": "warn"}
UNUSED_PORTS = {"dns": -1, "serf_wan": -1, "grpc": -1}


def server(layout: Layout, name: str, ports: Sequence[int], **extra: object) -> list[str]:
    http, rpc, gossip, *https = ports
    listening = {
        "http": http,
        "server": rpc,
        "serf_lan": gossip,
        "https": https[0] if https else -1,
    }
    config = QUIET | {
        "node_name": name,
        "bind_addr": layout.host,
        "client_addr": layout.host,
        "ports": UNUSED_PORTS | listening,
    }
    file = layout.state / f"{name}.consul.json"
    file.write_text(json.dumps(config | extra))
    return [layout.programs["consul"], "agent", "-dev", f"-config-file={file}"]


def mesh_config(layout: Layout) -> Json:
    """Return podsteward's `mesh:` for this sandbox."""
    return {
        "consulAddress": layout.consul_address,
        "consulImage": CONSUL_IMAGE,
        "transparentProxy": False,
    }


def has_leader(address: str) -> bool:
    with closing(HTTPConnection(address.removeprefix("http://"), timeout=5)) as http:
        http.request("GET", "/v1/status/leader")
        response = http.getresponse()
        return response.status == 200 and b":" in response.read()


def build_image(layout: Layout, out: Path) -> None:
    layer, program = Layer(), Path(layout.programs["consul"])
    layer.add(program, "bin/consul")
    for library in sorted(libraries(program)):
        layer.add(Path(library), library.lstrip("/"))
    layer.write(out, CONSUL_IMAGE, {"Entrypoint": ["consul"]})
