"""The packet rules of a pod's own network, in the form that iptables-restore reads.

They are in chains of our own, so that the rules of a CNI or of another injector stay.
"""

from collections.abc import Sequence

from podsteward.features.mesh import keys

_INBOUND, _DIAL = "PODSTEWARD-INBOUND", "PODSTEWARD-DIAL"


def closing_rules(open_ports: Sequence[str], *, ipv6: bool) -> str:
    """Refuse each new connection from outside the pod, but to these ports.

    The caller's address counts for nothing: through a NodePort it can be the node's own.
    """
    passing = (
        "-i lo",
        "-m conntrack --ctstate ESTABLISHED,RELATED",
        f"-p {'ipv6-icmp' if ipv6 else 'icmp'}",  # IPv6 finds its neighbours by it.
        *(f"-p {kind} --dport {port}" for port in open_ports for kind in ("tcp", "udp")),
    )
    rules = [f"{each} -j RETURN" for each in passing]
    rules += ["-p tcp -j REJECT --reject-with tcp-reset", "-j REJECT"]
    return _table("filter", "INPUT", _INBOUND, rules)


def redirecting_rules(places: Sequence[str]) -> str:
    """Send the pod's own calls for each ADDRESS:PORT to the proxy's port on that address."""
    rules = [
        f"-d {address} -p tcp --dport {port} -j DNAT --to-destination {address}:{keys.REDIRECT_PORT}"
        for address, _, port in (each.partition(":") for each in places)
    ]
    return _table("nat", "OUTPUT", _DIAL, rules) if rules else ""


def _table(table: str, hook: str, chain: str, rules: Sequence[str]) -> str:
    lines = (f"*{table}", f":{chain} - [0:0]", *(f"-A {chain} {each}" for each in rules))
    return "\n".join((*lines, f"-I {hook} -j {chain}", "COMMIT", ""))
