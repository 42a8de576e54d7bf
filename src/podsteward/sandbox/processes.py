"""Daemons that outlive the command that started them.

A PID is kept with its start time, so a recycled PID is never signalled.
"""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from podsteward.core.errors import Problem

T = TypeVar("T")

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PATIENCE_SECONDS = 120


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put Ctrl-C off until the block ends. A mask would not do: children inherit it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    before = {each: signal.signal(each, lambda n, _: received.append(n)) for each in ENDING_SIGNALS}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
    if received:
        signal.raise_signal(received[0])


def run(*argv: str | Path, stdin: Path | None = None) -> str:
    with open(stdin or os.devnull, "rb") as source:
        done = subprocess.run(argv, stdin=source, capture_output=True, text=True)
    if done.returncode:
        raise Problem(f"`{' '.join(map(str, argv[-8:]))}` failed: {done.stderr.strip()[-500:]}")
    return done.stdout


def _stat(pid: int) -> list[str]:
    """Return the fields of /proc/PID/stat that follow the command's name, which may hold anything."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def parent_of(pid: int) -> int:
    return int(_stat(pid)[1])


def _birth(pid: int) -> str | None:
    try:
        fields = _stat(pid)
        # A leader reads as a zombie while its other threads still hold the ports.
        return fields[19] if fields[0] != "Z" or int(fields[17]) > 1 else None
    except (OSError, IndexError):
        return None


def _group_runs(group: int) -> bool:
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # Processes come and go as we look.
            if os.getpgid(pid := int(folder.name)) == group and _birth(pid):
                return True
    return False


def kill_marked(variable: str, value: str) -> None:
    """Kill the processes that were started with this in their environment, but for our ancestors."""
    mark, spared, pid = os.fsencode(f"{variable}={value}"), set(), os.getpid()
    with suppress(OSError):  # The first process has the parent 0, and another user's may be hidden.
        while True:
            spared.add(pid)
            pid = parent_of(pid)

    def kill_some() -> bool:
        found = False
        for folder in (
            each for each in Path("/proc").glob("[0-9]*") if int(each.name) not in spared
        ):
            with suppress(OSError):  # It has gone, or is somebody else's.
                if mark in (folder / "environ").read_bytes().split(b"\0"):
                    os.kill(int(folder.name), signal.SIGKILL)
                    found = True
        return found

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while kill_some() and time.monotonic() < deadline:  # One may have forked as we looked.
        time.sleep(0.02)


class Daemons:
    """Daemons starts, finds and kills a sandbox's processes by name."""

    def __init__(self, state: Path) -> None:
        self._pids, self._logs = state / "pid", state / "log"
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def names(self) -> list[str]:
        return sorted(path.name for path in self._pids.glob("*"))

    def pid(self, name: str) -> int | None:
        try:
            pid, born = (self._pids / name).read_text().split()
        except (OSError, ValueError):
            return None
        return int(pid) if _birth(int(pid)) == born else None

    def remember(self, name: str, pid: int) -> None:
        (self._pids / name).write_text(f"{pid} {_birth(pid)}")

    def spawn(self, name: str, argv: Sequence[str], env: Mapping[str, str] | None = None) -> int:
        with uninterrupted(), self.log(name).open("ab") as log:
            try:
                child = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=env,
                    cwd="/",
                    start_new_session=True,
                )
            except OSError as error:
                raise Problem(f"cannot start {argv[0]}: {error.strerror}") from None
            self._children[name] = child
            self.remember(name, child.pid)
        return child.pid

    def kill(self, name: str) -> None:
        """Kill a daemon. Its data is thrown away, so a graceful stop would gain nothing."""
        if pid := self.pid(name):
            with suppress(ProcessLookupError):
                (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, signal.SIGKILL)
            deadline = time.monotonic() + _PATIENCE_SECONDS
            # Under a wrapper such as nsenter, it is a child that holds the ports.
            while self.pid(name) or _group_runs(pid):
                if time.monotonic() > deadline:
                    raise Problem(f"{name} (pid {pid}) survives SIGKILL; see `dmesg`")
                time.sleep(0.02)
        if child := self._children.pop(name, None):
            child.poll()
        (self._pids / name).unlink(missing_ok=True)

    def wait_for(self, what: str, check: Callable[[], T | None]) -> T:
        """Poll, and give up at once if any daemon has died."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            with suppress(OSError, Problem):
                if found := check():
                    return found
            for name in self.names():
                if self.pid(name) is None and self.log(name).exists():
                    tail = "\n".join(self.log(name).read_text(errors="replace").splitlines()[-12:])
                    raise Problem(f"{name} exited. The end of its log:\n{tail}")
            if time.monotonic() > deadline:
                raise Problem(f"timed out waiting for {what}; is the machine overloaded?")
            time.sleep(0.1)
