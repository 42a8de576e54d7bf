"""Sends a pod through admission as a dry run. `failurePolicy: Ignore` hides a dead webhook."""

from typing import NamedTuple

import msgspec

from podsteward.app.config import Config
from podsteward.core import traffic
from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.features.drain import keys as drain
from podsteward.features.liveness import keys as liveness
from podsteward.features.liveness.rules.probe import has_stored_probes
from podsteward.features.mesh import keys as mesh
from podsteward.features.mesh.rules.member import injected_by_us, namespace_allowed
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden, Invalid, NotFound, ServerError
from podsteward.kube.resources import PODS

# A key that means nothing. The webhook warns of it in every mode, and so proves that it was called.
_TRACER = "podsteward.io/check"


class Outcome(NamedTuple):
    message: str
    remedy: str = ""


async def rehearse(client: Client, config: Config, namespace: str, *, logs: str) -> Outcome:
    """`logs` is the command that shows the webhook's."""
    if not any(feature.on for feature in config.features.values()):
        return Outcome("every feature is off, so the API server calls nothing")
    if not (namespace := _active_namespace(config, namespace)):
        return Outcome("podsteward is off in this namespace", "name another with -n")
    dead = f"see that the webhook is Ready and that the API server can reach it: {logs}"
    try:
        body, warnings = await client.rehearse(PODS.at(namespace), _pod(config))
    except (Forbidden, Invalid, NotFound, ServerError) as error:
        other = "name a namespace where you may create pods with -n"
        return Outcome(str(error), dead if "podsteward.io" in str(error) else other)
    if not any(_TRACER in each for each in warnings):
        return Outcome(f"a dry-run pod in {namespace} never reached the webhook", dead)
    pod = msgspec.convert(body, Pod)
    marks = {
        "mesh": injected_by_us(pod) or not namespace_allowed(namespace, config.mesh),
        "liveness": has_stored_probes(pod) or any("no podsteward agent" in w for w in warnings),
        "drain": traffic.has_gate(pod) or any("no podsteward controller" in w for w in warnings),
    }
    enforced = [name for name in marks if config.features[name].mode_in(namespace) == "enforce"]
    if lacking := [name for name in enforced if not marks[name]]:
        return Outcome(
            f"the webhook answered, but left no mark of {' or '.join(lacking)}",
            f"wait for its rollout to finish, and see that it has this configuration: {logs}",
        )
    return Outcome(f"a dry-run pod in {namespace} came back through the webhook")


def _active_namespace(config: Config, preferred: str) -> str:
    features = config.features.values()
    named = (name for feature in features for name in feature.namespace_modes)
    for name in (preferred, "default", *named):
        if name not in config.exempt and any(each.mode_in(name) != "off" for each in features):
            return name
    return ""


def _pod(config: Config) -> Json:
    amounts = {"cpu": "100m", "memory": "64Mi"}  # A quota or a LimitRange may insist.
    container = {
        "name": "check",
        "image": config.mesh.init_image,
        "livenessProbe": {"tcpSocket": {"port": 8080}},
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    metadata = {
        "generateName": "podsteward-check-",
        "labels": {drain.OPT_IN: "true", liveness.OPT_IN_LABEL: "true"},
        "annotations": {
            _TRACER: "",
            mesh.INJECT: str(config.mesh.on).lower(),
            mesh.TRANSPARENT_PROXY: "false",
        },
    }
    return PODS.manifest(metadata, spec={"containers": [container]})
