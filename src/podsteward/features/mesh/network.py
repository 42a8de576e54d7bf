"""Inside an injected pod: installs its packet rules. It takes the capability NET_ADMIN."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from podsteward.core.errors import Problem
from podsteward.features.mesh.rules.firewall import closing_rules, redirecting_rules

_IPV6 = Path("/proc/net/if_inet6")  # A kernel without IPv6 has no such file.


def install_rules(*, closed: bool, open_ports: Sequence[str], redirects: Sequence[str]) -> None:
    closing = closing_rules(open_ports, ipv6=False) if closed else ""
    _restore("iptables-nft-restore", closing + redirecting_rules(redirects))
    if closed and _IPV6.exists():
        _restore("ip6tables-nft-restore", closing_rules(open_ports, ipv6=True))


def _restore(program: str, rules: str) -> None:
    try:
        done = subprocess.run([program, "--noflush"], input=rules, text=True, capture_output=True)
    except FileNotFoundError:
        raise Problem(f"mesh.initImage has no {program}; build it with iptables") from None
    if done.returncode:
        raise Problem(
            f"{program} failed: {' '.join(done.stderr.split())}; the container needs NET_ADMIN, "
            "and the node a kernel with nf_tables"
        )
