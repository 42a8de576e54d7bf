"""The command `queues`."""

from podsteward.cli.ops import As, Output, Steward
from podsteward.cli.options import ConfigFile, Context, Kubeconfig


def queues(
    output: Output = "text",
    config: ConfigFile = None,
    steward: Steward = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
) -> None:
    """Show each queue's share and use, and the line of gangs."""
    from podsteward.cli.gang_queues import QueueCommands

    commands = QueueCommands(kubeconfig, context, user, config, steward, output)
    commands.run(commands.queues(output))
