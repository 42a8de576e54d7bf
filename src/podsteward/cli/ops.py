"""The commands `status`, `explain`, `check` and `uninstall`."""

from typing import Annotated, Literal

from typer import Argument, Exit, Option

from podsteward.cli.options import ConfigFile, Context, Kubeconfig

Output = Annotated[Literal["text", "json", "yaml"], Option("-o", "--output", help="The form.")]
As = Annotated[str | None, Option("--as", metavar="USER", help="Impersonate this user.")]
Steward = Annotated[
    str | None,
    Option("--steward-namespace", metavar="NAME", help="Where podsteward is installed."),
]
Namespace = Annotated[
    str | None, Option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
]
Timeout = Annotated[float, Option(min=0, metavar="SECONDS", help="How long to wait.")]


def status(
    namespace: Annotated[
        str | None, Option("-n", "--namespace", metavar="NAME", help="Default: all.")
    ] = None,
    everywhere: Annotated[bool, Option("-A", "--all-namespaces", help="The default.")] = False,
    watch: Annotated[bool, Option("-w", "--watch", help="Show it again when it changes.")] = False,
    output: Output = "text",
    config: ConfigFile = None,
    steward: Steward = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
) -> None:
    """Show what is covered, what has been done, and what is being held, drained or deferred now."""
    from podsteward.cli.console import OpsCommands

    commands = OpsCommands(kubeconfig, context, user, config, steward, output)
    commands.run(commands.status(None if everywhere else namespace, watch=watch))


def explain(
    subject: Annotated[
        list[str],
        Argument(metavar="KIND/NAME", help="A pod, a workload, a node, a PodGroup or a Queue."),
    ],
    namespace: Namespace = None,
    output: Output = "text",
    config: ConfigFile = None,
    steward: Steward = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
) -> None:
    """Say what was done to a pod or a workload, and why."""
    from podsteward.cli.console import OpsCommands

    commands = OpsCommands(kubeconfig, context, user, config, steward, output)
    commands.run(commands.explain(subject, namespace))


def check(
    wait: Annotated[bool, Option("--wait", help="Try until all pass.")] = False,
    timeout: Timeout = 300,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="PART",
            help="admission, certificates, leader, rights, agents, crds, consul or coverage. It repeats.",
        ),
    ] = None,
    namespace: Namespace = None,
    output: Output = "text",
    config: ConfigFile = None,
    steward: Steward = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
    mesh: Annotated[
        bool, Option("--mesh", help="Also start two pods, and have one call the other.")
    ] = False,
) -> None:
    """Prove that the installation works. Exits with 1 if a part does not."""
    from podsteward.cli.console import OpsCommands

    commands = OpsCommands(kubeconfig, context, user, config, steward, output)
    trials = {"mesh": timeout} if mesh else {}
    if not commands.run(commands.check(namespace, only or [], timeout if wait else 0, trials)):
        raise Exit(1)


def uninstall(
    yes: Annotated[bool, Option("--yes", "-y", help="Carry the plan out.")] = False,
    roll: Annotated[
        bool, Option("--roll", help="Restart the workloads whose pods still need podsteward.")
    ] = False,
    force: Annotated[
        bool,
        Option("--force", help="Abandon such pods, take them out of Consul, and cut drains short."),
    ] = False,
    timeout: Timeout = 300,
    pre_delete: Annotated[
        bool,
        Option(
            "--pre-delete",
            help="As Helm's hook: change nothing while such pods remain, else stop the controllers.",
        ),
    ] = False,
    output: Output = "text",
    config: ConfigFile = None,
    steward: Steward = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
) -> None:
    """Leave the API server's path, and leave no pod waiting. Without --yes, show the plan."""
    from podsteward.cli.console import OpsCommands

    commands = OpsCommands(kubeconfig, context, user, config, steward, output)
    work = commands.uninstall(
        yes=yes, force=force, roll_seconds=timeout if roll else None, pre_delete=pre_delete
    )
    if not commands.run(work):
        raise Exit(1)
