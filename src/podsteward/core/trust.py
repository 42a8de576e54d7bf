"""Views of the objects that carry certificates."""

from podsteward.core.objects import Object, View


class Secret(Object, frozen=True):
    data: dict[str, bytes] = {}

    def __repr__(self) -> str:
        return f"Secret({self.name})"  # Whatever prints one must not print its keys.


class ServiceReference(View, frozen=True):
    namespace: str = ""
    name: str = ""


class ClientConfig(View, frozen=True):
    ca_bundle: bytes = b""
    service: ServiceReference = ServiceReference()


class Webhook(View, frozen=True):
    name: str = ""
    client_config: ClientConfig = ClientConfig()


class Webhooks(Object, frozen=True):
    """A mutating or a validating configuration."""

    webhooks: tuple[Webhook, ...] = ()

    @property
    def bundles(self) -> list[bytes]:
        return [each.client_config.ca_bundle for each in self.webhooks]
