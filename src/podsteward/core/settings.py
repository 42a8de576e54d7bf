"""The building blocks of the configuration. Each description completes "expected ..."."""

from typing import Annotated, TypeAlias

from msgspec import Meta

DAY = 86400

Seconds: TypeAlias = Annotated[
    int, Meta(ge=0, le=DAY, description=f"a whole number of seconds from 0 to {DAY}")
]
PositiveSeconds: TypeAlias = Annotated[
    int, Meta(ge=1, le=DAY, description=f"a whole number of seconds from 1 to {DAY}")
]
Switch: TypeAlias = Annotated[bool, Meta(description="true or false")]
NamespaceName: TypeAlias = Annotated[
    str,
    Meta(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\Z", description="the name of a namespace"),
]
