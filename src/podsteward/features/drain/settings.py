"""Drain's section of the configuration."""

from podsteward.core.settings import FeatureSettings, PositiveSeconds, Seconds, Switch
from podsteward.core.verdict import Mode


class DrainSettings(FeatureSettings, frozen=True):
    mode: Mode = "enforce"
    seconds: Seconds = 5
    deadline_seconds: PositiveSeconds = 90  # cluster-autoscaler abandons a node after 120 s.
    restart_deadline_seconds: Seconds = 15
    pre_stop_sleep: Switch = True
    evictions: Switch = True
    hand_off_seconds: Seconds = 15  # kubectl drain retries every 5 s, cluster-autoscaler every 10.

    def conflict(self) -> tuple[str, str] | None:
        if self.seconds <= self.deadline_seconds:
            return None
        return "seconds", (
            f"{self.seconds} is beyond deadlineSeconds ({self.deadline_seconds}), so no drain "
            "could finish; lower it, or raise deadlineSeconds"
        )
