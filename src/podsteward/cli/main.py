"""The command line. Each command imports what it needs, so that `--help` and agents stay light."""

import sys
from typing import Annotated

import typer

from podsteward import __version__
from podsteward.cli import (
    drain,
    gang,
    inject_connect,
    liveness,
    mesh,
    ops,
    preview,
    roles,
    sandbox,
    scan,
)
from podsteward.core.errors import Problem
from podsteward.core.text import printable

COULD_NOT_RUN = 2  # And 1 is for findings: a refused pod, a failed scene.

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
_GO_STYLE = {"webhook": inject_connect.WebhookCommand, "certs": inject_connect.CertsCommand}
for command in (
    drain.forecast,
    scan.scan,
    drain.rehearse,
    sandbox.demo,
    preview.preview,
    ops.status,
    gang.queues,
    ops.explain,
    liveness.restart,
    ops.check,
    ops.uninstall,
    roles.run,
    roles.webhook,
    roles.controller,
    liveness.agent,
    roles.certs,
    mesh.connect_init,
    mesh.connect_proxy,
):
    app.command(cls=_GO_STYLE.get(command.__name__))(command)
for in_pods in (mesh.connect_network, mesh.connect_check):
    app.command(hidden=True)(in_pods)
app.add_typer(sandbox.app, name="sandbox")


def _version(asked: bool) -> None:
    if asked:
        print(f"podsteward {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Gang admission, a Consul mesh, budgeted restarts and graceful drains for Kubernetes pods.

    New here? Try `podsteward forecast` on your cluster, or `podsteward demo` with none.
    """


def main() -> None:
    plugin = sys.argv[0].endswith("kubectl-podsteward")
    try:
        app(prog_name="kubectl-podsteward" if plugin else "podsteward")
    except ModuleNotFoundError as absence:
        if absence.name != "podsteward.sandbox":
            raise
        print("error: the image has no sandbox; run this from a checkout", file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
    except (Problem, OSError) as problem:  # The system's own errors name the cause and the file.
        print(f"error: {printable(str(problem))}", file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
