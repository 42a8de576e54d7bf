"""What a sandbox is made of, and where. `up` saves it, so that later commands find it."""

import json
from pathlib import Path

import msgspec

from podsteward.certs import pki

NETWORK = "10.77.0"  # The hub is .1, and node N is .1N.
PODS = "10.78"  # Node N's pods are in 10.78.N.0/24.
SERVICES = "10.79.0"


class Layout(msgspec.Struct, frozen=True):
    folder: str
    programs: dict[str, str]
    nodes: int
    simulated_because: str  # Empty if the nodes are real.
    api_port: int
    etcd_port: int
    etcd_peer_port: int
    consul_ports: tuple[int, ...] = ()  # HTTP, RPC and gossip. Empty if there is no Consul.

    @property
    def state(self) -> Path:
        return Path(self.folder)

    @property
    def real(self) -> bool:
        return not self.simulated_because

    @property
    def host(self) -> str:
        """Return where the API server listens, and where it and the pods reach a server of ours."""
        return f"{NETWORK}.1" if self.real else "127.0.0.1"

    @property
    def consul_address(self) -> str | None:
        return f"http://{self.host}:{self.consul_ports[0]}" if self.consul_ports else None

    @property
    def node_names(self) -> list[str]:
        return [f"node{number}" for number in range(1, self.nodes + 1)]

    @property
    def pki(self) -> Path:
        return self.state / "pki"

    def kubeconfig(self, identity: str = "admin") -> Path:
        return self.pki / f"{identity}.kubeconfig"

    def cri_socket(self, node: str) -> Path:
        return self.state / node / "run/containerd/containerd.sock"

    def write_credentials(self) -> None:
        authority = pki.new_authority("podsteward sandbox")
        authority.save(self.pki, "ca")
        hosts = (self.host, f"{SERVICES}.1", "kubernetes.default.svc")
        pki.issue(authority, "kube-apiserver", hosts=hosts).save(self.pki, "apiserver")
        pki.issue(authority, "service accounts").save(self.pki, "sa")
        identities = {
            "admin": ("admin", "system:masters"),
            "controller-manager": ("system:kube-controller-manager", ""),
            "scheduler": ("system:kube-scheduler", ""),
            "kube-proxy": ("system:kube-proxy", ""),
        } | {node: (f"system:node:{node}", "system:nodes") for node in self.node_names}
        for name, (user, group) in identities.items():
            pki.issue(authority, user, group=group).save(self.pki, name)
            cluster = {"server": f"https://{self.host}:{self.api_port}"}
            cluster["certificate-authority"] = str(self.pki / "ca.crt")
            files = {
                "client-certificate": f"{self.pki}/{name}.crt",
                "client-key": f"{self.pki}/{name}.key",
            }
            config = {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "sandbox", "cluster": cluster}],
                "users": [{"name": name, "user": files}],
                "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
                "current-context": "sandbox",
            }
            self.kubeconfig(name).write_text(json.dumps(config, indent=2))
