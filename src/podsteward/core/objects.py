"""What all Kubernetes objects share.

A view declares only the fields that we read, so decoding skips the rest. For the same reason a
view is never written back: it would lose every field that it does not know.
"""

from datetime import UTC, datetime
from typing import Annotated, Any, Self, TypeAlias

import msgspec

Json: TypeAlias = dict[str, Any]
Key: TypeAlias = tuple[str, str]  # Namespace ("" at cluster scope) and name.
Time: TypeAlias = Annotated[datetime, msgspec.Meta(tz=True)]  # A naive time cannot be compared.

EPOCH = datetime.fromtimestamp(0, UTC)


class View(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """View is a read-only part of a Kubernetes object, with only the fields that we read.

    Decoded JSON holds no cycles, so the collector is spared a walk over every cached object.
    """


class OwnerReference(View, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool | None = None


class Metadata(View, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()


class Condition(View, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: Time | None = None


class Object(View, frozen=True):
    metadata: Metadata = msgspec.field(default_factory=Metadata)

    @property
    def key(self) -> Key:
        return (self.metadata.namespace, self.metadata.name)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def created(self) -> datetime:
        return self.metadata.creation_timestamp or EPOCH

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.metadata.owner_references:
            if owner.controller:
                return owner
        return None

    @property
    def preconditions(self) -> Json:
        """Return the metadata that makes a write fail with 409 unless the object is as we saw it."""
        return {"uid": self.uid, "resourceVersion": self.metadata.resource_version}


class Record(View, frozen=True, omit_defaults=True):
    """Record is our bookkeeping in an annotation.

    It names its object's UID, so a copy that arrives on another object counts for nothing.
    """

    uid: str

    @classmethod
    def read(cls, holder: Object, key: str) -> Self | None:
        return cls.decode(holder.metadata.annotations.get(key), holder.uid)

    @classmethod
    def decode(cls, text: str | None, uid: str) -> Self | None:
        if text is None:
            return None
        try:
            record = msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, RecursionError):
            return None
        return record if record.uid == uid else None

    @classmethod
    def read_all(cls, holder: Object, prefix: str) -> dict[str, Self]:
        """Read every valid record under `prefix`, by the rest of its key."""
        return {
            key.removeprefix(prefix): record
            for key in holder.metadata.annotations
            if key.startswith(prefix) and (record := cls.read(holder, key))
        }

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def micro_timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def without_nulls(value: Any) -> Any:
    """Drop null fields at every depth, as Kubernetes reads them as absent."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    return value
