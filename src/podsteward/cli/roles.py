"""The long-running commands."""

import os
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperCommand

from podsteward.cli import inject_connect
from podsteward.cli.options import ConfigFile, Context, HealthListen, Kubeconfig, LogLevel
from podsteward.core.errors import Problem

if TYPE_CHECKING:
    from podsteward.app.config import Config
    from podsteward.runtime.address import Address

_GO_FLAG = "--inject-connect"


def _serve(role: Coroutine[None, None, None], log_level: str) -> None:
    import uvloop

    from podsteward.kube.errors import ApiError, Forbidden, Unauthorized
    from podsteward.runtime import logs

    logs.configure(log_level)
    try:
        uvloop.run(role)
    except Unauthorized:
        raise Problem("the API server rejects the kubeconfig's credentials; log in again") from None
    except Forbidden as error:
        raise Problem(f"{error}. Use an account that has this right") from None
    except ApiError as error:
        raise Problem(
            f"{error}. Check that `kubectl version` works, and shows 1.30 or newer"
        ) from None


def _address(text: str | None) -> "Address | None":
    from podsteward.runtime.address import Address

    return None if text is None else Address.parse(text)


def run(
    listen: Annotated[
        str | None,
        Option(
            "--listen",
            "-listen",
            metavar="HOST:PORT",
            help="Default: a free port, facing the API server.",
        ),
    ] = None,
    advertise: Annotated[
        str | None,
        Option(
            metavar="HOST", help="Where the API server reaches this machine, if not at --listen."
        ),
    ] = None,
    config: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    metrics_listen: HealthListen = None,
    log_level: LogLevel = "info",
) -> None:
    """Run the webhook and the controllers from this machine.

    Installs what it needs, and on exit takes its webhooks and policies out again.
    """
    from podsteward.app import roles
    from podsteward.app.config import load_config
    from podsteward.kube.config import find_cluster

    role = roles.run(
        load_config(config),
        listen=_address(listen),
        health=_address(metrics_listen),
        connection=find_cluster(kubeconfig, context),
        advertise=advertise,
        on_ready=lambda: print("podsteward ready", flush=True),
    )
    _serve(role, log_level)


class WebhookCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {name for each in self.get_params(ctx) for name in each.opts}
        if not ctx.resilient_parsing:  # Else the shell is only asking for a completion.
            args = list(inject_connect.gather(args, own, _GO_FLAG))
        return super().parse_args(ctx, args)


def _with_go_flags(config: "Config", flags: list[str], log_level: str) -> "Config":
    from podsteward.app.config import amend
    from podsteward.runtime import logs

    if not flags:
        return config
    translation = inject_connect.translate(flags)
    if not config.mesh.consul_address:
        translation.mesh.setdefault("consulAddress", os.environ.get("CONSUL_HTTP_ADDR") or None)
    config = amend(config, {"mesh": translation.mesh}, source="the flags")
    if not config.mesh.consul_address:
        translation.remarks.append("nothing is injected: set -http-addr or mesh.consulAddress")
    logs.configure(log_level)
    for remark in translation.remarks:
        logs.Log(__name__).warning(remark)
    return config


def webhook(
    tls_cert_dir: Annotated[
        Path,
        Option("--tls-cert-dir", "-tls-cert-dir", metavar="DIR", help="Holds tls.crt and tls.key."),
    ],
    listen: Annotated[
        str, Option("--listen", "-listen", metavar="HOST:PORT", help="Where to serve.")
    ] = ":8080",
    shutdown_delay: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How long to keep serving after SIGTERM.")
    ] = 10,
    config: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    metrics_listen: HealthListen = None,
    log_level: LogLevel = "info",
    go_flags: Annotated[list[str] | None, Option(_GO_FLAG, hidden=True)] = None,
) -> None:
    """Serve POST /mutate and POST /validate.

    It also takes the flags of consul-k8s's inject-connect; docs/mesh.md lists them.
    """
    from podsteward.app import roles
    from podsteward.app.config import load_config
    from podsteward.kube.config import Connection, NoCluster, find_cluster
    from podsteward.runtime.address import Address

    connection: Connection | NoCluster
    try:
        connection = find_cluster(kubeconfig, context)
    except NoCluster as absence:
        if kubeconfig:
            raise
        connection = absence
    role = roles.webhook(
        _with_go_flags(load_config(config), go_flags or [], log_level),
        connection,
        listen=Address.parse(listen),
        cert_dir=tls_cert_dir,
        health=_address(metrics_listen),
        shutdown_delay=shutdown_delay,
    )
    _serve(role, log_level)


def controller(
    config: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    metrics_listen: HealthListen = None,
    log_level: LogLevel = "info",
) -> None:
    """Run the controllers, when elected leader."""
    from podsteward.app import roles
    from podsteward.app.config import load_config
    from podsteward.kube.config import find_cluster

    settings, health = load_config(config), _address(metrics_listen)
    _serve(roles.controller(settings, find_cluster(kubeconfig, context), health=health), log_level)


def agent(
    node_name: Annotated[
        str, Option(metavar="NODE", envvar="NODE_NAME", help="The node that this runs on.")
    ],
    cri_socket: Annotated[
        str | None, Option(metavar="PATH", help="Default: that of k3s, containerd or CRI-O.")
    ] = None,
    config: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    metrics_listen: HealthListen = None,
    log_level: LogLevel = "info",
) -> None:
    """Run one node's moved liveness probes."""
    from podsteward.app import node
    from podsteward.app.config import load_config
    from podsteward.core.text import is_object_name, quoted
    from podsteward.kube.config import find_cluster

    if not is_object_name(node_name):
        raise Problem(
            f"{quoted(node_name)} is not a node's name; pick one from `kubectl get nodes`"
        )
    role = node.agent(
        load_config(config),
        find_cluster(kubeconfig, context),
        node=node_name,
        socket=Path(cri_socket.removeprefix("unix://")) if cri_socket else None,
        health=_address(metrics_listen),
    )
    _serve(role, log_level)
