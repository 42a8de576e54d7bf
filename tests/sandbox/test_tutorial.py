"""Types the tutorial's commands into a shell, and looks for the output that it promises."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from podsteward.sandbox import nodes
from podsteward.sandbox.cluster import Sandbox
from tests.support.commands import leftovers, podsteward

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(
    r"^```(sh|text)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def type_in(commands, folder, env):
    """Return what the screen shows. `timeout` ends a loop of the tutorial that never does."""
    with (folder / "screen").open("w") as screen:
        shell = subprocess.run(
            ["timeout", "300", "bash"],
            input=commands.replace("/tmp/", f"{folder}/").encode(),
            stdout=screen,
            stderr=screen,
            cwd=ROOT,
            env=env | {"SHELL": "bash", "SHELLOPTS": "errexit"},  # For `sandbox exec`'s shell too.
        )
    shown = (folder / "screen").read_text()
    assert shell.returncode == 0, shown
    return shown


def assert_it_is_up(shown, state, env):
    assert ("simulated" in shown) == bool(nodes.obstacle(state))
    assert "already" in podsteward("sandbox", "up", env=env).stderr
    listed = podsteward("sandbox", "exec", "--", "kubectl", "get", "nodes", "-o", "name", env=env)
    assert listed.stdout == "node/node1\n"
    assert podsteward("sandbox", "exec", "sh", "-c", "exit 7", env=env).returncode == 7


def test_the_tutorial_does_what_it_says_and_leaves_nothing_behind(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    state, path = folder / "s", f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env, before = os.environ | {"PATH": path, "PODSTEWARD_SANDBOX": str(state)}, leftovers(state)
    typed = "".join(text for kind, text in BLOCKS if kind == "sh")
    inside = typed.index("podsteward sandbox exec")
    try:
        shown = type_in(typed[:inside], folder, env)
        assert_it_is_up(shown, state, env)
        shown += type_in(typed[inside:], folder, env)
    finally:
        if left := Sandbox.find(state):
            left.down()
    assert not left and not state.exists()
    assert "sandbox up" in podsteward("sandbox", "exec", "true", env=env).stderr
    assert leftovers(state) == before

    lines = (" ".join(line.split()) for line in shown.splitlines())
    promised = [line for kind, text in BLOCKS if kind == "text" for line in text.splitlines()]
    for line in promised:
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("…"))
        assert any(re.fullmatch(pattern, each) for each in lines), f"{line}\n\n{shown}"
    assert len(promised) > 5
