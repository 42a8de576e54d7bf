"""Gang's section of the configuration."""

from typing import Annotated, Literal

from msgspec import Meta

from podsteward.core.settings import FeatureSettings, PositiveSeconds, Seconds, Switch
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
    recovery_seconds: Seconds = 0  # Off.
    preemption: Switch = False
    stand_in_for_volcano: Switch = False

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
