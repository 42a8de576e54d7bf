"""What a feature has done about an object, as `status` and `explain` tell it."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class FeatureStatus:
    feature: str
    state: str  # Stable: scripts key on it.
    summary: str
    waiting_for: tuple[str, ...] = ()  # Not empty while the object is held, drained or deferred.
    since: datetime | None = None
    advice: str = ""
    reason: str = ""  # One word for why it waits, where that says more than the state.


def missed(feature: str, lack: str) -> FeatureStatus:
    """Return the status of a pod that opts in, but that admission never changed."""
    summary = f"it opts in but {lack}: it was created before that, or while podsteward was down"
    return FeatureStatus(
        feature, "Missed", summary, advice="run `podsteward check`, and replace the pod"
    )
