"""What a release is made from."""

import os
import subprocess
import sys
from pathlib import Path

from podsteward import __version__
from tests.support.commands import podsteward
from tests.support.programs import program

ROOT = Path(__file__).parents[2]


def test_the_workflow_passes_actionlint():
    workflow = ROOT / ".github/workflows/release.yml"
    done = subprocess.run([program("actionlint"), workflow], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_changelog_begins_with_this_version():
    _, newest, *_ = (ROOT / "CHANGELOG.md").read_text().split("\n## ")
    assert newest.startswith(f"{__version__}\n")


def test_the_stored_help_is_the_command_lines_own():
    stored = podsteward("--help", program=[Path(sys.executable).with_name("podsteward")])
    made = podsteward("-h", env=os.environ | {"COLUMNS": "80"})
    assert stored.stdout == made.stdout and "forecast" in made.stdout, "run `make chart`"
