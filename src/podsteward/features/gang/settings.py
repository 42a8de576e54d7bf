"""Gang's section of the configuration."""

from typing import Annotated, Literal

from msgspec import Meta

from podsteward.core.settings import (
    DAY,
    FeatureSettings,
    OptionalSeconds,
    PositiveSeconds,
    Seconds,
    Switch,
)
from podsteward.core.verdict import Mode
from podsteward.features.gang import keys

_Names = Annotated[tuple[str, ...], Meta(description="a list of scheduler names")]
_HalfLife = Annotated[
    int, Meta(ge=0, le=366 * DAY, description="a whole number of seconds, up to a year")
]
_Image = Annotated[
    str, Meta(pattern=r"^[A-Za-z0-9][-._:/@A-Za-z0-9]*\Z", description="an image's name")
]


class GangSettings(FeatureSettings, frozen=True):
    mode: Mode = "enforce"
    hold: Literal["gate", "deny", "strict"] = "gate"
    admitter: Literal["off", "on", "auto"] = "auto"
    schedulers: _Names = ()
    placement_seconds: PositiveSeconds = 300
    backoff_seconds: PositiveSeconds = 60
    starvation_seconds: Seconds = 600
    recovery_seconds: OptionalSeconds = None  # 0 is for ever.
    preemption: Switch = False
    stand_in_for_volcano: Switch = False
    scale_up: Literal["auto", "provisioning-request", "placeholders", "off"] = "auto"
    scale_up_seconds: PositiveSeconds = 900
    usage_half_life_seconds: _HalfLife = 7 * DAY  # 0 orders by the present alone.
    placeholder_image: _Image = "localhost/podsteward:dev"

    @property
    def scheduler_names(self) -> tuple[str, ...]:
        stock = () if self.hold == "strict" else (keys.DEFAULT_SCHEDULER,)
        return self.schedulers or (keys.VOLCANO, *stock)

    def conflict(self) -> tuple[str, str] | None:
        if self.stand_in_for_volcano and self.hold == "strict":
            return "standInForVolcano", "hold: strict changes no pod; set hold to gate or deny"
        both = {keys.VOLCANO, keys.DEFAULT_SCHEDULER}
        if self.stand_in_for_volcano and not both <= set(self.scheduler_names):
            return "standInForVolcano", "schedulers must list volcano and default-scheduler"
        return None
