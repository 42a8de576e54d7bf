"""The commands `agent` and `restart`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from podsteward.cli.ops import As, Namespace, Steward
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


def restart(
    subject: Annotated[list[str], Argument(metavar="KIND/NAME", help="A pod or a workload.")],
    container: Annotated[
        list[str] | None,
        Option("-c", "--container", metavar="NAME", help="It repeats. Default: all but sidecars."),
    ] = None,
    namespace: Namespace = None,
    timeout: Annotated[
        float,
        Option(min=1, max=86400, metavar="SECONDS", help="For each one's turn, and for its start."),
    ] = 600,
    config: ConfigFile = None,
    steward: Steward = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
) -> None:
    """Restart containers in place, through the restart budget and the drain."""
    from podsteward.cli.liveness_restart import RestartCommands

    commands = RestartCommands(kubeconfig, context, user, config, steward, "text")
    if not commands.run(commands.restart(subject, namespace, container or [], timeout)):
        raise Exit(1)
