"""A pod's health in Consul, and the hold that makes its drain wait for Consul's word.

The hold is written before Consul first hears "passing", and stands while the pod serves. One
written only when a drain began could come too late for a short drain.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.core.traffic import Claim
from podsteward.features.mesh import keys

# So long, that a settled cluster sees no writes. A drain's own deadline bounds the wait.
HOLD_LASTS, RENEW_BEFORE = timedelta(days=365), timedelta(days=30)
_STAND_IN = timedelta(seconds=5)


@dataclass(frozen=True, slots=True)
class Health:
    status: str
    output: str

    @property
    def passing(self) -> bool:
        return self.status == "passing"


def health_of(pod: Pod) -> Health:
    if pod.terminating:
        return Health("critical", f'Pod "{pod.namespace}/{pod.name}" is terminating')
    if not pod.ready or _gate_closed(pod):  # The gate tells us before the kubelet does.
        return Health("critical", f'Pod "{pod.namespace}/{pod.name}" is not ready')
    return Health("passing", "Kubernetes health checks passing")


def hold_annotations(pod: Pod, *, now: datetime) -> dict[str, str]:
    """Return the annotation that places or renews the hold, if one is due."""
    if not ((traffic.has_gate(pod) or traffic.opted_in(pod)) and health_of(pod).passing):
        return {}
    claim = Claim.read(pod, keys.HOLD)
    if claim and now < claim.until - RENEW_BEFORE:
        return {}
    return {keys.HOLD: Claim(pod.uid, (now + HOLD_LASTS).replace(microsecond=0)).encode()}


def awaits_release(pod: Pod) -> bool:
    return keys.HOLD in pod.annotations and _gate_closed(pod) and pod.active


def may_stay_passing(pod: Pod, *, now: datetime) -> bool:
    """Return whether a pod that is leaving may stay passing, for a replacement that Consul has yet to
    see.

    A rollout closes the old pod's gate the moment that the new one is Ready. The hold keeps the old
    one running meanwhile.
    """
    gate = pod.condition(traffic.GATE)
    closed = gate.last_transition_time if gate else None
    return awaits_release(pod) and closed is not None and now < closed + _STAND_IN


def releasing(pod: Pod) -> Json:
    """Return the patch that removes the hold.

    It names the UID alone: the kubelet writes at this very moment, and would always conflict.
    """
    return {"metadata": {"uid": pod.uid, "annotations": {keys.HOLD: None}}}


def _gate_closed(pod: Pod) -> bool:
    gate = pod.condition(traffic.GATE)
    return gate is not None and (gate.status == "False" or gate.reason == traffic.DRAINED)
