"""Finds the configuration that the installation in a cluster runs with."""

from contextlib import suppress
from dataclasses import dataclass

from podsteward.core.documents import parse_documents
from podsteward.core.objects import Object
from podsteward.core.trust import Webhooks
from podsteward.kube import own_objects
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import CONFIG_MAPS, MUTATING_WEBHOOKS
from podsteward.manager import manifests
from podsteward.manager.config import Config, parse_config
from podsteward.manager.install import CONFIG_KEY, OWNER, RUN_CONFIG_MAP

CHART_CONFIG_MAP = "podsteward"


class _ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


@dataclass(frozen=True, slots=True)
class InstalledConfig:
    config: Config
    record: Object | None = None  # The ConfigMap that it came from.
    remark: str = ""
    switched_on: bool | None = None  # Whether the API server calls us. None if we may not look.


async def find_installed_config(
    client: Client, *, config: Config | None, namespace: str | None
) -> InstalledConfig:
    """Read the configuration from the installation's ConfigMap.

    We never search the cluster for it: a forged one could name the Consul that gets a token.
    """
    namespace = namespace or (config.namespace if config else None)
    names, webhooks = [CHART_CONFIG_MAP, RUN_CONFIG_MAP], None
    switched_on = None
    with suppress(Forbidden):  # A namespace's own users may not read this, and still ask why.
        webhooks = await client.find(MUTATING_WEBHOOKS.at(name=own_objects.MUTATING_NAME), Webhooks)
        switched_on = webhooks is not None
    if webhooks and OWNER in webhooks.annotations:
        names.reverse()
    stated = webhooks.annotations.get(manifests.HOME) if webhooks else None
    namespace = namespace or stated or Config().namespace
    for name in names:
        with suppress(Forbidden):
            if found := await client.find(CONFIG_MAPS.at(namespace, name), _ConfigMap):
                text, source = (
                    found.data.get(CONFIG_KEY, "").encode(),
                    f"ConfigMap {namespace}/{name}",
                )
                return InstalledConfig(
                    config or parse_config(parse_documents(text, source=source)),
                    found,
                    "",
                    switched_on,
                )
    remark = (
        f"no configuration can be read in the namespace {namespace}, so the defaults are assumed; "
        "pass --steward-namespace or --config"
    )
    return InstalledConfig(config or Config(namespace), None, "" if config else remark, switched_on)
