"""Sends a pod through admission as a dry run. `failurePolicy: Ignore` hides a dead webhook."""

from collections.abc import Iterable

import msgspec

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden, Invalid, NotFound, ServerError
from podsteward.kube.resources import PODS
from podsteward.manager.config import Config
from podsteward.manager.features import FEATURES
from podsteward.runtime.feature import Finding, Sample

# A key that means nothing. The webhook warns of it in every mode, and so proves that it was called.
_TRACER = "podsteward.io/check"


async def dry_run(client: Client, config: Config, namespace: str, *, logs: str) -> Finding:
    """Send a sample pod through admission. `logs` is the command that shows the webhook's log."""
    if not any(feature.on for feature in config.features.values()):
        return Finding("every feature is off, so the API server calls nothing")
    if not (namespace := _active_namespace(config, namespace)):
        return Finding("podsteward is off in this namespace", "name another with -n")
    dead = f"see that the webhook is Ready and that the API server can reach it: {logs}"
    samples = {each.name: each.sample(config.of(each), namespace) for each in FEATURES}
    try:
        body, warnings = await client.dry_run(PODS.at(namespace), _pod(samples.values()))
    except (Forbidden, Invalid, NotFound, ServerError) as error:
        other = "name a namespace where you may create pods with -n"
        return Finding(str(error), dead if "podsteward.io" in str(error) else other)
    if not any(_TRACER in each for each in warnings):
        return Finding(f"a dry-run pod in {namespace} never reached the webhook", dead)
    pod = msgspec.convert(body, Pod)
    lacking = [
        name
        for name, sample in samples.items()
        if config.features[name].mode_in(namespace) == "enforce"
        and not sample.worked(pod, " ".join(warnings))
    ]
    if lacking:
        return Finding(
            f"the webhook answered, but left no mark of {' or '.join(lacking)}",
            f"wait for its rollout to finish, and see that it has this configuration: {logs}",
        )
    return Finding(f"a dry-run pod in {namespace} came back through the webhook")


def _active_namespace(config: Config, preferred: str) -> str:
    features = config.features.values()
    named = (name for feature in features for name in feature.namespace_modes)
    for name in (preferred, "default", *named):
        if name not in config.exempt and any(each.mode_in(name) != "off" for each in features):
            return name
    return ""


def _pod(samples: Iterable[Sample]) -> Json:
    amounts = {"cpu": "100m", "memory": "64Mi"}  # A quota or a LimitRange may insist.
    container: Json = {
        "name": "check",
        "image": "podsteward",
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    labels: dict[str, str] = {}
    annotations = {_TRACER: ""}
    for sample in samples:
        container |= sample.container
        labels |= sample.labels
        annotations |= sample.annotations
    metadata = {"generateName": "podsteward-check-", "labels": labels, "annotations": annotations}
    return PODS.manifest(metadata, spec={"containers": [container]})
