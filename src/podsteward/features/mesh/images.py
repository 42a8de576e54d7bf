"""Which versions of Consul's images go together, as far as their tags tell."""

import re
from typing import TypeAlias

Version: TypeAlias = tuple[int, int, int]

TESTED_CONSUL, ITS_ENVOY = "hashicorp/consul:1.7.3", "envoyproxy/envoy:v1.13.1"
# These two are of the same release of Consul as the default dataplane.
AGENTLESS_CONSUL, AGENTLESS_ENVOY = "hashicorp/consul:1.20", "envoyproxy/envoy:v1.31.2"

_TAG = re.compile(
    r"[^@]*:(?:[a-z]+-)*v?([0-9]{1,4})\.([0-9]{1,4})(?:\.([0-9]{1,4}))?(-[^@/]*)?(@.*)?"
)
_LATEST_PATCH = 9999
# The repository's name must say what it holds. A user's own build may have any numbering.
_NAMED = r"(.*/)?{}(-enterprise|-fips|-alpine|-distroless|-enterprise-fips)?:"


def version_of(image: str, program: str) -> Version | None:
    found = _TAG.fullmatch(image) if re.match(_NAMED.format(program), image) else None
    return found and (int(found[1]), int(found[2]), int(found[3] or _LATEST_PATCH))


def speaks_xds_v3(consul_image: str) -> bool:
    return (version_of(consul_image, "consul") or (0, 0, 0)) >= (1, 10, 0)


def envoy_conflict(consul_image: str, envoy_image: str, backend: str) -> tuple[str, str] | None:
    """Return the key of an image with which Envoy cannot start, and why."""
    consul, envoy = version_of(consul_image, "consul"), version_of(envoy_image, "envoy")
    if consul and consul < (1, 13, 0) and backend == "catalog":
        return "consulImage", (
            f"{consul_image} lacks the flag -node-name, which Envoy needs with the catalog "
            "backend; use Consul 1.13 or newer, or backend: agent"
        )
    if consul and envoy and envoy >= (1, 17, 0) and not speaks_xds_v3(consul_image):
        return "envoyImage", (
            f"{envoy_image} has dropped xDS v2, and {consul_image} has no other; "
            "use an Envoy that your Consul supports"
        )
    if envoy and envoy < (1, 15, 0) and speaks_xds_v3(consul_image):
        return "envoyImage", (
            f"{envoy_image} is too old for {consul_image}; use an Envoy that your Consul supports"
        )
    return None


def dataplane_conflict(image: str) -> tuple[str, str] | None:
    """Return the key of the dataplane's image if it lacks a flag that we always pass, and why."""
    version = version_of(image, "consul-dataplane")
    if version and version < {(1, 0): (1, 0, 4), (1, 1): (1, 1, 3)}.get(version[:2], (1, 2, 1)):
        return "dataplaneImage", (
            f"{image} lacks the flag -graceful-port; use 1.0.4, 1.1.3, 1.2.1 or newer"
        )
    return None
