"""Views of the objects that carry certificates."""

from urllib.parse import urlsplit

from podsteward.core.objects import Object, View

SERVICE = "podsteward-webhook"  # The chart's Service, and the Deployment behind it.
ROTATE = "podsteward.io/rotate"  # Replace a Secret's content, or the webhook's secret path, now.


class Secret(Object, frozen=True):
    data: dict[str, bytes] = {}

    def __repr__(self) -> str:
        return f"Secret({self.name})"  # Whatever prints one must not print its keys.


class ServiceReference(View, frozen=True):
    namespace: str = ""
    name: str = ""
    path: str = ""


class ClientConfig(View, frozen=True):
    ca_bundle: bytes = b""
    service: ServiceReference = ServiceReference()
    url: str = ""

    def __repr__(self) -> str:
        return "ClientConfig(...)"  # Its path may hold a secret.

    @property
    def path(self) -> str:
        return urlsplit(self.url).path if self.url else self.service.path


class Webhook(View, frozen=True):
    name: str = ""
    client_config: ClientConfig = ClientConfig()
    side_effects: str = ""


class Webhooks(Object, frozen=True):
    """Webhooks is a mutating or a validating configuration."""

    webhooks: tuple[Webhook, ...] = ()

    def writers(self, namespace: str) -> list[Webhook]:
        """Return the entries that call the chart's Service in `namespace`, and that have side effects."""
        return [
            each
            for each in self.webhooks
            if each.side_effects == "NoneOnDryRun"
            and each.client_config.service.namespace == namespace
            and each.client_config.service.name == SERVICE
        ]

    @property
    def bundles(self) -> list[bytes]:
        return [each.client_config.ca_bundle for each in self.webhooks]
