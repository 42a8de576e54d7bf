"""`podsteward --help`, against an empty Python start."""

import statistics
import subprocess
import sys
import time
from pathlib import Path


def help_time():
    commands = {
        "an empty Python": [sys.executable, "-c", ""],
        "podsteward --help": [Path(sys.executable).with_name("podsteward"), "--help"],
    }
    seconds = {name: [] for name in commands}
    for _ in range(40):
        for name, argv in commands.items():
            started = time.perf_counter()
            subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)
            seconds[name].append(time.perf_counter() - started)
    empty, ours = map(statistics.median, seconds.values())
    print(f"  {1e3 * ours:.0f} ms against {1e3 * empty:.0f} ms: {ours / empty:.1f} times")
