"""Real nodes: containerd, the kubelet and kube-proxy, each set confined to a box."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from podsteward.sandbox import box_init, boxes
from podsteward.sandbox.boxes import Box
from podsteward.sandbox.images import PAUSE_IMAGE, libraries
from podsteward.sandbox.layout import NETWORK, PODS, SERVICES, Layout
from podsteward.sandbox.processes import Daemons, run

DEBIAN_PACKAGES = "containerd runc containernetworking-plugins iptables iproute2 busybox-static"
_TOOLS = ("containerd", "ctr", "runc", "iptables", "ip", "busybox", "unshare", "nsenter", "ldd")
_MAX_SOCKET_PATH = 107


def _cni_folder() -> Path | None:
    return next(
        (p for p in map(Path, ("/usr/lib/cni", "/opt/cni/bin")) if (p / "bridge").exists()), None
    )


def obstacle(state: Path) -> str | None:
    """Return why real nodes cannot run here, if they cannot."""
    if os.geteuid() != 0:
        return "real nodes need root"
    missing = [tool for tool in _TOOLS if not shutil.which(tool)]
    if not missing and libraries(shutil.which("busybox") or ""):
        missing.append("a static busybox")
    if missing or not _cni_folder():
        return f"real nodes need {', '.join(missing) or 'CNI plugins'} (apt-get install {DEBIAN_PACKAGES})"
    if subprocess.run(
        ["unshare", *boxes.NAMESPACES, "--fork", "true"], capture_output=True
    ).returncode:
        return "real nodes need to make namespaces, which this environment forbids"
    if not (parents := boxes.parent_cgroups()) or not all(os.access(e, os.W_OK) for e in parents):
        controllers = ", ".join(boxes.CONTROLLERS)
        return (
            f"real nodes need a writable cgroup whose children have the controllers {controllers}"
        )
    for path in (state, Path(sys.executable).resolve()):
        if any(path.is_relative_to(f"/{folder}") for folder in box_init.PRIVATE):
            return f"{path} would be hidden inside a real node"
    if len(f"{state}/node1/run/containerd/containerd.sock") > _MAX_SOCKET_PATH:
        return f"the path {state} is too long for a runtime's socket"
    return None


def make_hub(hub: Box) -> None:
    hub.create()
    # Without an address of its own, a bridge's changes with its ports.
    _ip(hub, "link add br0 address 02:00:00:00:00:01 type bridge")
    _ip(hub, f"address add {NETWORK}.1/24 dev br0", "link set br0 up")


def start_runtime(layout: Layout, number: int, node: Box, hub: Box, daemons: Daemons) -> None:
    node.create()
    _connect(layout, number, node, hub)
    _configure(layout, number, node.root)
    config = str(node.root / "containerd.toml")
    daemons.spawn(f"{node.name}-containerd", node.inside("containerd", "--config", config))


def load_image(node: Box, archive: Path, daemons: Daemons) -> None:
    version = node.inside("ctr", "--connect-timeout", "1s", "version")
    daemons.wait_for(f"containerd on {node.name}", lambda: run(*version))
    run(*node.inside("ctr", "-n", "k8s.io", "images", "import", "-"), stdin=archive)


def start_kubelet(layout: Layout, number: int, node: Box, daemons: Daemons) -> None:
    kubelet = (
        layout.programs["kubelet"],
        f"--config={node.root}/kubelet.json",
        f"--kubeconfig={layout.kubeconfig(node.name)}",
        f"--node-ip={NETWORK}.1{number}",
    )
    proxy = (layout.programs["kube-proxy"], f"--config={node.root}/kube-proxy.json")
    daemons.spawn(f"{node.name}-kubelet", node.inside(*kubelet))
    daemons.spawn(f"{node.name}-proxy", node.inside(*proxy))


def proxies_services(node: Box) -> bool:
    return "default/kubernetes:https" in run(*node.inside("iptables-save", "-t", "nat"))


def _ip(box: Box, *commands: str) -> None:
    for command in commands:
        run(*box.on_network("ip", *command.split()))


def _connect(layout: Layout, number: int, node: Box, hub: Box) -> None:
    address = f"{NETWORK}.1{number}"
    _ip(
        hub,
        f"link add {node.name} type veth peer name eth0 netns {node.init}",
        f"link set {node.name} master br0 up",
        f"route add {PODS}.{number}.0/24 via {address}",
    )
    if number == 1:  # The hub has no kube-proxy, so the first node's serves it.
        _ip(hub, f"route add {SERVICES}.0/24 via {address}")
    _ip(
        node,
        f"address add {address}/24 dev eth0",
        "link set eth0 up",
        f"route add default via {NETWORK}.1",
    )
    for other in set(range(1, layout.nodes + 1)) - {number}:
        _ip(node, f"route add {PODS}.{other}.0/24 via {NETWORK}.1{other}")


def _configure(layout: Layout, number: int, root: Path) -> None:
    (root / "cni").mkdir()
    ipam = {"type": "host-local", "ranges": [[{"subnet": f"{PODS}.{number}.0/24"}]]}
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True}
    files = {
        "cni/10-pods.conflist": {
            "cniVersion": "1.0.0",
            "name": "pods",
            "plugins": [
                bridge | {"ipam": ipam},
                {"type": "portmap", "capabilities": {"portMappings": True}},
            ],
        },
        "kubelet.json": {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "authentication": {"x509": {"clientCAFile": str(layout.pki / "ca.crt")}},
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": False,
            "failSwapOn": False,
            "protectKernelDefaults": True,  # Fail sooner than write a sysctl.
            "oomScoreAdj": 0,
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            "resolvConf": "",
            "clusterDNS": ["127.0.0.1"],  # There is no DNS. This spares every pod a warning.
            "imageGCHighThresholdPercent": 100,  # A collected image could not be pulled again.
            "evictionHard": {"memory.available": "100Mi"},
        },
        "kube-proxy.json": {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": str(layout.kubeconfig("kube-proxy"))},
            "mode": "iptables",
            "clusterCIDR": f"{PODS}.0.0/16",
            "oomScoreAdj": 0,
            # The table's size is machine-wide, and there are no timeouts until its module is loaded.
            "conntrack": {
                "maxPerCore": 0,
                "tcpEstablishedTimeout": "0s",
                "tcpCloseWaitTimeout": "0s",
            },
            # Without br_netfilter, a reply from a pod on the caller's own bridge would miss its NAT.
            "iptables": {"masqueradeAll": not Path("/proc/sys/net/bridge").exists()},
        },
    }
    for name, content in files.items():
        (root / name).write_text(json.dumps(content, indent=2))
    (root / "containerd.toml").write_text(f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # It would create /opt/containerd.
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true  # Lowering a score takes CAP_SYS_RESOURCE.
disable_apparmor = true  # It would load a profile into the host's kernel.
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{_cni_folder()}"
conf_dir = {json.dumps(str(root / "cni"), ensure_ascii=False)}
""")
