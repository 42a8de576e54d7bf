"""A release, by default the first, taken from git so that tests can run it beside today's code."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

FIRST, LAST = "f2abe78", "e00df80"
ROOT = Path(__file__).parents[2]


def check_out(folder, commit=FIRST):
    """Unpack the release's source and chart, and return the folder."""
    argv = ["git", "-C", ROOT, "archive", commit, "src", "charts"]
    done = subprocess.run(argv, capture_output=True)
    if done.returncode:
        pytest.skip(f"this needs a clone that holds the commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder)
    return folder


def python(folder):
    """The command that starts a Python in which `podsteward` is that release."""
    return ["env", f"PYTHONPATH={folder / 'src'}", sys.executable]
