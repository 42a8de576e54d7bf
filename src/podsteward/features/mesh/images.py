"""Which versions of Consul's images go together, as far as their tags tell."""

import re
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

Version: TypeAlias = tuple[int, int, int]

# By Consul's minor version: an Envoy that each of its releases supports, and its dataplane.
_COMPANIONS = {
    7: ("1.13.1", ""),
    8: ("1.14.2", ""),
    9: ("1.16.0", ""),
    10: ("1.18.3", ""),
    11: ("1.20.1", ""),
    12: ("1.22.0", ""),
    13: ("1.23.0", ""),
    14: ("1.24.0", "1.0"),
    15: ("1.25.1", "1.1"),
    16: ("1.26.2", "1.2"),
    17: ("1.27.2", "1.3"),
    18: ("1.28.1", "1.4"),
    19: ("1.29.5", "1.5"),
    20: ("1.31.2", "1.6"),
    21: ("1.33.2", "1.7"),
    22: ("1.35.3", "1.9"),
}
_REPORTED = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})(.*)")

_TAG = re.compile(
    r"[^@]*:(?:[a-z]+-)*v?([0-9]{1,4})\.([0-9]{1,4})(?:\.([0-9]{1,4}))?(-[^@/]*)?(@.*)?"
)
_NO_DATAPLANE = "none"
_LATEST_PATCH = 9999
# The repository's name must say what it holds. A user's own build may have any numbering.
_NAMED = r"(.*/)?{}(-enterprise|-fips|-alpine|-distroless|-enterprise-fips)?:"


def version_of(image: str, program: str) -> Version | None:
    found = _TAG.fullmatch(image) if re.match(_NAMED.format(program), image) else None
    return found and (int(found[1]), int(found[2]), int(found[3] or _LATEST_PATCH))


class Images(NamedTuple):
    consul: str
    envoy: str
    dataplane: str


def oldest(reported: Iterable[str]) -> str:
    """Return the lowest of the servers' versions, as a client may not be ahead of any."""
    found = filter(None, map(_REPORTED.fullmatch, reported))
    return min(found, key=lambda each: tuple(map(int, each.groups()[:3])), default=[""])[0]


def suiting(reported: str, consul_image: str) -> Images:
    """Return the images for servers of this version. With none, go by the image, or take the newest."""
    found = _REPORTED.fullmatch(reported)
    version = (int(found[1]), int(found[2]), int(found[3])) if found else None
    major, minor, patch = version or version_of(consul_image, "consul") or (1, max(_COMPANIONS), 0)
    # An Enterprise or a development build may have a patch number that no public image has.
    tag = f"{major}.{minor}.{patch}" if found and not found[4] else f"{major}.{minor}"
    known = max(_COMPANIONS) if major > 1 else min(max(minor, min(_COMPANIONS)), max(_COMPANIONS))
    envoy, dataplane = _COMPANIONS[known]
    return Images(
        f"hashicorp/consul:{tag}",
        f"envoyproxy/envoy:v{envoy}",
        f"hashicorp/consul-dataplane:{dataplane}" if dataplane else _NO_DATAPLANE,
    )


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
    if consul and envoy and envoy < (1, 15, 0) and speaks_xds_v3(consul_image):
        return "envoyImage", (
            f"{envoy_image} is too old for {consul_image}; use an Envoy that your Consul supports"
        )
    return None


def dataplane_conflict(image: str) -> tuple[str, str] | None:
    """Return the key of the dataplane's image if it lacks a flag that we always pass, and why."""
    version = version_of(image, "consul-dataplane")
    if image == _NO_DATAPLANE:
        return "proxy", "the dataplane takes Consul 1.14 or newer; use another proxy"
    if version and version < {(1, 0): (1, 0, 4), (1, 1): (1, 1, 3)}.get(version[:2], (1, 2, 1)):
        return "dataplaneImage", (
            f"{image} lacks the flag -graceful-port; use 1.0.4, 1.1.3, 1.2.1 or newer"
        )
    return None
