"""Tells whether KusionStack's own operator runs in the cluster."""

from podsteward.core.objects import Object
from podsteward.core.pod import Named
from podsteward.kube.resources import VALIDATING_WEBHOOKS
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.store import Store

# Its mutating webhook would not do: resourceconsist, a balancer that works with us, has that too.
_WEBHOOK = "validating-pod.apps.kusionstack.io"


class WebhookConfiguration(Object, frozen=True):
    webhooks: tuple[Named, ...] = ()


def has_kusionstack_webhook(configuration: WebhookConfiguration) -> bool:
    return any(webhook.name == _WEBHOOK for webhook in configuration.webhooks)


def kusionstack_webhooks(cluster: Cluster) -> Store[WebhookConfiguration]:
    """Return a store that is empty unless KusionStack's webhook is registered."""
    return cluster.store(VALIDATING_WEBHOOKS, WebhookConfiguration, keep=has_kusionstack_webhook)
