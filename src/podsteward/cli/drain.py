"""The commands `forecast` and `rehearse`."""

from typing import Annotated, Literal

from typer import Argument, Exit, Option

from podsteward.cli.ops import As, Namespace, Steward, Timeout
from podsteward.cli.options import ConfigFile, Context, Kubeconfig


def forecast(
    nodes: Annotated[
        list[str] | None, Argument(metavar="[NODE]...", help="Default: all but the control plane.")
    ] = None,
    selector: Annotated[
        str | None,
        Option("-l", "--selector", metavar="SELECTOR", help="The nodes with these labels."),
    ] = None,
    surge: Annotated[
        int | None,
        Option(
            min=0,
            max=100_000,
            metavar="N",
            help="How many new nodes like them stand ready. Default: 0, or 1 for the whole cluster.",
        ),
    ] = None,
    max_unavailable: Annotated[
        int, Option(min=0, metavar="N", help="How many nodes drain at once, and 1 at least.")
    ] = 1,
    by: Annotated[
        Literal["kubectl", "cluster-autoscaler", "karpenter"], Option(help="Who drains.")
    ] = "kubectl",
    force: Annotated[bool, Option("--force", help="As for kubectl drain: bare pods go.")] = False,
    delete_emptydir_data: Annotated[
        bool,
        Option("--delete-emptydir-data", help="As for kubectl drain: pods with an emptyDir go."),
    ] = False,
    output: Annotated[
        Literal["table", "json", "html"], Option("-o", "--output", help="The form.")
    ] = "table",
    config: ConfigFile = None,
    steward: Steward = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
) -> None:
    """Say whether a drain of nodes will finish, how long it takes, and what goes down. It only reads."""
    from podsteward.cli import drain_forecast as forecasting

    upgrade = forecasting.Upgrade(
        forecasting.Drainer(by, force, delete_emptydir_data),
        surge=int(not (nodes or selector)) if surge is None else surge,
        at_once=max(1, max_unavailable),
    )
    commands = forecasting.ForecastCommands(kubeconfig, context, user, config, steward, "text")
    found = commands.run(commands.forecast(nodes or [], selector, upgrade))
    forecasting.write(found, output)
    if not found.actual.finishes:
        raise Exit(1)


def rehearse(
    subject: Annotated[list[str], Argument(metavar="KIND/NAME", help="A workload.")],
    url: Annotated[
        str, Option("--url", metavar="URL", help="Where its users reach it. It gets GETs.")
    ],
    event: Annotated[Literal["rollout", "eviction"], Option(help="What to do to it.")] = "rollout",
    rate: Annotated[int, Option(min=1, max=100, metavar="N", help="Requests a second.")] = 10,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    timeout: Timeout = 600,
    namespace: Namespace = None,
    output: Annotated[Literal["text", "json"], Option("-o", "--output", help="The form.")] = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
) -> None:
    """Really restart or evict a workload's pods under requests. Exits with 1 if one is lost."""
    from podsteward.cli.drain_rehearse import RehearseCommands

    commands = RehearseCommands(kubeconfig, context, user, None, None, output)
    if not commands.rehearse(subject, namespace, url, event, rate=rate, seconds=timeout, yes=yes):
        raise Exit(1)
