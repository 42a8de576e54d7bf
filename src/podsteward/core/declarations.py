"""What a feature declares of itself: its labels and annotations, its Events and its rights."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from podsteward.core.patch import Section

Role: TypeAlias = Literal["webhook", "controller", "agent", "certs", "uninstall"]


@dataclass(frozen=True, slots=True)
class MetadataKey:
    """MetadataKey is a label or an annotation.

    The reference and the warnings of near misses come from these.
    """

    name: str
    section: Section
    meaning: str
    # A "switch" opts a pod in when it is "true". An "opt-in" does so in another way, and a
    # "setting" tunes a feature. These three go in a pod's template. We write a "record" ourselves.
    use: Literal["switch", "opt-in", "setting", "record", "other"] = "other"
    on: str = "Pod"
    misspellings: str = ""  # A pattern that RE2 and Python read alike, for a foreign prefix.

    @property
    def inherited(self) -> bool:
        """Return whether a namespace can give this to its pods."""
        return self.use in ("switch", "setting") and "Namespace" in self.on.split(", ")


@dataclass(frozen=True, slots=True)
class Reason:
    """Reason is the reason of an Event that a feature records."""

    name: str
    meaning: str
    on: str = "Pod"


@dataclass(frozen=True, slots=True)
class Right:
    """Right is one RBAC rule of one of the chart's roles. Its lists are words with spaces between."""

    role: Role
    group: str
    resources: str
    verbs: str
    why: str
    names: str = ""
    own_namespace: bool = False  # It goes in the Role, and not in the ClusterRole.
