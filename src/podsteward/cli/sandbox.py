"""The commands `demo` and `sandbox`."""

import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option, Typer

from podsteward.cli.options import BinDir, Simulate
from podsteward.core.errors import Problem

if TYPE_CHECKING:
    from podsteward.sandbox.cluster import Sandbox

app = Typer(
    help="A real, throw-away Kubernetes to play with.", no_args_is_help=True, rich_markup_mode=None
)

State = Annotated[
    Path | None,
    Option(
        "--state",
        metavar="DIR",
        envvar="PODSTEWARD_SANDBOX",
        help="The sandbox's own folder. Default: podsteward/sandbox under XDG_STATE_HOME.",
    ),
]


def _narrator() -> Callable[[str], None]:
    started = time.monotonic()
    return lambda text: print(f"{time.monotonic() - started:5.1f}s  {text}", file=sys.stderr)


def _clean_up_on_signals() -> None:
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)


def _find(state: Path | None) -> "Sandbox | None":
    from podsteward.sandbox.cluster import Sandbox, default_state

    state = state or default_state()
    try:
        return Sandbox.find(state)
    except OSError as error:
        raise Problem(
            f"cannot read {state}: {error.strerror}; use the user who started it"
        ) from None


@app.command()
def up(
    nodes: Annotated[int, Option(min=0, max=9, help="How many nodes.")] = 2,
    simulate: Simulate = False,
    bin_dir: BinDir = None,
    state: State = None,
    kubernetes: Annotated[
        str,
        Option(metavar="VERSION", help="Such as 1.30 or 1.30.3. Default: the one that CI runs."),
    ] = "",
) -> None:
    """Start the cluster, and leave it running."""
    from podsteward.sandbox.cluster import Sandbox, default_state

    _clean_up_on_signals()
    sandbox = Sandbox.up(
        state or default_state(),
        node_count=nodes,
        simulate=simulate,
        bin_dir=bin_dir,
        say=_narrator(),
        version=kubernetes,
    )
    layout = sandbox.layout
    try:
        sandbox.load_mesh_images()
    except BaseException:
        sandbox.down()
        raise
    flag = f" --state {layout.state}" if state else ""
    if layout.real:
        print("The sandbox is up. Nothing can be pulled; docs/sandbox.md lists its images.")
    else:
        print("The sandbox is up. Its nodes are simulated: pods report Ready, and run nothing.")
    print(f"  podsteward sandbox exec{flag}  # Opens a shell in which kubectl finds it.")
    print(f"  podsteward sandbox down{flag}")


@app.command("exec", context_settings={"allow_interspersed_args": False})
def execute(
    command: Annotated[list[str] | None, Argument(help="Default: your shell.")] = None,
    on: Annotated[str | None, Option(metavar="NODE", help="Run inside this real node.")] = None,
    state: State = None,
) -> None:
    """Run a command where the cluster can be reached."""
    sandbox = _find(state)
    if sandbox is None:
        raise Problem("no sandbox is up; run `podsteward sandbox up`")
    if not command:
        print("This shell is in the sandbox. Leave it with `exit`.", file=sys.stderr, flush=True)
    argv = sandbox.command(command or [os.environ.get("SHELL", "sh")], on=on)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    try:
        os.execvpe(argv[0], argv, sandbox.environment())
    except OSError as error:
        raise Problem(f"cannot run {argv[0]}: {error.strerror}; check its name") from None


@app.command()
def down(state: State = None) -> None:
    """End the cluster, and remove its files."""
    if sandbox := _find(state):
        sandbox.down()
    print("The sandbox is gone." if sandbox else "No sandbox is up.")


def demo(
    scene: Annotated[
        Literal["gang", "queues", "mesh", "liveness", "drain", "order"] | None,
        Option(help="Play only this scene."),
    ] = None,
    simulate: Simulate = False,
    bin_dir: BinDir = None,
) -> None:
    """Show each feature beside stock Kubernetes, in a sandbox."""
    from rich.console import Console
    from rich.text import Text

    from podsteward.core.text import printable
    from podsteward.sandbox.demo.play import SCENES, play
    from podsteward.sandbox.demo.scene import Finding, Scene

    console = Console(highlight=False, soft_wrap=True)

    def announce(scene: Scene) -> None:
        console.print(Text.assemble("\n", (scene.name, "bold"), ": ", scene.story))

    def show(finding: Finding) -> None:
        mark = ("ok", "green") if finding.passed else ("FAILED", "bold red")
        console.print(Text(f"  stock       {finding.stock}"))
        console.print(Text.assemble(f"  podsteward  {printable(finding.ours)}  ", mark))
        for remark in finding.remarks:
            console.print(Text(f"              {printable(remark)}", "dim"))

    _clean_up_on_signals()
    scenes = [each for each in SCENES if scene in (None, each.name)]
    passed = play(
        scenes, simulate=simulate, bin_dir=bin_dir, say=_narrator(), announce=announce, show=show
    )
    console.print(f"\n{'Every scene passed' if passed else 'A scene failed'}. The sandbox is gone.")
    if not passed:
        raise Exit(1)
