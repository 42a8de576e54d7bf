"""A plan: the one write that the controller makes next for a pod."""

from dataclasses import dataclass
from datetime import datetime

from podsteward.core.objects import Json
from podsteward.core.verdict import Notice


@dataclass(frozen=True, slots=True)
class Annotate:
    patch: Json


@dataclass(frozen=True, slots=True)
class Release:
    patch: Json


@dataclass(frozen=True, slots=True)
class SetGate:
    open: bool
    patch: Json


@dataclass(frozen=True, slots=True)
class Delete:
    options: Json


@dataclass(frozen=True, slots=True)
class Plan:
    step: Annotate | Release | SetGate | Delete | None = None
    notice: Notice | None = None  # Recorded once the step has succeeded.
    wake_at: datetime | None = None
    dismisses: bool = False  # The pod stays, so its ReplicaSet should remove its replacement.
