"""The command `preview`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from podsteward.cli.options import ConfigFile
from podsteward.core.errors import Problem


def preview(
    files: Annotated[
        list[Path],
        Option(
            "-f", "--filename", metavar="FILE", help="A file, a folder, or - for standard input."
        ),
    ],
    output: Annotated[
        Literal["diff", "json", "yaml"], Option("-o", "--output", help="The form.")
    ] = "diff",
    namespace: Annotated[
        str, Option("-n", "--namespace", metavar="NAME", help="For objects that name none.")
    ] = "default",
    config: ConfigFile = None,
) -> None:
    """Show what podsteward would do to manifests, offline.

    Exits with 1 if a pod would be refused, and with 2 on bad input.
    """
    import asyncio

    from podsteward.cli import manifests
    from podsteward.manager.config import load_config
    from podsteward.ops import preview as offline

    if str(config) == "-" and config in files:
        raise Problem("standard input can be read only once; give --config or -f a file")
    settings = load_config(config)
    results = asyncio.run(offline.preview(manifests.read(files), settings, namespace=namespace))
    manifests.write(results, output)
    if any(result.refusal for result in results):
        raise Exit(1)
