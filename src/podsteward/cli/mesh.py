"""The commands that run inside an injected pod."""

import json
import os
import re
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from podsteward.core.errors import Problem

if TYPE_CHECKING:
    from podsteward.features.mesh.settings import MeshSettings

# As in the feature's keys. Importing those would load the feature for `--help` and for each proxy.
FOLDER, TOKEN_FILE = Path("/consul/connect-inject"), Path("/consul/login/token")

Folder = Annotated[Path, Option(metavar="DIR", help="The volume that the proxy shares.")]
Index = Annotated[int, Option(min=0, metavar="N", help="Which of the pod's services, from 0.")]


def _exit_on_sigterm() -> None:
    """A container's first process ignores a signal that it has no handler for."""
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))


def _settings(given: dict[str, object]) -> "MeshSettings":
    import msgspec

    from podsteward.features.mesh.settings import MeshSettings

    try:
        authority = {"caCertificate": os.environ.get("CONSUL_CACERT_PEM", "")}
        return msgspec.convert(given | authority, MeshSettings)
    except msgspec.ValidationError as error:
        setting = str(error).rpartition("$.")[2].strip("`")
        raise Problem(f"the value for {setting} is not valid; see --help") from None


def _fact(variable: str) -> Any:
    return Option(envvar=variable, metavar="TEXT", help="From the downward API.")


def connect_init(
    consul_address: Annotated[str, Option(metavar="URL", help="The Consul servers.")],
    pod_namespace: Annotated[str, _fact("POD_NAMESPACE")],
    pod_name: Annotated[str, _fact("POD_NAME")],
    pod_uid: Annotated[str, _fact("POD_UID")],
    node_name: Annotated[str, _fact("NODE_NAME")],
    host_ip: Annotated[str, _fact("HOST_IP")] = "",
    backend: Annotated[Literal["catalog", "agent"], Option(help="Where to look.")] = "catalog",
    proxy: Annotated[
        Literal["builtin", "envoy", "dataplane"], Option(help="Whom to prepare for.")
    ] = "builtin",
    timeout: Annotated[int, Option(metavar="SECONDS", help="When to give up.")] = 120,
    agent_port: Annotated[int | None, Option(metavar="PORT", help="Default: 8500 or 8501.")] = None,
    grpc_port: Annotated[int, Option(metavar="PORT", help="For Envoy.")] = 8502,
    tls_server_name: Annotated[
        str, Option(metavar="NAME", help="In the servers' certificate.")
    ] = "",
    auth_method: Annotated[str, Option(metavar="NAME", help="Log in with this one.")] = "",
    bearer_token_file: Annotated[
        Path, Option(metavar="FILE", help="The service account's token.")
    ] = TOKEN_FILE,
    folder: Folder = FOLDER,
    bootstrap: Annotated[list[str] | None, Argument(help="For `consul connect envoy`.")] = None,
    index: Index = 0,
) -> None:
    """In an injected pod: wait until Consul lists it."""
    import asyncio

    from podsteward.core.text import printable
    from podsteward.features.mesh.connect_init import ConnectInit, PodIdentity

    given: dict[str, object] = {
        "consulAddress": consul_address,
        "backend": backend,
        "proxy": proxy,
        "initSeconds": timeout,
        "agentPort": agent_port,
        "grpcPort": grpc_port,
        "tlsServerName": tls_server_name,
        "authMethod": auth_method,
    }
    settings = _settings(given)
    if backend == "agent" and not host_ip:
        raise Problem("the agent backend needs the node's address; set HOST_IP or --host-ip")
    init = ConnectInit(
        settings,
        PodIdentity(pod_namespace, pod_name, pod_uid, node_name, host_ip),
        folder=folder,
        jwt=bearer_token_file,
        say=lambda text: print(printable(text), flush=True),
        index=index,
    )
    _exit_on_sigterm()
    asyncio.run(init.run(bootstrap or ()))


def connect_proxy(
    command: Annotated[list[str], Argument(help="The proxy's command line.")],
    folder: Folder = FOLDER,
    index: Index = 0,
) -> None:
    """In an injected pod: start the proxy. It adds the arguments that connect-init left."""
    try:
        learnt, upstreams = (
            json.loads((folder / f"{name}-{index}".removesuffix("-0")).read_bytes())
            for name in ("proxy-args", "upstreams")
        )
    except (FileNotFoundError, ValueError):
        raise Problem(f"{folder} has no proxy-args; run `podsteward connect-init` first") from None
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    # The registration leaves out a dialled name that would lead to another namespace's pods.
    listed = tuple(f"-upstream={name}{end}" for name in upstreams for end in (":", ".query:"))
    kept = (
        each for each in command if each.startswith(listed) or not each.startswith("-upstream=")
    )
    os.execvp(command[0], [*kept, *learnt])


def connect_network(
    closed: Annotated[bool, Option("--closed", help="Refuse callers from outside.")] = False,
    open_ports: Annotated[
        list[str] | None, Option("--open", metavar="PORT[:PORT]", help="But not here. It repeats.")
    ] = None,
    redirect: Annotated[
        list[str] | None, Option(metavar="IP:PORT", help="Lead this to the proxy. It repeats.")
    ] = None,
) -> None:
    """In an injected pod: install its packet rules."""
    from podsteward.features.mesh.network import install_rules

    if "POD_UID" not in os.environ:  # On somebody's own machine it would lock them out.
        raise Problem("this changes the firewall, and runs only in a pod that mesh has injected")
    install_rules(closed=closed, open_ports=open_ports or (), redirects=redirect or ())


def connect_check(
    server: Annotated[str, Argument(help="The server's name in Consul.")],
    consul_address: Annotated[
        str, Option(metavar="URL", help="With it, call the server. Without it, be the server.")
    ] = "",
    tls_server_name: Annotated[str, Option(metavar="NAME", help="In Consul's certificate.")] = "",
    auth_method: Annotated[str, Option(metavar="NAME", help="The pod has logged in.")] = "",
    timeout: Annotated[int, Option(metavar="SECONDS", help="When to give up.")] = 45,
) -> None:
    """In the pods of `check --mesh`: serve, or call."""
    import asyncio

    from podsteward.features.mesh import trial_apps

    _exit_on_sigterm()
    if not consul_address:
        asyncio.run(trial_apps.serve(server))
    # The kubelet puts the node's address in as it is.
    address = re.sub(r"//([0-9a-f]*:[0-9a-f:]*:[0-9a-f]*):([0-9]+)\Z", r"//[\1]:\2", consul_address)
    settings = _settings(
        {"consulAddress": address, "tlsServerName": tls_server_name, "authMethod": auth_method}
    )
    asyncio.run(trial_apps.call(server, settings, FOLDER / "acl-token", timeout))
