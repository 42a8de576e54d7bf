"""Chooses a proxy by Go's rules, which unlike Python's know CIDR ranges and spare loopback."""

import ipaddress
import os
from collections.abc import Mapping
from contextlib import suppress

from yarl import URL

from podsteward.kube.config import Cluster


def proxy_for(cluster: Cluster, environ: Mapping[str, str] = os.environ) -> str | None:
    def variable(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name, "")

    if cluster.proxy_url:
        return cluster.proxy_url
    server = URL(cluster.server)
    proxy = variable(f"{server.scheme}_proxy")
    direct = ["localhost", "127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if not proxy or any(_covers(entry.strip(), server) for entry in direct if entry.strip()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, server: URL) -> bool:
    host = server.host or ""
    entry = entry.removesuffix(f":{server.port}").strip("[]")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.lstrip("*"))
    return entry in ("*", host) or host.endswith(f".{entry}")
