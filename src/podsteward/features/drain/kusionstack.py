"""Tells whether KusionStack's own operator runs in the cluster."""

from podsteward.core.objects import Object
from podsteward.core.pod import Named
from podsteward.kube.client import Client
from podsteward.kube.resources import VALIDATING_WEBHOOKS

# Its mutating webhook would not do: resourceconsist, a balancer that works with us, has that too.
_WEBHOOK = "validating-pod.apps.kusionstack.io"


class WebhookConfiguration(Object, frozen=True):
    webhooks: tuple[Named, ...] = ()


def is_operators(configuration: WebhookConfiguration) -> bool:
    return any(webhook.name == _WEBHOOK for webhook in configuration.webhooks)


async def operator_runs(client: Client) -> bool:
    """For a command, which has no cache."""
    configurations = await client.list_all(VALIDATING_WEBHOOKS.at(), WebhookConfiguration)
    return any(map(is_operators, configurations))
