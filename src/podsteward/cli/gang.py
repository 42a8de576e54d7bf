"""The command `queues`."""

from datetime import datetime
from typing import Annotated, Literal

from typer import Option

from podsteward.cli.ops import As, Steward
from podsteward.cli.options import ConfigFile, Context, Kubeconfig
from podsteward.core.errors import Problem

_DATE = ["%Y-%m-%d"]


def queues(
    output: Annotated[
        Literal["text", "table", "json", "yaml", "html", "csv"],
        Option("-o", "--output", help="The form. html draws the plan, and csv is for --usage."),
    ] = "text",
    usage: Annotated[
        bool, Option("--usage", help="Show resource-hours by queue and namespace.")
    ] = False,
    since: Annotated[
        datetime | None,
        Option(
            formats=_DATE, help="The first day of --usage, in UTC. By default it takes 30 days."
        ),
    ] = None,
    until: Annotated[
        datetime | None, Option(formats=_DATE, help="Its last day. By default today.")
    ] = None,
    config: ConfigFile = None,
    steward: Steward = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
) -> None:
    """Show each queue's share and use, and the line of gangs."""
    from podsteward.cli.gang_queues import QueueCommands

    if not usage and (since or until or output == "csv"):
        raise Problem("--since, --until and -o csv need --usage")
    if usage and output == "html":
        raise Problem("--usage has no html; use text, json, yaml or csv")
    commands = QueueCommands(kubeconfig, context, user, config, steward, "text")
    commands.run(commands.usage(output, since, until) if usage else commands.queues(output))
