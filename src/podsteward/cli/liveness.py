"""The command `agent`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from podsteward.cli.options import ConfigFile, Context, HealthListen, Kubeconfig, LogLevel
from podsteward.cli.roles import address, serve
from podsteward.core.errors import Problem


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
    """Run one node's moved liveness probes, and watch its draining pods' traffic."""
    from podsteward.core.text import is_object_name, quoted
    from podsteward.features.liveness import FEATURE
    from podsteward.features.liveness.agent import role
    from podsteward.kube.config import find_cluster
    from podsteward.manager.config import load_config
    from podsteward.manager.node import run_node_controllers

    if not is_object_name(node_name):
        raise Problem(
            f"{quoted(node_name)} is not a node's name; pick one from `kubectl get nodes`"
        )
    settings = load_config(config)
    work = role.agent(
        settings.of(FEATURE),
        find_cluster(kubeconfig, context),
        home=settings.namespace,
        exempt=frozenset(settings.exempt),
        node=node_name,
        socket=Path(cri_socket.removeprefix("unix://")) if cri_socket else None,
        health=address(metrics_listen),
        beside=[partial(run_node_controllers, settings, node_name)],
    )
    serve(work, log_level)
