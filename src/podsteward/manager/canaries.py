"""Proves that what `run` has installed is in force.

The API server loads each kind in order, so a later object in force proves the earlier. And
`failurePolicy: Ignore` would hide a webhook that it cannot reach, while a canary fails loudly.
"""

import asyncio

from podsteward.core.errors import Problem
from podsteward.core.hooks import Hook
from podsteward.core.objects import Json
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import CONFIG_MAPS, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, Resource
from podsteward.manager import manifests
from podsteward.manager.manifests import ClientConfig, Manifest
from podsteward.runtime.pipeline import CANARY, CANARY_REFUSAL

SETTLE_SECONDS = 60


def canaries(label: str, client_config: ClientConfig) -> list[Manifest]:
    """Build two webhooks and a policy. Each refuses the ConfigMaps on which `label` names it."""

    def aimed(case: str) -> Json:
        return {"objectSelector": {"matchLabels": {label: case}}}

    def webhook(resource: Resource, case: str) -> Manifest:
        hook = Hook("canary", "/validate", resource="configmaps", fails_closed=True)
        entry = manifests.webhook(hook, client_config) | aimed(case)
        return manifests.named(resource, CANARY, webhooks=[entry])

    constraints = {"resourceRules": [manifests.rule("CREATE", "configmaps")], **aimed("policy")}
    refusal = {"expression": "false", "message": CANARY_REFUSAL}
    return [
        webhook(MUTATING_WEBHOOKS, "mutating"),
        webhook(VALIDATING_WEBHOOKS, "validating"),
        *manifests.policy(CANARY, {"matchConstraints": constraints, "validations": [refusal]}),
    ]


async def await_refusals(client: Client, namespace: str, label: str) -> None:
    for case in ("mutating", "validating", "policy"):
        await _await_refusal(client, namespace, case, {"name": CANARY, "labels": {label: case}})


async def _await_refusal(client: Client, namespace: str, case: str, metadata: Json) -> None:
    path, failures = CONFIG_MAPS.at(namespace), 0
    for _ in range(SETTLE_SECONDS * 10):
        try:
            await client.create(path, CONFIG_MAPS.manifest(metadata), {"dryRun": "All"})
        except ApiError as error:
            if CANARY_REFUSAL in str(error):
                return
            if "failed calling webhook" not in str(error):
                raise
            if (failures := failures + 1) == 3:
                raise Problem(
                    f"the API server cannot call podsteward: {error}. Give --listen or "
                    "--advertise an address of this machine that the API server can reach"
                ) from None
        await asyncio.sleep(0.1)
    raise Problem(f"the API server ignores {case} admission; check its admission plugins")
