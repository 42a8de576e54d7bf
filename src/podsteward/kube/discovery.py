"""Asks the API server which kinds it serves, for those that are not built in."""

import asyncio
import re
from contextlib import suppress

from podsteward.core.objects import OwnerReference, View
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden, NotFound, ServerError
from podsteward.kube.resources import Resource

_GROUP_VERSION = re.compile(r"[a-z0-9][-.a-z0-9]*/[a-z0-9]+")  # Users write owner references.


class _Served(View, frozen=True):
    name: str = ""
    kind: str = ""
    namespaced: bool = False
    short_names: tuple[str, ...] = ()


class _Version(View, frozen=True):
    group_version: str = ""
    resources: tuple[_Served, ...] = ()


class _Group(View, frozen=True):
    name: str = ""
    preferred_version: _Version = _Version()


class _Groups(View, frozen=True):
    groups: tuple[_Group, ...] = ()


async def resource_for(client: Client, owner: OwnerReference) -> Resource | None:
    """Return where an owner is served. None if its kind or its version is not."""
    for each in await _served(client, owner.api_version):
        if each.kind == owner.kind:
            return Resource(owner.api_version, each.kind, each.name, each.namespaced)
    return None


async def resources_named(client: Client, word: str) -> list[Resource]:
    """Return the namespaced kinds that kubectl knows by this word, as `ro` or `rollout.argoproj.io`."""
    name, _, group = word.lower().partition(".")
    groups = (await client.get("/apis", _Groups)).groups
    versions = [each.preferred_version.group_version for each in groups if group in ("", each.name)]
    served = await asyncio.gather(*(_served(client, each) for each in versions))
    return [
        Resource(version, each.kind, each.name)
        for version, kinds in zip(versions, served, strict=True)
        for each in kinds
        if each.namespaced and name in (each.kind.lower(), each.name, *each.short_names)
    ]


async def _served(client: Client, api_version: str) -> list[_Served]:
    with suppress(Forbidden, NotFound, ServerError):  # An aggregated server may be down.
        if _GROUP_VERSION.fullmatch(api_version):
            version = await client.get(f"/apis/{api_version}", _Version)
            return [each for each in version.resources if "/" not in each.name]
    return []
