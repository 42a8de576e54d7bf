"""Reads a process's cost from /proc."""

import time
from pathlib import Path


def cpu_seconds(pid):
    """Of all its threads and children, to the nanosecond."""
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    children = [each for task in tasks for each in _children(task)]
    return time.clock_gettime((~pid << 3) | 2) + sum(map(cpu_seconds, children))


def _children(task):
    try:
        return map(int, (task / "children").read_text().split())
    except OSError:
        return ()


def mebibytes(pid, field="VmRSS"):
    """`VmHWM` is the peak."""
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def percentile(samples, share):
    return sorted(samples)[min(len(samples) - 1, int(len(samples) * share))]
