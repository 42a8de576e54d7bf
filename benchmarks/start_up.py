"""`podsteward --help`, against an empty Python start and the last release."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import releases


def help_time():
    script = [Path(sys.executable).with_name("podsteward"), "--help"]
    with tempfile.TemporaryDirectory() as folder:
        last = releases.python(releases.check_out(Path(folder), releases.LAST))
        commands = {
            "an empty Python": [sys.executable, "-c", ""],
            "this tree": script,
            releases.LAST: [*last, *script],
        }
        seconds = {name: [] for name in commands}
        for _ in range(40):
            for name, argv in commands.items():
                started = time.perf_counter()
                subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)
                seconds[name].append(time.perf_counter() - started)
    empty = statistics.median(seconds["an empty Python"])
    for name, each in seconds.items():
        print(
            f"  {name}: {1e3 * (took := statistics.median(each)):.0f} ms, {took / empty:.1f} times"
        )
