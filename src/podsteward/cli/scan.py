"""The command `scan`."""

import gc
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from podsteward.cli.ops import As, Steward
from podsteward.cli.options import ConfigFile, Context, Kubeconfig
from podsteward.core.errors import Problem


def scan(
    namespace: Annotated[
        str | None,
        Option(
            "-n",
            "--namespace",
            metavar="NAME",
            help="Default: all. With -f, for objects that name none.",
        ),
    ] = None,
    everywhere: Annotated[bool, Option("-A", "--all-namespaces", help="The default.")] = False,
    files: Annotated[
        list[Path] | None,
        Option(
            "-f",
            "--filename",
            metavar="FILE",
            help="Scan a file, a folder, or - for standard input.",
        ),
    ] = None,
    output: Annotated[
        Literal["table", "json", "html", "sarif"], Option("-o", "--output", help="The form.")
    ] = "table",
    fail_on: Annotated[
        list[str] | None,
        Option(metavar="RISK", help="Exit with 1 if this risk is found, or `any`. It repeats."),
    ] = None,
    config: ConfigFile = None,
    steward: Steward = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    user: As = None,
) -> None:
    """Find what stock Kubernetes will do to your workloads. It only reads, and needs nothing installed."""
    from podsteward.cli import manifests, scan_output
    from podsteward.cli.console import OpsCommands, checked_namespace
    from podsteward.manager.config import load_config
    from podsteward.ops import scan as scanning

    failing = {name for each in fail_on or () for name in each.replace(",", " ").split()}
    for fault in filter(None, (scanning.unknown_risk(name, "any") for name in sorted(failing))):
        raise Problem(f"--fail-on: {fault}")
    gc.disable()  # All that is read is kept, and each walk over it takes longer than the last.
    if files:
        if str(config) == "-" and config in files:
            raise Problem("standard input can be read only once; give --config or -f a file")
        settings = load_config(config)
        report = scanning.scan_files(manifests.read(files), settings, checked_namespace(namespace))
    else:
        commands = OpsCommands(kubeconfig, context, user, config, steward, "text")
        report = commands.run(commands.scan(namespace, everywhere=everywhere))
    scan_output.write(report, output)
    if any(failing & {risk.name, "any"} for risk in report.by_risk):
        raise Exit(1)
    if files and failing and not report.workloads:
        raise Problem("nothing was scanned, so nothing has passed; give -f the rendered manifests")
