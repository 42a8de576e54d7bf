"""The commands that run inside an injected pod."""

import json
import os
import signal
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from podsteward.core.errors import Problem

# As in the feature's keys. Importing those would load the feature for `--help` and for each proxy.
FOLDER, TOKEN_FILE = Path("/consul/connect-inject"), Path("/consul/login/token")

Folder = Annotated[Path, Option(metavar="DIR", help="The volume that the proxy shares.")]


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
) -> None:
    """In an injected pod: wait until Consul lists it."""
    import asyncio

    import msgspec

    from podsteward.core.text import printable
    from podsteward.features.mesh.connect_init import ConnectInit, PodIdentity
    from podsteward.features.mesh.settings import MeshSettings

    given = {
        "consulAddress": consul_address,
        "backend": backend,
        "proxy": proxy,
        "initSeconds": timeout,
        "agentPort": agent_port,
        "grpcPort": grpc_port,
        "tlsServerName": tls_server_name,
        "authMethod": auth_method,
        "caCertificate": os.environ.get("CONSUL_CACERT_PEM", ""),
    }
    try:
        settings = msgspec.convert(given, MeshSettings)
    except msgspec.ValidationError as error:
        setting = str(error).rpartition("$.")[2].strip("`")
        raise Problem(f"the value for {setting} is not valid; see --help") from None
    if backend == "agent" and not host_ip:
        raise Problem("the agent backend needs the node's address; set HOST_IP or --host-ip")
    init = ConnectInit(
        settings,
        PodIdentity(pod_namespace, pod_name, pod_uid, node_name, host_ip),
        folder=folder,
        jwt=bearer_token_file,
        say=lambda text: print(printable(text), flush=True),
    )
    # A container's first process ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    asyncio.run(init.run(bootstrap or ()))


def connect_proxy(
    command: Annotated[list[str], Argument(help="The proxy's command line.")],
    folder: Folder = FOLDER,
) -> None:
    """In an injected pod: start the proxy. It adds the arguments that connect-init left."""
    try:
        learnt = json.loads((folder / "proxy-args").read_bytes())
    except (FileNotFoundError, ValueError):
        raise Problem(f"{folder} has no proxy-args; run `podsteward connect-init` first") from None
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execvp(command[0], [*command, *learnt])
