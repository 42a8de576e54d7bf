"""Starts, finds and ends a sandbox."""

import os
import shutil
import socket
import ssl
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from http.client import HTTPSConnection
from pathlib import Path
from typing import Self

import msgspec

from podsteward.core.errors import Problem
from podsteward.core.node import Node
from podsteward.kube.config import Connection, find_cluster
from podsteward.kube.resources import CONFIG_MAPS, NODES, SERVICE_ACCOUNTS
from podsteward.sandbox import binaries, consul, control_plane, images, nodes, own_image
from podsteward.sandbox.boxes import Box
from podsteward.sandbox.layout import Layout
from podsteward.sandbox.processes import Daemons, kill_marked, uninterrupted

PODSTEWARD = (sys.executable, "-m", "podsteward")
_LAYOUT_FILE = "podsteward-sandbox.json"
_STARTED_IN = "SANDBOX_STARTED_IN"  # In the environment of all that `down` is to end.


def default_state() -> Path:
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(home, "podsteward/sandbox")


class Sandbox:
    """Sandbox is one throw-away cluster, with its processes and files."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.daemons = Daemons(layout.state)

    @classmethod
    def find(cls, state: Path) -> Self | None:
        saved = state / _LAYOUT_FILE
        return cls(msgspec.json.decode(saved.read_bytes(), type=Layout)) if saved.exists() else None

    @classmethod
    def up(
        cls,
        state: Path,
        *,
        node_count: int = 2,
        simulate: bool = False,
        bin_dir: Path | None = None,
        say: Callable[[str], None] = lambda _: None,
        version: str = "",
    ) -> Self:
        """Start a sandbox in the folder `state`, with this `version` of Kubernetes or the usual one.

        A start that fails or is interrupted leaves nothing behind.
        """
        if sys.platform != "linux":
            raise Problem("the sandbox runs on Linux only; use `podsteward run` with any cluster")
        state = state.resolve()
        if (state / _LAYOUT_FILE).exists():
            raise Problem(f"a sandbox is in {state} already; run `podsteward sandbox down` first")
        if state.exists() and (not state.is_dir() or any(state.iterdir())):
            raise Problem(f"{state} is not an empty folder; give the sandbox one of its own")
        why = "that was asked for" if simulate or not node_count else nodes.obstacle(state) or ""
        if why and node_count:
            say(f"nodes are simulated, because {why}")
        wanted = binaries.CONTROL_PLANE + (() if why else binaries.NODE)
        programs = binaries.locate(wanted, folder=bin_dir, say=say, version=version)
        ports = free_ports(6) if why else [6443, 2379, 2380, 8500, 8300, 8301]
        try:
            programs |= binaries.locate(["consul"], folder=bin_dir, say=say)
        except Problem as absence:
            say(f"there is no Consul, so mesh cannot be tried: {absence}")
            del ports[3:]
        api, etcd, peer, *rest = ports
        sandbox = cls(Layout(str(state), programs, node_count, why, api, etcd, peer, tuple(rest)))
        try:
            sandbox._start(say)
        except BaseException:
            sandbox.down()
            raise
        return sandbox

    def down(self) -> None:
        state = self.layout.state
        with uninterrupted():
            kill_marked(_STARTED_IN, str(state))
            # Ending a box's PID 1 returns only once everything in the box is gone.
            for name in sorted(self.daemons.names(), key=lambda name: not name.endswith(".init")):
                self.daemons.kill(name)
            for name in ("hub", *self.layout.node_names):
                self.box(name).remove_cgroups()
            if (state / _LAYOUT_FILE).exists():
                shutil.rmtree(state)

    def box(self, name: str) -> Box:
        return Box(name, self.layout.state, self.daemons)

    def network(self) -> AbstractContextManager[None]:
        """Enter the network on which the API server, pods and Services can be reached."""
        return self.box("hub").network() if self.layout.real else nullcontext()

    def connection(self) -> Connection:
        return find_cluster(self.layout.kubeconfig())

    def environment(self) -> dict[str, str]:
        layout = self.layout
        direct = ",".join(
            filter(None, (os.environ.get("NO_PROXY") or os.environ.get("no_proxy"), layout.host))
        )
        folders = (layout.state / "bin", os.environ.get("PATH", ""), Path(sys.executable).parent)
        return {
            **os.environ,
            "KUBECONFIG": str(layout.kubeconfig()),
            "KUBECACHEDIR": str(layout.state / "kubectl"),
            "PATH": os.pathsep.join(map(str, folders)),
            "NO_PROXY": direct,
            "SANDBOX_HOST_IP": layout.host,
            _STARTED_IN: str(layout.state),
            **({"CONSUL_HTTP_ADDR": layout.consul_address} if layout.consul_address else {}),
            **{f"SANDBOX_CRI_{n.upper()}": str(layout.cri_socket(n)) for n in layout.node_names},
        }

    def command(self, argv: Sequence[str], *, on: str | None = None) -> list[str]:
        """Wrap `argv` to run on the cluster's network, or wholly inside the node `on`."""
        if on is None:
            return self.box("hub").on_network(*argv) if self.layout.real else list(argv)
        if not self.layout.real:
            raise Problem(
                f"simulated nodes have no inside ({self.layout.simulated_because}); drop --on"
            )
        if on not in self.layout.node_names:
            raise Problem(
                f"there is no node {on}; the nodes are {', '.join(self.layout.node_names)}"
            )
        return self.box(on).inside(*argv)

    def spawn(self, name: str, argv: Sequence[str], *, node: str | None = None) -> int:
        """Start a daemon that `down` will end, on the network of the hub or of a node."""
        wrapped = self.box(node or "hub").on_network(*argv) if self.layout.real else argv
        return self.daemons.spawn(name, wrapped, self.environment())

    def load_image(self, archive: Path) -> None:
        for name in self.layout.node_names:
            nodes.load_image(self.box(name), archive, self.daemons)

    def load_mesh_images(self, own: Path | None = None) -> None:
        """Load podsteward's image and Consul's. They are large, so only those who need them wait.

        Unless an archive is given, ours is made from the package that runs here.
        """
        folder = self.layout.state / "mesh-images"
        if self.layout.real and self.layout.consul_ports and not folder.exists():
            folder.mkdir()
            if own is None:
                own_image.build(own := folder / "podsteward.tar")
            consul.build_image(self.layout, folder / "consul.tar")
            self.load_image(own)
            self.load_image(folder / "consul.tar")

    def start_etcd(self) -> None:
        self._start_in_hub("etcd", control_plane.etcd(self.layout))

    def start_api_server(self) -> None:
        self._start_in_hub("apiserver", control_plane.api_server(self.layout))
        self.daemons.wait_for("the API server", partial(self._get, "/readyz"))

    def _start_in_hub(self, name: str, argv: list[str]) -> None:
        wrapped = self.box("hub").inside(*argv) if self.layout.real else argv
        self.daemons.spawn(name, wrapped, self.environment())

    def _start(self, say: Callable[[str], None]) -> None:
        layout, state = self.layout, self.layout.state
        try:
            with uninterrupted():
                state.mkdir(parents=True, exist_ok=True)
                state.chmod(0o700)
                (state / _LAYOUT_FILE).write_bytes(msgspec.json.encode(layout))
        except OSError as error:
            raise Problem(
                f"cannot write to {state}: {error.strerror}; choose another --state"
            ) from None
        for folder in ("bin", "log", "pid", "pki"):
            (state / folder).mkdir()
        for tool in {"kubectl", "consul"} & layout.programs.keys():
            (state / "bin" / tool).symlink_to(layout.programs[tool])
        layout.write_credentials()
        if layout.real:
            nodes.make_hub(self.box("hub"))
        self.start_etcd()
        if layout.consul_ports:
            self._start_in_hub("consul", consul.server(layout, "consul", layout.consul_ports))
        self.start_api_server()
        say("the API server is ready")
        self._start_in_hub("controller-manager", control_plane.controller_manager(layout))
        self._start_in_hub("scheduler", control_plane.scheduler(layout))
        if layout.real:
            self._start_real_nodes()
        elif layout.nodes:
            self.spawn(
                "simulator",
                [sys.executable, "-m", "podsteward.sandbox.simulator", str(state / _LAYOUT_FILE)],
            )
        # Pods are refused until their namespace has its ServiceAccount.
        for path in (
            SERVICE_ACCOUNTS.at("default", "default"),
            CONFIG_MAPS.at("default", "kube-root-ca.crt"),
        ):
            self.daemons.wait_for("the controller manager", partial(self._get, path))
        if address := layout.consul_address:
            with self.network():
                self.daemons.wait_for("Consul", partial(consul.has_leader, address))
        for name in layout.node_names:
            self.daemons.wait_for(name, partial(self._takes_pods, name))
            say(f"{name} is ready ({'real kubelet' if layout.real else 'simulated'})")

    def _start_real_nodes(self) -> None:
        boxes = list(enumerate(map(self.box, self.layout.node_names), 1))
        for number, box in boxes:
            nodes.start_runtime(self.layout, number, box, self.box("hub"), self.daemons)
        for archive in images.build_images(
            self.layout.state / "images", etcd=Path(self.layout.programs["etcd"])
        ):
            self.load_image(archive)
        for number, box in boxes:
            nodes.start_kubelet(self.layout, number, box, self.daemons)

    def _takes_pods(self, name: str) -> bool:
        node = msgspec.json.decode(self._get(NODES.at(name=name)) or b"{}", type=Node)
        if not node.ready or node.spec.taints:
            return False
        return not self.layout.real or nodes.proxies_services(self.box(name))

    def _get(self, path: str) -> bytes | None:
        pki = self.layout.pki
        tls = ssl.create_default_context(cafile=pki / "ca.crt")
        tls.load_cert_chain(pki / "admin.crt", pki / "admin.key")
        http = HTTPSConnection(self.layout.host, self.layout.api_port, context=tls, timeout=5)
        with self.network(), closing(http):
            http.request("GET", path)
            response = http.getresponse()
            return response.read() if response.status == 200 else None


@contextmanager
def temporary_sandbox(
    *,
    simulate: bool = False,
    bin_dir: Path | None = None,
    say: Callable[[str], None] = lambda _: None,
    node_count: int = 2,
) -> Iterator[Sandbox]:
    """Run a sandbox for the length of the block, with the calling thread on its network."""
    with tempfile.TemporaryDirectory(prefix="podsteward-") as folder:
        sandbox = Sandbox.up(
            Path(folder, "s"), node_count=node_count, simulate=simulate, bin_dir=bin_dir, say=say
        )
        try:
            with sandbox.network():
                yield sandbox
        finally:
            sandbox.down()


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        listeners = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]
