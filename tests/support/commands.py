"""For tests of the commands that start a sandbox."""

import subprocess
from pathlib import Path

from podsteward.sandbox import boxes
from podsteward.sandbox.cluster import PODSTEWARD


def podsteward(*argv, program=PODSTEWARD, **options):
    return subprocess.run([*program, *argv], capture_output=True, text=True, **options)


def leftovers(folder):
    """Processes that mention the folder, and any cgroup of a sandbox."""
    found = [str(each) for parent in boxes.parent_cgroups() for each in parent.glob("podsteward-*")]
    for process in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            command = process.read_text()
        except (OSError, UnicodeError):
            continue
        found += [command] if str(folder) in command else []
    return found
