"""A box is a set of Linux namespaces and cgroups for the control plane or for one node.

Nothing leads out of the boxes. Ending a box's PID 1 ends all its processes, mounts and interfaces.
"""

import ctypes
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from podsteward.core.errors import Problem
from podsteward.sandbox import box_init
from podsteward.sandbox.processes import Daemons, parent_of, uninterrupted

NAMESPACES = ("--net", "--mount", "--pid", "--ipc", "--uts", "--cgroup")
_CLONE_NEWNET = 0x40000000
_ROOT = Path("/sys/fs/cgroup")
CONTROLLERS = ("cpu", "memory", "pids")  # What a kubelet needs of cgroup v2.
# Joins the cgroups that are listed in the file $0, then becomes the command.
_JOIN = 'while read -r group; do echo $$ > "$group/cgroup.procs"; done < "$0"; exec "$@"'


class Box:
    """Box is a set of Linux namespaces and cgroups that stands in for one machine."""

    def __init__(self, name: str, state: Path, daemons: Daemons) -> None:
        self.name, self.root, self._daemons = name, state / name, daemons
        self._cgroups, self._leaves = self.root / "cgroups", self.root / "leaves"

    @property
    def init(self) -> int:
        if (pid := self._daemons.pid(f"{self.name}.init")) is None:
            raise Problem(f"{self.name} is not running; run `podsteward sandbox down`, then `up`")
        return pid

    def create(self) -> None:
        for folder in (*box_init.PRIVATE, "sysctl"):
            (self.root / folder).mkdir(parents=True)
        with uninterrupted():
            self._make_cgroups()
            unshare = ("unshare", *NAMESPACES, "--propagation", "private", "--fork", "--kill-child")
            init = (sys.executable, "-I", "-S", box_init.__file__, str(self.root))
            outer = self._daemons.spawn(
                self.name, _joined(self._cgroups, *unshare, "--mount-proc", *init)
            )
            self._daemons.wait_for(f"the namespaces of {self.name}", (self.root / "ready").exists)
            self._daemons.remember(f"{self.name}.init", _only_child(outer))
            groups = map(Path, self._cgroups.read_text().splitlines())
            self._leaves.write_text("".join(f"{_leaf_of(each)}\n" for each in groups))

    def inside(self, *argv: str) -> list[str]:
        return _joined(self._leaves, "nsenter", "-t", str(self.init), *NAMESPACES, "--", *argv)

    def on_network(self, *argv: str) -> list[str]:
        return ["nsenter", "-t", str(self.init), "--net", "--", *argv]

    @contextmanager
    def network(self) -> Iterator[None]:
        """Move the calling thread, and what it starts, into the box's network."""
        with open("/proc/thread-self/ns/net") as home, open(f"/proc/{self.init}/ns/net") as there:
            _set_network(there.fileno())
            try:
                yield
            finally:
                _set_network(home.fileno())

    def remove_cgroups(self) -> None:
        groups = self._cgroups.read_text().splitlines() if self._cgroups.exists() else []
        deadline = time.monotonic() + 30
        for group in map(Path, groups):
            while group.exists():
                try:
                    for folder, _, _ in os.walk(group, topdown=False):
                        os.rmdir(folder)
                except OSError as error:  # Its last process may still be on its way out.
                    if time.monotonic() > deadline:
                        raise Problem(
                            f"cannot remove {group}: {error.strerror}; try again"
                        ) from None
                    time.sleep(0.1)

    def _make_cgroups(self) -> None:
        for parent in parent_cgroups():
            group = parent / f"podsteward-{os.getpid()}-{self.name}"
            group.mkdir()
            with self._cgroups.open("a") as listing:
                print(group, file=listing)
            # Under cgroup v1, an empty cpuset takes no process.
            for setting in () if _is_v2() else ("cpuset.cpus", "cpuset.mems"):
                if (group / setting).exists() and (parent / setting).exists():
                    (group / setting).write_text((parent / setting).read_text())


def _joined(listing: Path, *argv: str) -> list[str]:
    return ["sh", "-c", _JOIN, str(listing), *argv]


def _is_v2() -> bool:
    return (_ROOT / "cgroup.controllers").exists()


def parent_cgroups() -> list[Path]:
    """Return where a box's cgroups go: under v1 the caller's own, so that its limits hold.

    Under v2 a cgroup with a process in it has no controllers for its children. So there it is the
    nearest one above that has them already, as we enable none. Empty if there is none.
    """
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = [
        Path(folder + path)
        for folder, kind, options in box_init.hierarchies()
        for _, controllers, path in lines
        if (f",{controllers}," in f",{options}," if controllers else kind == "cgroup2")
    ]
    if not _is_v2():
        return own
    above = (e for group in own for e in (group, *group.parents) if e.is_relative_to(_ROOT))
    return [
        each
        for each in above
        if set((each / "cgroup.subtree_control").read_text().split()).issuperset(CONTROLLERS)
    ][:1]


def _leaf_of(group: Path) -> Path:
    """Return where a box's own processes belong. Under v2 they make way there for the pods' cgroups."""
    if not _is_v2():
        return group
    (leaf := group / "daemons").mkdir()
    for pid in (group / "cgroup.procs").read_text().split():
        (leaf / "cgroup.procs").write_text(pid)
    controllers = (group / "cgroup.controllers").read_text().split()
    (group / "cgroup.subtree_control").write_text(" ".join(f"+{each}" for each in controllers))
    return leaf


def _only_child(parent: int) -> int:
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # Processes come and go as we look.
            if parent_of(pid := int(folder.name)) == parent:
                return pid
    raise Problem("a box's first process ended at once; see the sandbox's logs")


def _set_network(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):  # os.setns needs 3.12.
        raise Problem(f"cannot enter the sandbox's network: {os.strerror(ctypes.get_errno())}")
