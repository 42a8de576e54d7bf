"""The JSON Schema of the chart's values. Its `config` part comes from the configuration's types."""

from typing import Any

import msgspec

from podsteward.core.objects import Json
from podsteward.manager.config import config_type

_TEXT, _SWITCH = {"type": "string"}, {"type": "boolean"}
_LABELS = {"type": "object", "additionalProperties": _TEXT}
_OBJECTS = {"type": "array", "items": {"type": "object"}}
_PORT = {"type": "integer", "minimum": 1024, "maximum": 65535}
_PLACED = {"resources": {"type": "object"}, "nodeSelector": _LABELS, "tolerations": _OBJECTS}


def _closed(**properties: object) -> Json:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _at_least(least: int) -> Json:
    return {"type": "integer", "minimum": least}


def _matching(pattern: str) -> Json:
    return _TEXT | {"pattern": pattern}


def _as_we_read_it(schema: Any, definitions: Json) -> Any:
    """No unknown key, null for a default, a bare `on` or `off`, and Go's regular expressions."""
    if isinstance(schema, list):
        return [_as_we_read_it(each, definitions) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        fields = definitions[schema["$ref"].rpartition("/")[2]]["properties"]
        return _closed(
            **{
                name: {"if": {"type": "null"}, "else": _as_we_read_it(each, definitions)}
                for name, each in fields.items()
            }
        )
    adapted = {k: _as_we_read_it(v, definitions) for k, v in schema.items() if k != "default"}
    if "pattern" in adapted:
        adapted["pattern"] = adapted["pattern"].replace(r"\Z", "$")
    if words := adapted.get("enum"):
        adapted["enum"] = words + [word == "on" for word in words if word in ("on", "off")]
    return adapted


def values_schema() -> Json:
    config = msgspec.json.schema(config_type())
    values = _closed(
        image=_closed(
            repository=_matching("^[A-Za-z0-9][-._:/A-Za-z0-9]*$"),
            # The template refuses a number, as it can give the remedy.
            tag=_matching("^[A-Za-z0-9_][-._A-Za-z0-9]*$") | {"type": ["string", "number"]},
            digest=_matching("^(sha256:[0-9a-f]{64})?$"),
            pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
        ),
        imagePullSecrets=_OBJECTS,
        config=_as_we_read_it(config, config["$defs"]),
        admission=_closed(enabled=_SWITCH),
        priorityClassName=_TEXT,
        openshift=_SWITCH,
        logLevel={"enum": ["debug", "info", "warning", "error"]},
        webhook=_closed(
            replicas=_at_least(0),
            port={"anyOf": [_PORT, {"const": 443}]},
            hostNetwork=_SWITCH,
            metricsPort={"anyOf": [_PORT, {"const": 0}]},
            shutdownDelaySeconds=_at_least(0),
            allowedCIDRs={"type": "array", "items": _matching("^[0-9A-Fa-f:.]+/[0-9]+$")},
            **_PLACED,
        ),
        controller=_closed(replicas=_at_least(0), apiQps=_at_least(1), **_PLACED),
        agent=_closed(
            enabled=_SWITCH,
            criSocket=_matching("^/.+/.+"),
            metricsPort=_PORT,
            watchTraffic=_SWITCH,
            seLinuxOptions=_closed(user=_TEXT, role=_TEXT, type=_TEXT, level=_TEXT),
            **_PLACED,
        ),
        certs=_closed(
            provider={"enum": ["builtin", "cert-manager"]},
            leafSeconds=_at_least(600),  # The kubelet takes a minute or two to bring a new one.
            caSeconds=_at_least(1800),
            **_PLACED,
        ),
        consulToken=_closed(secretName=_TEXT, key=_TEXT),
        monitoring=_closed(podMonitor=_SWITCH, rules=_SWITCH, dashboard=_SWITCH, labels=_LABELS),
        uninstall=_closed(force=_SWITCH),
        **{"global": {"type": "object"}},  # Helm adds it when this is a subchart.
    )
    return {"$schema": "http://json-schema.org/draft-07/schema#", **values}
