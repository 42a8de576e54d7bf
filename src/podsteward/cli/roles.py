"""The long-running commands."""

import gc
import logging
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from podsteward.cli import inject_connect
from podsteward.cli.options import ConfigFile, Context, HealthListen, Kubeconfig, LogLevel
from podsteward.core.errors import Problem

if TYPE_CHECKING:
    from podsteward.runtime.address import Address


def serve(role: Coroutine[None, None, None], log_level: str) -> None:
    import uvloop

    from podsteward.cli.failures import in_plain_words
    from podsteward.runtime import logs, memory

    logs.configure(log_level)
    memory.map_large_buffers()
    gc.freeze()  # Else each full collection walks every module, and reviews wait for that.
    try:
        with in_plain_words():
            uvloop.run(role)
    finally:
        logging.shutdown()  # The log's last lines come before the last word.


def address(text: str | None) -> "Address | None":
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
    from podsteward.kube.config import find_cluster
    from podsteward.manager import roles
    from podsteward.manager.config import load_config

    role = roles.run(
        load_config(config),
        listen=address(listen),
        health=address(metrics_listen),
        connection=find_cluster(kubeconfig, context),
        advertise=advertise,
        on_ready=lambda: print("podsteward ready", flush=True),
    )
    serve(role, log_level)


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
    go_flags: Annotated[list[str] | None, Option(inject_connect.OPTION, hidden=True)] = None,
) -> None:
    """Serve POST /mutate and POST /validate.

    It also takes the flags of consul-k8s's inject-connect; docs/consul-k8s.md lists them.
    """
    from podsteward.kube.config import Connection, NoCluster, find_cluster
    from podsteward.manager import roles
    from podsteward.manager.config import load_config
    from podsteward.runtime.address import Address

    connection: Connection | NoCluster
    try:
        connection = find_cluster(kubeconfig, context)
    except NoCluster as absence:
        if kubeconfig:
            raise
        connection = absence
    role = roles.webhook(
        inject_connect.apply(load_config(config), go_flags or [], log_level),
        connection,
        listen=Address.parse(listen),
        cert_dir=tls_cert_dir,
        health=address(metrics_listen),
        shutdown_delay=shutdown_delay,
    )
    serve(role, log_level)


def controller(
    config: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    metrics_listen: HealthListen = None,
    log_level: LogLevel = "info",
    create_crds: Annotated[
        bool,
        Option("--create-crds", help="First create PodGroup and Queue, where they are absent."),
    ] = False,
    kube_api_qps: Annotated[
        int, Option(min=1, metavar="N", help="Requests a second, after a burst of twice as many.")
    ] = 50,
) -> None:
    """Run the controllers, when elected leader."""
    from podsteward.kube.config import find_cluster
    from podsteward.manager import roles
    from podsteward.manager.config import load_config

    settings, health = load_config(config), address(metrics_listen)
    connection = find_cluster(kubeconfig, context)
    serve(
        roles.controller(
            settings, connection, health=health, create_crds=create_crds, rate=kube_api_qps
        ),
        log_level,
    )


def certs(
    config_file: Annotated[
        Path | None,
        Option(
            "--config-file",
            "-config-file",
            metavar="FILE",
            help="Keep what this webhook-cert-manager file lists, and not our own.",
        ),
    ] = None,
    deployment_name: Annotated[
        str | None,
        Option("--deployment-name", "-deployment-name", metavar="NAME", help="Owns the Secrets."),
    ] = None,
    deployment_namespace: Annotated[
        str | None,
        Option(
            "--deployment-namespace", "-deployment-namespace", metavar="NAME", help="Default: ours."
        ),
    ] = None,
    leaf_seconds: Annotated[
        int, Option(min=3, max=10**9, metavar="SECONDS", help="A serving certificate's life.")
    ] = 7 * 86400,
    ca_seconds: Annotated[
        int, Option(min=60, max=10**9, metavar="SECONDS", help="A CA's life.")
    ] = 3650 * 86400,
    config: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    metrics_listen: HealthListen = None,
    log_level: LogLevel = "info",
) -> None:
    """Keep the webhook's certificates and its caBundle."""
    from datetime import timedelta

    from podsteward.certs import manager as role
    from podsteward.certs import targets as cert_targets
    from podsteward.kube.config import find_cluster
    from podsteward.manager.config import load_config

    if ca_seconds < 3 * leaf_seconds:
        raise Problem(
            "a leaf would outlive its CA; make --ca-seconds 3 times --leaf-seconds or more"
        )
    home = load_config(config).namespace
    targets = (
        cert_targets.read_targets(config_file) if config_file else [cert_targets.own_target(home)]
    )
    work = role.certs(
        find_cluster(kubeconfig, context),
        targets,
        role.Lifetimes(timedelta(seconds=leaf_seconds), timedelta(seconds=ca_seconds)),
        deployment=(deployment_namespace or home, deployment_name) if deployment_name else None,
        health=address(metrics_listen),
    )
    serve(work, log_level)
