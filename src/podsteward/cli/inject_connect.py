"""The flags of consul-k8s's `inject-connect`, read as Go reads them, as settings of mesh."""

import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer.core import TyperCommand

from podsteward.core.errors import Problem

if TYPE_CHECKING:
    from podsteward.manager.config import Config

OPTION = "--inject-connect"  # Hidden. It carries each of these flags through Typer.

_RESOURCES = {
    f"{flag}-{resource}-{kind}": f"{section}.{resource}{kind.title()}"
    for flag, section in (
        ("default-sidecar-proxy", "proxyResources"),
        ("init-container", "initResources"),
    )
    for resource in ("cpu", "memory")
    for kind in ("request", "limit")
}
SWITCHES = {
    "default-inject": "defaultInject",
    "default-enable-transparent-proxy": "transparentProxy",
    "default-enable-metrics": "metrics.enabled",
    "default-enable-metrics-merging": "metrics.merging",
}
LISTS = {"allow-k8s-namespace": "allowNamespaces", "deny-k8s-namespace": "denyNamespaces"}
NUMBERS = {
    "default-merged-metrics-port": "metrics.mergedPort",
    "default-prometheus-scrape-port": "metrics.scrapePort",
}
TEXTS = {
    "http-addr": "consulAddress",
    "consul-ca-cert": "caCertificate",
    "consul-image": "consulImage",
    "envoy-image": "envoyImage",
    "consul-dataplane-image": "dataplaneImage",
    "acl-auth-method": "authMethod",
    "envoy-extra-args": "envoyExtraArgs",
    "default-prometheus-scrape-path": "metrics.scrapePath",
    **_RESOURCES,
}
IDLE_SWITCHES = {
    "transparent-proxy-default-overwrite-probes": "there is no transparent proxy",
    "log-json": "logs are always JSON",
}
IDLE = {
    "consul-k8s-image": "the init container is podsteward's own; set mesh.initImage",
    "release-name": "the controller finds agents; set mesh.agentLabels there",
    "release-namespace": "the controller finds agents in every namespace",
}
_LEVELS = {"trace": "debug", "warn": "warning"}
RETIRED = ("tls-auto", "tls-auto-hosts", "tls-cert-file", "tls-key-file")
KNOWN = {*SWITCHES, *LISTS, *NUMBERS, *TEXTS, *IDLE_SWITCHES, *IDLE}


@dataclass(slots=True)
class Translation:
    mesh: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def gather(argv: Sequence[str], own: Container[str], option: str) -> Iterator[str]:
    """Yield `argv`, with each flag that is not in `own` wrapped as a value of `option`."""
    words = iter(argv)
    for word in words:
        flag, equals, value = word.partition("=")
        name = flag.lstrip("-")
        if name == "log-level":  # Go's logger has two names that ours has not.
            level = (value if equals else next(words, "")).lower()
            yield f"--log-level={_LEVELS.get(level, level)}"
        elif flag in own or not word.startswith("-") or not name:
            yield word
        elif f"--{name}" in own:
            yield f"--{name}{equals}{value}"
        else:
            if not equals and name in KNOWN:
                boolean = name in SWITCHES or name in IDLE_SWITCHES
                if (following := "true" if boolean else next(words, None)) is None:
                    raise Problem(f"the flag -{name} needs a value")
                value = following
            elif name not in KNOWN:
                raise Problem(_unknown(name))
            yield f"{option}={name}={value}"


def _unknown(name: str) -> str:
    from podsteward.core.text import nearest, quoted

    flag = quoted(f"-{name}")
    if name in RETIRED:
        return f"cannot honour the flag {flag}; use -tls-cert-dir, and `podsteward certs`"
    close = nearest(name, (*KNOWN, "listen", "tls-cert-dir", "config"), cutoff=0.8)
    hint = f"did you mean -{close}?" if close else "see --help and docs/consul-k8s.md"
    return f"cannot honour the flag {flag}; {hint}"


def translate(flags: Sequence[str]) -> Translation:
    """Turn flags into mesh's settings.

    Each flag is NAME=VALUE. The configuration's own checks judge the values.
    """
    from podsteward.core.text import quoted, whole_number
    from podsteward.features.mesh.rules.annotations import FALSE, TRUE

    result = Translation()

    def put(path: str, value: object) -> None:
        section, _, key = path.rpartition(".")
        (result.mesh.setdefault(section, {}) if section else result.mesh)[key] = value

    for name, _, value in (flag.partition("=") for flag in flags):
        if name in SWITCHES:
            if value not in TRUE and value not in FALSE:
                raise Problem(f"the flag -{name} is {quoted(value)}; write true or false")
            put(SWITCHES[name], value in TRUE)
        elif name in LISTS:
            result.mesh.setdefault(LISTS[name], []).append(value)
        elif name in NUMBERS:
            put(NUMBERS[name], whole_number(value) or value)
        elif name in TEXTS:
            from_file = name == "consul-ca-cert"
            put(TEXTS[name], Path(value).read_text(errors="replace") if from_file else value)
        elif name in KNOWN:
            result.remarks.append(f"the flag -{name} has no effect: {(IDLE | IDLE_SWITCHES)[name]}")
        else:
            raise Problem(_unknown(name))
    if result.mesh.get("transparentProxy"):
        result.remarks.append(
            "cannot honour the flag -default-enable-transparent-proxy: "
            "pods that do not turn transparent proxy off are refused"
        )
    return result


class WebhookCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {name for each in self.get_params(ctx) for name in each.opts}
        if not ctx.resilient_parsing:  # Else the shell is only asking for a completion.
            args = list(gather(args, own, OPTION))
        return super().parse_args(ctx, args)


class CertsCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Drop -log-json, which consul-k8s's chart passes. Our logs are JSON anyway."""
        kept = [each for each in args if each.lstrip("-").partition("=")[0] != "log-json"]
        return super().parse_args(ctx, kept)


def apply(config: "Config", flags: list[str], log_level: str) -> "Config":
    from podsteward.features.mesh import FEATURE
    from podsteward.manager.config import amend
    from podsteward.runtime import logs

    if not flags:  # A variable that happens to be set must not switch mesh on.
        return config
    translation = translate(flags)
    if not config.of(FEATURE).consul_address:
        translation.mesh.setdefault("consulAddress", os.environ.get("CONSUL_HTTP_ADDR") or None)
    config = amend(config, {"mesh": translation.mesh}, source="the flags")
    if not config.of(FEATURE).consul_address:
        translation.remarks.append("nothing is injected: set -http-addr or mesh.consulAddress")
    logs.configure(log_level)
    for remark in translation.remarks:
        logs.Log(__name__).warning(remark)
    return config
