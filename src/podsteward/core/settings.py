"""The building blocks of the configuration. Each description completes "expected ..."."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from msgspec import Meta, field

from podsteward.core.objects import View
from podsteward.core.verdict import Mode

DAY = 86400

Seconds: TypeAlias = Annotated[
    int, Meta(ge=0, le=DAY, description=f"a whole number of seconds from 0 to {DAY}")
]
OptionalSeconds: TypeAlias = Annotated[
    Annotated[int, Meta(ge=0, le=DAY)] | None,
    Meta(description=f"a whole number of seconds from 0 to {DAY}"),
]
PositiveSeconds: TypeAlias = Annotated[
    int, Meta(ge=1, le=DAY, description=f"a whole number of seconds from 1 to {DAY}")
]
Switch: TypeAlias = Annotated[bool, Meta(description="true or false")]
NamespaceName: TypeAlias = Annotated[
    str,
    Meta(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\Z", description="the name of a namespace"),
]
NamespaceModes: TypeAlias = Annotated[
    dict[NamespaceName, Mode],
    Meta(description="a mapping from the names of namespaces to off, audit or enforce"),
]


class FeatureSettings(View, frozen=True, kw_only=True):
    """FeatureSettings is a feature's settings. Its mode may differ from one namespace to the next."""

    mode: Mode = "enforce"
    namespace_modes: NamespaceModes = field(default_factory=dict)

    def mode_in(self, namespace: str) -> Mode:
        return self.namespace_modes.get(namespace, self.mode)

    def missing(self) -> str:
        """Say which setting the feature lacks, so that it is off in any mode. Empty if none."""
        return ""

    def conflict(self) -> tuple[str, str] | None:
        """Return a key whose value contradicts another's, and why. None if all agree."""
        return None

    def anywhere(self, *modes: Mode) -> bool:
        return any(self.mode_in(each) in modes for each in ("", *self.namespace_modes))

    @property
    def on(self) -> bool:
        return self.anywhere("audit", "enforce")


@dataclass(frozen=True, slots=True)
class Unenforced:
    """Unenforced is the namespaces in which a feature's controller starts nothing."""

    settings: FeatureSettings
    exempt: Container[str]

    def __contains__(self, namespace: object) -> bool:
        return namespace in self.exempt or self.settings.mode_in(str(namespace)) != "enforce"
