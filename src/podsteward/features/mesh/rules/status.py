"""Where a pod stands with mesh, as far as Kubernetes can tell."""

from collections.abc import Callable, Iterable

from podsteward.core.pod import Pod
from podsteward.core.status import FeatureStatus, missed
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import TRUE
from podsteward.features.mesh.rules.entries import Registrations
from podsteward.features.mesh.rules.health import health_of
from podsteward.features.mesh.rules.inbound import was_closed
from podsteward.features.mesh.rules.member import (
    injected_by_us,
    namespace_allowed,
)
from podsteward.features.mesh.rules.naming import Holder, Service
from podsteward.features.mesh.rules.registration import plan_entries
from podsteward.features.mesh.settings import MeshSettings


def status_of(
    pod: Pod,
    services: Iterable[Service],
    settings: MeshSettings,
    *,
    fault: str,
    holder_of: Callable[[str], Holder | None],
) -> FeatureStatus:
    """Say where a pod stands with mesh.

    `fault` is why the leader cannot read Consul, if it cannot.
    """
    if not injected_by_us(pod) or not namespace_allowed(pod.namespace, settings):
        return _outside(pod, settings)
    if pod.finished:
        return FeatureStatus("mesh", "Ended", "it has finished, so it is taken out of Consul")
    if not settings.consul_address:
        advice = "set mesh.consulAddress again, or replace the pod"
        return FeatureStatus(
            "mesh", "Abandoned", "it has a proxy, but nothing registers it", advice=advice
        )
    plan = plan_entries(pod, services, Registrations(), settings, cluster="", holder_of=holder_of)
    if plan.pair is None:
        why = plan.notice.note if plan.notice else ""
        return FeatureStatus("mesh", "Unregistered", why, ("a name in Consul",), pod.created)
    name = " and ".join(each.name for each in plan.pairs)
    if not pod.status.pod_ip:
        return FeatureStatus(
            "mesh", "Injected", f"it will be registered as {name} once it has an IP"
        )
    if fault:
        summary = f"its entries as {name} may be missing or stale: {fault}"
        summary += f"; {settings.outage_effect}" if settings.outage_effect else ""
        return FeatureStatus(
            "mesh", "ConsulDown", summary, ("Consul",), None, "run `podsteward check`"
        )
    inits = (keys.numbered(keys.INIT_CONTAINER, each.index) for each in plan.pairs)
    if waiting := next(filter(pod.running_id, inits), None):
        advice = f"read `kubectl logs -n {pod.namespace} {pod.name} -c {waiting}`"
        summary = f"its init container waits for Consul to list it as {name}"
        return FeatureStatus(
            "mesh", "Registering", summary, ("its registration",), pod.created, advice
        )
    summary = f"in the mesh as {name}, and due to be {health_of(pod).status}"
    advice = plan.notice.note if plan.notice and plan.notice.reason == "NameTaken" else ""
    if was_closed(pod):
        return FeatureStatus(
            "mesh", "Member", f"{summary}; it is closed to other callers", advice=advice
        )
    wanted = pod.annotations.get(keys.INBOUND, settings.inbound).strip() == "open"
    remedy = f"set {keys.INBOUND}: closed to close it" if wanted else "replace the pod to close it"
    summary += "; it is open, so anybody can dial the app past its proxy"
    reason = "OpenOnPurpose" if wanted else "Open"
    return FeatureStatus("mesh", "Member", summary, advice=advice or remedy, reason=reason)


def _outside(pod: Pod, settings: MeshSettings) -> FeatureStatus:
    asked = pod.annotations.get(keys.INJECT)
    if not (settings.default_inject if asked is None else asked in TRUE):
        advice = f'to opt in, give the template the annotation {keys.INJECT}: "true"'
        return FeatureStatus("mesh", "NotOptedIn", "it has not opted in", advice=advice)
    if not namespace_allowed(pod.namespace, settings):
        advice = "see mesh.allowNamespaces and mesh.denyNamespaces"
        return FeatureStatus(
            "mesh", "NamespaceDenied", "its namespace is not allowed", advice=advice
        )
    if pod.annotations.get(keys.STATUS):
        return FeatureStatus(
            "mesh", "LeftToOthers", f"it came with {keys.STATUS}, so we added nothing"
        )
    return missed("mesh", "has no proxy")
