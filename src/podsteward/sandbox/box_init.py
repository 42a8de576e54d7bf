"""PID 1 of a box: hides from the kubelet all that it would change on the host, then reaps.

It runs as a bare script, and so imports only the standard library.
"""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

PRIVATE = ("run", "var/lib", "var/log")  # The kubelet, containerd and CNI have these built in.
# The kubelet insists on these machine-wide settings. It is shown plain files that hold them.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def hierarchies() -> list[tuple[str, str, str]]:
    """Return the folder, type and options of each mounted cgroup hierarchy."""
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    return [
        (folder, kind, options)
        for _, folder, kind, options, *_ in mounts
        if kind in ("cgroup", "cgroup2") and Path(folder).is_relative_to("/sys/fs/cgroup")
    ]


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "-n", *arguments], check=True)


def _confine(root: Path) -> None:
    socket.sethostname(root.name)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # It belongs to the network namespace.
    for folder in PRIVATE:
        _mount("--bind", root / folder, f"/{folder}")

    # A read-only /sys, and cgroup mounts whose root is this box's own cgroup.
    mounted = hierarchies()
    subprocess.run(["umount", "-n", "-l", "/sys"], check=True)
    _mount("-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", "/sys/fs/cgroup")
    for folder, kind, options in mounted:
        os.makedirs(folder, exist_ok=True)
        _mount("-t", kind, "-o", options, "cgroup", folder)

    # Only net.* stays writable.
    _mount("--bind", "/proc/sys", "/proc/sys")
    _mount("--bind", "/proc/sys/net", "/proc/sys/net")
    _mount("-o", "remount,bind,ro", "/proc/sys")
    for setting, value in _SYSCTLS.items():
        stand_in = root / "sysctl" / setting.replace("/", "-")
        stand_in.write_text(f"{value}\n")
        _mount("--bind", stand_in, f"/proc/sys/{setting}")
    _mount("--bind", "/dev/null", "/dev/kmsg")  # The kubelet would follow the host's kernel log.
    _mount("--make-rshared", "/")  # Already cut off from the host, so shared with the pods only.


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit("this script only runs as the first process of new namespaces")
    _confine(Path(sys.argv[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps orphans for us.
    Path(sys.argv[1], "ready").touch()
    while True:
        signal.pause()
