"""Envoy's bootstrap, as `consul connect envoy` writes it."""

from ipaddress import ip_address
from typing import Any

import msgspec

_XDS_CLUSTER = "local_agent"


def following_dns(bootstrap: bytes, host: str) -> bytes:
    """Have Envoy look Consul's servers up by name.

    Consul resolves the name once, and writes the address of a server that its next rollout replaces.
    """
    try:
        ip_address(host)
    except ValueError:
        config = msgspec.json.decode(bootstrap)
        for cluster in config["static_resources"]["clusters"]:
            if cluster["name"] == _XDS_CLUSTER:
                cluster["type"] = "STRICT_DNS"
                _set_addresses(cluster, host)
        return msgspec.json.encode(config)
    return bootstrap


def _set_addresses(value: Any, host: str) -> None:
    """Set each socket's address. Where those are depends on Consul's version."""
    if isinstance(value, dict):
        if "socket_address" in value:
            value["socket_address"]["address"] = host
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        _set_addresses(each, host)
