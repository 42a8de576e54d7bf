"""Where a pod stands with liveness."""

from datetime import datetime

from podsteward.core import traffic
from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.review import Draft
from podsteward.core.status import FeatureStatus, missed
from podsteward.core.text import counted
from podsteward.features.liveness import keys
from podsteward.features.liveness.rules.move import (
    backstop_seconds,
    move_probes,
    opted_in,
    requires_agent,
)
from podsteward.features.liveness.rules.orders import progress_of
from podsteward.features.liveness.rules.probe import BadProbe, has_stored_probes, stored_probes
from podsteward.features.liveness.rules.restart import RestartGrant, RestartOrder, RestartRequest
from podsteward.features.liveness.settings import LivenessSettings

NO_PROBE = "it has no liveness probe"


def status_of(
    pod: Pod,
    settings: LivenessSettings,
    *,
    agent_live: bool,
    paused: bool,
    now: datetime,
    excluded: bool = False,
) -> FeatureStatus:
    for name, order in RestartOrder.read_all(pod, keys.ORDER_PREFIX).items() if pod.active else ():
        if now < order.until:
            summary = (
                f"{name} is restarted on request, and {progress_of(pod, name, order, now=now)}"
            )
            return FeatureStatus("liveness", "Restarting", summary, ("the restart",))
    if not has_stored_probes(pod):
        return _unmoved(pod, settings)
    try:
        names = ", ".join(stored_probes(pod))
    except BadProbe as cause:
        return FeatureStatus("liveness", "Unreadable", str(cause), advice="replace the pod")
    node = pod.spec.node_name
    if not (node and pod.active):
        return FeatureStatus(
            "liveness", "Moved", f"the probe of {names} is moved; it is not running now"
        )
    if excluded:
        summary = "nothing runs the moved probes, as agents leave the namespace alone"
        return FeatureStatus(
            "liveness", "Unprobed", summary, ("its replacement",), None, "replace the pod"
        )
    if not agent_live:
        summary, advice = "nothing runs the moved probes", "run `podsteward check`"
        summary += ", but for any backstop" if backstop_seconds(pod, settings) else ""
        return FeatureStatus(
            "liveness", "Unprobed", summary, (f"an agent on {node}",), None, advice
        )
    requests = RestartRequest.read_all(pod, keys.REQUEST_PREFIX)
    if not requests:
        summary = f"its node's agent runs the probe of {names}, and asks for no restart"
        return FeatureStatus("liveness", "Probed", summary)
    name, request = min(requests.items(), key=lambda each: each[1].since)
    grant = RestartGrant.read(pod, keys.GRANT_PREFIX + name)
    same = request.container_id == pod.running_id(name)
    if same and grant and now < grant.expires and grant.container_id != request.container_id:
        summary = f"{name} fails its probe again, after {counted(request.restarts or 1, 'restart')}"
        wait = f"the slot of its last restart to end, at {timestamp(grant.expires)}"
        return FeatureStatus("liveness", "Deferred", summary, (wait,), request.since)
    if (grant and now < grant.expires) or request.stopping(now) or not same:
        drains = same and grant and grant.drain_until and not traffic.withdrawn(pod)
        wait = "the drain" if drains else "the container to stop" if same else "a probe to pass"
        slot = f", with a slot until {timestamp(grant.expires)}" if grant else ""
        return FeatureStatus(
            "liveness", "Restarting", f"restarting {name}{slot}", (wait,), request.since
        )
    summary = f"{name} fails its probe, and its restart is deferred"
    summary += (
        f"; {counted(request.restarts, 'restart')} did not mend it" if request.restarts else ""
    )
    if paused:
        wait, advice = "the pause to end", f"remove {keys.PAUSE}, or liveness.paused"
    else:
        wait = "a slot in its workload's restart budget"
        advice = "if many fail at once, look for a dependency that is down; or delete the pod"
    return FeatureStatus("liveness", "Deferred", summary, (wait,), request.since, advice)


def _unmoved(pod: Pod, settings: LivenessSettings) -> FeatureStatus:
    if not opted_in(pod):
        advice = (
            f'to opt in, give its namespace or its template the label {keys.OPT_IN_LABEL}: "true"'
        )
        return FeatureStatus("liveness", "NotOptedIn", "it has not opted in", advice=advice)
    verdict = move_probes(pod, settings, agent_known=True) if isinstance(pod, Draft) else None
    if verdict and not verdict.edits:
        why = "; ".join(verdict.warnings) or NO_PROBE
        return FeatureStatus("liveness", "WithKubelet", why)
    agent = " (as it does while no agent is known)" if requires_agent(pod, settings) else ""
    return missed("liveness", f"the kubelet has its probe{agent}")
