"""What a rule answers. A refusal is a value; exceptions are for faults."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from podsteward.core.patch import Edit
from podsteward.core.review import Draft

Mode: TypeAlias = Literal["off", "audit", "enforce"]


@dataclass(frozen=True, slots=True)
class Allow:
    reason: str = ""  # Stable: metrics and logs key on it. Empty if the rule had no say.
    edits: tuple[Edit, ...] = ()
    change: str = ""  # The edits in words, to follow "would" in audit mode.
    warnings: tuple[str, ...] = ()
    # What later stages are shown instead of the pod as it arrived, if an edit concerns them.
    draft: Draft | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Deny:
    reason: str
    message: str
    code: int = 400
    until_admitted: bool = field(default=False, compare=False)  # An owner's retry passes by itself.
    retry_after: int = 0  # Seconds. With it, client-go repeats a 429 by itself, 10 times.
    cause: str = ""  # For programs, in the Status's `details.causes`.


Verdict: TypeAlias = Allow | Deny

PASS = Allow()


@dataclass(frozen=True, slots=True)
class Notice:
    """Notice is an Event that a rule wants recorded."""

    reason: str
    note: str
    warning: bool = False
    routine: bool = False  # The object itself shows as much, so a burst of these may be thinned.
