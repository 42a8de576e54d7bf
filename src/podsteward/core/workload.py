"""One view for the built-in kinds that own pods. Each kind fills only its own fields."""

import math
from fractions import Fraction

import msgspec

from podsteward.core.objects import Condition, Metadata, Object, Time, View
from podsteward.core.pod import PodSpec
from podsteward.core.text import whole_number


class RollingUpdate(View, frozen=True):
    max_unavailable: int | str | None = None
    max_surge: int | str | None = None
    partition: int | None = None  # StatefulSet. None if it has no `rollingUpdate` at all.


class Strategy(View, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class Ordinals(View, frozen=True):
    start: int = 0


class Template(View, frozen=True):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: PodSpec = PodSpec()


class WorkloadSpec(View, frozen=True):
    replicas: int | None = None
    min_ready_seconds: int = 0
    template: Template = msgspec.field(default_factory=Template)
    strategy: Strategy = Strategy()  # Deployment
    update_strategy: Strategy = Strategy()  # StatefulSet, DaemonSet
    ordinals: Ordinals = Ordinals()  # StatefulSet
    pod_management_policy: str = ""  # StatefulSet
    parallelism: int = 1  # Job
    completions: int | None = None  # Job
    suspend: bool = False  # Job
    paused: bool = False  # Deployment
    active_deadline_seconds: int | None = None  # Job


class WorkloadStatus(View, frozen=True):
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()
    current_revision: str = ""  # StatefulSet
    update_revision: str = ""  # StatefulSet
    desired_number_scheduled: int = 0  # DaemonSet
    succeeded: int = 0  # Job
    available_replicas: int = 0  # Deployment, ReplicaSet
    start_time: Time | None = None  # Job


class Workload(Object, frozen=True):
    spec: WorkloadSpec = msgspec.field(default_factory=WorkloadSpec)
    status: WorkloadStatus = WorkloadStatus()

    def reports(self, *kinds: str) -> bool:
        """Return whether any of these conditions is True."""
        return any(each.type in kinds and each.status == "True" for each in self.status.conditions)


def int_or_percent(amount: int | str, *, of: int, round_up: bool = True) -> int | None:
    """Resolve a number or a percentage. None if it is neither."""
    if isinstance(amount, int):
        return amount if amount >= 0 else None
    number = whole_number(amount.removesuffix("%"))
    if number is None or not amount.endswith("%"):
        return number
    rounded = math.ceil if round_up else math.floor
    return rounded(Fraction(number * of, 100)) if number <= 100 else None
