"""Starts podsteward's own processes in a sandbox."""

import json

from podsteward.core.objects import Json
from podsteward.sandbox.cluster import PODSTEWARD, Sandbox


def start_role(
    sandbox: Sandbox, name: str, *argv: str, config: Json, until: str, node: str | None = None
) -> int:
    """Start a role, and return its process ID once it has written `until`."""
    file, log = sandbox.layout.state / f"{name}.json", sandbox.daemons.log(name)
    file.write_text(json.dumps(config))
    start = log.stat().st_size if log.exists() else 0
    pid = sandbox.spawn(name, [*PODSTEWARD, *argv, "--config", str(file)], node=node)
    sandbox.daemons.wait_for(name, lambda: until.encode() in log.read_bytes()[start:])
    return pid


def start_run(sandbox: Sandbox, config: Json, *flags: str) -> int:
    return start_role(sandbox, "podsteward", "run", *flags, config=config, until="podsteward ready")


def start_agent(sandbox: Sandbox, node: str, config: Json, *flags: str) -> int:
    argv = (
        "agent",
        "--node-name",
        node,
        "--cri-socket",
        str(sandbox.layout.cri_socket(node)),
        *flags,
    )
    return start_role(sandbox, f"{node}-agent", *argv, config=config, until="probing", node=node)
