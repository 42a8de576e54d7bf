"""Finds the cluster as kubectl does: a named file, KUBECONFIG, ~/.kube/config, then the pod."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from podsteward.core.errors import Problem
from podsteward.core.objects import Json, View, without_nulls
from podsteward.core.text import nearest, quoted
from podsteward.kube.files import read_documents

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class NoCluster(Problem):
    pass


class Cluster(msgspec.Struct, frozen=True, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[Json, ...] = ()


class Variable(View, frozen=True):
    name: str
    value: str = ""


class Exec(View, frozen=True):
    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class User(msgspec.Struct, frozen=True, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: Json | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return "User(...)"  # Whatever prints one must not print its secrets.


class _Context(View, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = "default"


class _Entry(View, frozen=True):
    name: str
    cluster: Json = {}
    user: Json = {}
    context: Json = {}


class _File(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass(frozen=True, slots=True)
class Connection:
    cluster: Cluster
    user: User
    namespace: str = "default"


def find_cluster(
    kubeconfig: Path | None = None,
    context: str | None = None,
    *,
    environ: Mapping[str, str] = os.environ,
    service_account: Path = SERVICE_ACCOUNT_DIR,
) -> Connection:
    listed = environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    paths = (
        [kubeconfig]
        if kubeconfig
        else [Path(p) for p in listed.split(os.pathsep) if os.path.exists(p)]
    )
    files = [(path, _read(path)) for path in paths]
    context = context or next((f.current_context for _, f in files if f.current_context), None)
    if context:
        return _connect(files, context)
    host, port = environ.get("KUBERNETES_SERVICE_HOST"), environ.get("KUBERNETES_SERVICE_PORT")
    if host and port and (service_account / "token").exists():
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        return Connection(
            Cluster(server, certificate_authority=str(service_account / "ca.crt")),
            User(token_file=str(service_account / "token")),
        )
    cause = (
        f"{', '.join(map(str, paths))} has no current-context"
        if paths
        else f"{listed} does not exist"
    )
    raise NoCluster(
        f"no cluster is configured: {cause}. Set KUBECONFIG, pass --kubeconfig or --context, "
        "or start one with `podsteward sandbox up`"
    )


T = TypeVar("T")


def _convert(value: Any, kind: type[T], *, where: str) -> T:
    try:
        return msgspec.convert(without_nulls(value), kind)
    except msgspec.ValidationError as error:
        raise Problem(f"{where}: {error}; compare `kubectl config view`") from None


def _read(path: Path) -> _File:
    documents = read_documents(path, what="kubeconfig")
    return _convert(documents[0].value, _File, where=str(path)) if documents else _File()


def _connect(files: list[tuple[Path, _File]], context_name: str) -> Connection:
    def entry(section: str, name: str, kind: type[T]) -> T:
        """Find a context, a cluster or a user by its name.

        The first file to define a name wins, and its relative paths start beside it.
        """
        entries = [(path, each) for path, file in files for each in getattr(file, f"{section}s")]
        for path, each in entries:
            if each.name == name:
                fields = _anchored(getattr(each, section), path.absolute().parent)
                return _convert(fields, kind, where=f"{path}: {section} {quoted(name)}")
        close = nearest(name, (each.name for _, each in entries))
        remedy = f"did you mean {quoted(close)}?" if close else "see `kubectl config view`"
        raise Problem(f"the kubeconfig has no {section} {quoted(name)}; {remedy}")

    context = entry("context", context_name, _Context)
    cluster = entry("cluster", context.cluster, Cluster)
    user = entry("user", context.user, User) if context.user else User()
    if not cluster.server:
        raise Problem(f"cluster {quoted(context.cluster)} has no server; add it to the kubeconfig")
    if "://" not in cluster.server:
        cluster = msgspec.structs.replace(cluster, server=f"https://{cluster.server}")
    return Connection(cluster, user, context.namespace or "default")


def _anchored(fields: Json, folder: Path) -> Json:
    fields = dict(fields)
    for key in ("certificate-authority", "client-certificate", "client-key", "tokenFile"):
        if isinstance(path := fields.get(key), str) and path:
            fields[key] = str(folder / path)
    match fields.get("exec"):
        case {"command": str(command)} if os.sep in command:  # Else it is on PATH.
            fields["exec"] = fields["exec"] | {"command": str(folder / command)}
    return fields
