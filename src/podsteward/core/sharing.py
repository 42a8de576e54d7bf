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
MAX_REMEMBERED_BYTES = 2 << 20

_ENCODE = msgspec.json.Encoder().encode


class Sharing:
    """Sharing replaces the parts of cached objects by equal parts that it has seen before."""

    def __init__(self) -> None:
        self._parts: dict[object, Any] = {}
        self._bytes = 0
        self._has_forgotten = False

    def compact(self, fresh: Object, previous: Object | None = None) -> None:
        """Swap parts for their equals, in place.

        Its twins may be long forgotten when an object changes, so its `previous` version reminds us
        of what it shared.
        """
        if self._bytes > MAX_REMEMBERED_BYTES:
            self._parts, self._bytes = {}, 0
            self._has_forgotten = True
        if previous and self._has_forgotten:
            self._share(previous)
        self._share(fresh)

    def _share(self, fresh: Object) -> None:
        self._metadata(fresh.metadata)
        if isinstance(fresh, Pod):
            self._pod(fresh)
        elif isinstance(fresh, Workload):
            self._metadata(fresh.spec.template.metadata)
            self._fields(fresh.spec.template, "spec")

    def _metadata(self, metadata: Metadata) -> None:
        self._fields(metadata, "namespace", "generate_name", "owner_references")
        for name in ("labels", "annotations"):
            own = getattr(metadata, name)
            if (shared := self._part(own)) is own:  # It has no twin, but its values may.
                own.update({key: self._part(value) for key, value in own.items()})
            force_setattr(metadata, name, shared)

    def _pod(self, pod: Pod) -> None:
        node = self._part(pod.spec.node_name)
        anywhere = self._part(replace(pod.spec, node_name=""))
        force_setattr(pod, "spec", replace(anywhere, node_name=node))
        self._fields(pod.status, "phase", "host_ip", "resources", "allocated_resources")
        for condition in pod.status.conditions:
            self._fields(condition, "type", "status", "reason", "last_transition_time")
        for status in (*pod.status.container_statuses, *pod.status.init_container_statuses):
            self._fields(status, "name", "resources", "allocated_resources")

    def _fields(self, holder: msgspec.Struct, *names: str) -> None:
        for name in names:
            if value := getattr(holder, name):
                force_setattr(holder, name, self._part(value))

    def _part(self, value: T) -> T:
        key: object = value
        if isinstance(value, str | datetime):
            size = len(value) if isinstance(value, str) else 0
        else:
            key, size = hash(text := _ENCODE(value)), len(text)
        known: T | None = self._parts.get(key)
        if known is None:
            self._parts[key] = value
            self._bytes += size + 100  # And what Python needs for the entry.
        return known if known is not None and known == value else value
