"""Types each guide's commands into a shell, and looks for the output that it promises."""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from podsteward.sandbox import nodes
from podsteward.sandbox.cluster import Sandbox
from tests.support.commands import leftovers, podsteward

ROOT = Path(__file__).parents[2]
# The node upgrade would evict the others' pods, and an etcd that is short of CPU holds elections.
ROUNDS = (
    ["web-service", "queue-workers", "share-gpus", "consul-mesh"],
    ["database"],
    ["node-upgrade"],
)
ENTER, LEAVE = "podsteward sandbox exec\n", "exit\n"


def blocks(guide, kind):
    page = (ROOT / f"docs/guides/{guide}.md").read_text()
    return "".join(re.findall(rf"^```{kind}\n(.*?)^```", page, re.M | re.S))


def type_in(commands, screen, env):
    """Return what the screen shows. `timeout` ends a guide's loop that never does."""
    commands = "set -e\n" + commands.replace(ENTER, f"{ENTER}set -e\n")
    with screen.open("a") as file:
        shell = subprocess.run(
            ["timeout", "--foreground", "240", "bash"],
            input=commands.replace("/tmp/", f"{screen.parent}/").encode(),
            stdout=file,
            stderr=file,
            cwd=ROOT,
            env=env | {"SHELL": "bash"},
        )
    if shell.returncode:
        everything = ("sandbox", "exec", "kubectl", "get", "pods,events", "--all-namespaces")
        pytest.fail(screen.read_text() + podsteward(*everything, env=env).stdout)
    return screen.read_text()


def assert_it_shows(guide, shown):
    print(f"{guide}:\n{shown}")
    lines = (" ".join(line.split()) for line in shown.splitlines())
    promised = blocks(guide, "text").splitlines()
    assert promised
    for line in promised:  # In this order, as each search goes on where the last one ended.
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("…"))
        assert any(re.fullmatch(pattern, each) for each in lines), f"{guide} does not show {line}"


def test_no_guide_is_left_out():
    pages = {each.stem for each in (ROOT / "docs/guides").iterdir()}
    assert pages == {"first-steps", *(guide for each in ROUNDS for guide in each)}


@pytest.mark.timeout(1200)
def test_each_guide_does_what_it_says_and_nothing_is_left_behind(tmp_path_factory):
    if (
        why := nodes.obstacle(Path(tempfile.gettempdir()))
        if sys.platform == "linux"
        else "no Linux"
    ):
        pytest.skip(f"the guides cannot run: {why}")
    folder = tmp_path_factory.mktemp("t")
    state, path = folder / "s", f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env, before = os.environ | {"PATH": path, "PODSTEWARD_SANDBOX": str(state)}, leftovers(state)
    first, _, last = blocks("first-steps", "sh").partition(LEAVE)

    def follow(guide):
        return guide, type_in(ENTER + blocks(guide, "sh"), folder / guide, env)

    try:
        type_in(first, folder / "first-steps", env)
        assert "already" in podsteward("sandbox", "up", env=env).stderr
        assert podsteward("sandbox", "exec", "sh", "-c", "exit 7", env=env).returncode == 7
        with ThreadPoolExecutor() as pool:
            screens = [each for guides in ROUNDS for each in pool.map(follow, guides)]
        screens.append(("first-steps", type_in(last, folder / "first-steps", env)))
    finally:
        if left := Sandbox.find(state):
            left.down()
    assert not left and not state.exists() and leftovers(state) == before
    assert "sandbox up" in podsteward("sandbox", "exec", "true", env=env).stderr
    for guide, shown in screens:
        assert_it_shows(guide, shown)
