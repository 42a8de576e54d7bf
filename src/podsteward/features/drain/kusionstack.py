"""Tells whether KusionStack's own operator runs in the cluster."""

from podsteward.core.objects import Object
from podsteward.core.pod import Named

# Its mutating webhook would not do: resourceconsist, a balancer that works with us, has that too.
_WEBHOOK = "validating-pod.apps.kusionstack.io"


class WebhookConfiguration(Object, frozen=True):
    webhooks: tuple[Named, ...] = ()


def has_kusionstack_webhook(configuration: WebhookConfiguration) -> bool:
    return any(webhook.name == _WEBHOOK for webhook in configuration.webhooks)
