"""Liveness's section of the configuration."""

from typing import Annotated, Literal

from msgspec import Meta

from podsteward.core.settings import FeatureSettings, OptionalSeconds, PositiveSeconds, Switch
from podsteward.core.verdict import Mode

_Amount = Annotated[
    Annotated[int, Meta(ge=0)] | Annotated[str, Meta(pattern=r"^([0-9]{1,9}|(100|[0-9]{1,2})%)\Z")],
    Meta(description="a number such as 2, or a percentage such as 20%"),
]


class LivenessSettings(FeatureSettings, frozen=True):
    mode: Mode = "enforce"
    max_restarting: _Amount = "20%"
    # Unless these two are set, a pod that opts in by Kruise's annotation gets Kruise's result.
    require_agent: Annotated[bool | None, Meta(description="true or false")] = None
    backstop_seconds: OptionalSeconds = None  # 0: the kubelet keeps no probe.
    annotation: Literal[
        "apps.kruise.io/container-probe-context", "apps.kruise.io/livenessprobe-context"
    ] = "apps.kruise.io/container-probe-context"
    slot_seconds: PositiveSeconds = 120
    alone_after_seconds: PositiveSeconds = 600
    heartbeat_seconds: PositiveSeconds = 30  # A third of the rate of the kubelets' own Leases.
    paused: Switch = False
    before_restart_seconds: PositiveSeconds = 30
