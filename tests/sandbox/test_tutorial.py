"""Types the tutorial's commands into a shell, and looks for the output that it promises."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from podsteward.sandbox.cluster import Sandbox

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(
    r"^```(sh|text)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S
)


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
def test_the_tutorial_does_what_it_says(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    typed = "".join(text for kind, text in BLOCKS if kind == "sh").replace("/tmp/", f"{folder}/")
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PODSTEWARD_SANDBOX": str(folder / "s"),
        "SHELL": "bash",
        "SHELLOPTS": "errexit",  # It reaches the shell that `sandbox exec` opens.
    }
    with (folder / "screen").open("w") as screen:
        try:
            # `timeout` ends the shell's whole process group, if a loop of the tutorial never does.
            shell = subprocess.run(
                ["timeout", "400", "bash"],
                input=typed.encode(),
                stdout=screen,
                stderr=screen,
                cwd=ROOT,
                env=env,
            )
        finally:
            if left := Sandbox.find(folder / "s"):
                left.down()
    shown = (folder / "screen").read_text()
    assert (shell.returncode, left) == (0, None), shown
    lines = (" ".join(line.split()) for line in shown.splitlines())
    promised = [line for kind, text in BLOCKS if kind == "text" for line in text.splitlines()]
    for line in promised:
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("…"))
        assert any(re.fullmatch(pattern, each) for each in lines), f"{line}\n\n{shown}"
    assert len(promised) > 5
