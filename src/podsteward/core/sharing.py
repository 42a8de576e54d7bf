"""Lets cached objects share the parts that are equal. A workload's pods differ in very little.

A shared dict is everybody's, so nothing that comes out of a cache may be changed.
"""

from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec.structs import force_setattr, replace

from podsteward.core.objects import Metadata, Object
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload

T = TypeVar("T")

# A list brings a workload's pods one after another, so a small memory finds nearly all that can be
# shared. It also bounds what the table itself keeps alive.
MAX_REMEMBERED_BYTES = 1 << 19

_ENCODE = msgspec.json.Encoder().encode


class Sharing:
    """Sharing replaces the parts of cached objects by equal parts that it has seen before."""

    def __init__(self) -> None:
        self._parts: dict[object, Any] = {}
        self._bytes = 0
        self._has_forgotten = False
        self._reminding = False

    def compact(self, fresh: Object, previous: Object | None = None) -> None:
        """Swap parts for their equals, in place.

        Its twins may be long forgotten when an object changes, so its `previous` version reminds us
        of what it shared.
        """
        if self._bytes > MAX_REMEMBERED_BYTES:
            self._parts, self._bytes = {}, 0
            self._has_forgotten = True
        if previous and self._has_forgotten:
            self._reminding = True
            self._share(previous)
        self._reminding = False
        self._share(fresh)
        if (
            previous and previous.name == fresh.name
        ):  # Keys of stores and indexes keep the old text.
            force_setattr(fresh.metadata, "name", previous.name)

    def _share(self, fresh: Object) -> None:
        self._metadata(fresh.metadata)
        if isinstance(fresh, Pod):
            self._pod(fresh)
        elif isinstance(fresh, Workload):
            self._metadata(fresh.spec.template.metadata)
            self._fields(fresh.spec.template, "spec")

    def _metadata(self, metadata: Metadata) -> None:
        self._fields(metadata, "namespace", "generate_name", "creation_timestamp")
        self._fields(metadata, "owner_references", "labels", "annotations")

    def _pod(self, pod: Pod) -> None:
        node = self._part(pod.spec.node_name)
        anywhere = self._part(replace(pod.spec, node_name=""))
        force_setattr(pod, "spec", replace(anywhere, node_name=node))
        status = pod.status
        self._fields(status, "phase", "host_ip", "resources", "allocated_resources", "conditions")
        for each in (*status.container_statuses, *status.init_container_statuses):
            self._fields(each, "name", "state", "resources", "allocated_resources")

    def _fields(self, holder: msgspec.Struct, *names: str) -> None:
        for name in names:
            if value := getattr(holder, name):
                force_setattr(holder, name, self._part(value))

    def _part(self, value: T) -> T:
        """Return an equal that we have seen, or else the value with its own parts shared."""
        key: object = value
        if isinstance(value, str | datetime):
            size = len(value) if isinstance(value, str) else 0
        else:
            key, size = hash(text := _ENCODE(value)), len(text)
        known: T | None = self._parts.get(key)
        if known is not None:
            return known if known == value else value
        # To rebuild what a cached object holds would part it from its twins.
        shared: T = value if self._reminding else self._within(value)
        self._parts[key] = shared
        self._bytes += size + 100  # And what Python needs for the entry.
        return shared

    def _within(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._part(key): self._any(each) for key, each in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self._any, value))
        if isinstance(value, msgspec.Struct):
            for name in value.__struct_fields__:
                force_setattr(value, name, self._any(getattr(value, name)))
        return value

    def _any(self, value: T) -> T:
        return self._part(value) if value and not isinstance(value, int | float) else value
