"""Gang's section of the configuration."""

from typing import Annotated, Literal

from msgspec import Meta

from podsteward.core.settings import FeatureSettings, PositiveSeconds, Seconds
from podsteward.core.verdict import Mode
from podsteward.features.gang import keys

_Names = Annotated[tuple[str, ...], Meta(description="a list of scheduler names")]


class GangSettings(FeatureSettings, frozen=True):
    mode: Mode = "enforce"
    hold: Literal["gate", "deny", "strict"] = "gate"
    admitter: Literal["off", "on", "auto"] = "auto"
    schedulers: _Names = ()
    placement_seconds: PositiveSeconds = 300
    backoff_seconds: PositiveSeconds = 60
    starvation_seconds: Seconds = 600

    @property
    def scheduler_names(self) -> tuple[str, ...]:
        stock = () if self.hold == "strict" else ("default-scheduler",)
        return self.schedulers or (keys.VOLCANO, *stock)
