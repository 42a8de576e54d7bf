"""Finds a liveness probe that a shared outage would fail on every replica at once."""

import re

from podsteward.core.details import DetailedContainer, Handler
from podsteward.core.objects import Json
from podsteward.core.text import counted, quoted
from podsteward.features.liveness import keys
from podsteward.features.liveness.declarations import RESTART_STORM
from podsteward.features.liveness.rules.move import has_linkerd, opted_in
from podsteward.features.liveness.rules.probe import has_stored_probes
from podsteward.workloads.risks import Exposure, Scanned

PATIENT_SECONDS = 300  # A probe that waits so long outlasts most outages.
# By convention these answer for dependencies too. The last is Spring Boot's sum of all its checks.
_READINESS_PATH = re.compile(r"/(ready|readyz|readiness|actuator/health)/?\Z")


def restart_storm(workload: Scanned, *, enforced: bool) -> Exposure | None:
    if workload.kind.ends or workload.replicas in (0, 1):
        return None
    container = next(filter(_fails_with_readiness, workload.template.spec.containers), None)
    if container is None or (probe := container.liveness_probe) is None:
        return None
    pods = f"all {counted(workload.replicas, 'replica')}" if workload.replicas else "all its pods"
    restart = workload.kubectl("rollout", "restart", workload.subject)
    remedy, then = restart if not workload.kind.custom else "", ""
    windows = (workload.template.spec.node_selector or {}).get("kubernetes.io/os") == "windows"
    enforced &= not (windows or any(map(has_linkerd, (workload.template, *workload.pods))))
    if enforced and opted_in(workload.template):
        older = sum(not has_stored_probes(pod) for pod in workload.pods) if workload.admitted else 0
        if older < 2:
            return None
        pods = f"the {older} pods that are older than its opt-in"
    else:
        opting_in = workload.opting_in(keys.OPT_IN_LABEL, keys.OPT_IN_ANNOTATION)
        remedy, then = (opting_in, remedy) if enforced else ("", "")
    what = "is also its readiness probe" if _is_shared(container) else "asks for readiness"
    return Exposure(
        RESTART_STORM,
        f"the liveness probe of {container.name} ({_describe(probe)}) {what}, so an outage of "
        f"{_patience(probe)} s in anything that it checks restarts {pods}",
        remedy,
        workload.patching(
            {"spec": {"containers": [{"name": container.name, "livenessProbe": _milder(probe)}]}}
        ),
        then,
    )


def _patience(probe: Handler) -> int:
    return (probe.period_seconds or 10) * (probe.failure_threshold or 3)


def _fails_with_readiness(container: DetailedContainer) -> bool:
    """Return whether it is such a probe. A TCP probe passes whatever the dependencies do."""
    probe = container.liveness_probe
    if probe is None or probe.tcp_socket or _patience(probe) >= PATIENT_SECONDS:
        return False
    path = probe.http_get.path.partition("?")[0] if probe.http_get else ""
    return _is_shared(container) or _READINESS_PATH.search(path) is not None


def _is_shared(container: DetailedContainer) -> bool:
    def question(probe: Handler | None) -> object:
        action = probe and (probe.http_get or probe.grpc or probe.exec)
        if not (probe and action):
            return None
        target = (container.port_number(action.port), action.path.lstrip("/"), action.service)
        return (bool(probe.grpc), *target, action.command, action.http_headers)

    asked = question(container.liveness_probe)
    return asked is not None and asked == question(container.readiness_probe)


def _describe(probe: Handler) -> str:
    if probe.http_get:
        return f"GET {probe.http_get.path}"
    return quoted(" ".join(probe.exec.command), limit=40) if probe.exec else "gRPC"


def _milder(probe: Handler) -> Json:
    """Return a patch for the probe: to TCP where it has a port, or else to more patience."""
    if action := probe.http_get or probe.grpc:
        return {"httpGet" if probe.http_get else "grpc": None, "tcpSocket": {"port": action.port}}
    return {"failureThreshold": -(-PATIENT_SECONDS // (probe.period_seconds or 10))}
