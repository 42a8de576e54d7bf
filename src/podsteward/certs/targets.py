"""Which certificates `certs` keeps: our own, or those in a webhook-cert-manager file."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podsteward.core.documents import Document
from podsteward.core.errors import Problem
from podsteward.core.text import is_object_name, nearest, quoted
from podsteward.core.trust import SERVICE
from podsteward.kube import own_objects
from podsteward.kube.files import read_documents
from podsteward.kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, Resource

SECRET = "podsteward-tls"

_NAMES, _HOSTS = ("name", "secretName", "secretNamespace"), "tlsAutoHosts"


@dataclass(frozen=True, slots=True)
class Target:
    configurations: tuple[tuple[Resource, str], ...]
    hosts: tuple[str, ...]
    namespace: str
    secret: str

    @property
    def authority_secret(self) -> str:
        """Name the CA's Secret.

        It is apart from the serving pair, so that no webhook mounts its key.
        """
        return f"{self.secret}-ca"


def own_target(namespace: str) -> Target:
    host = f"{SERVICE}.{namespace}.svc"
    configurations = tuple((kind, name) for kind, name, _ in own_objects.CONFIGURATIONS)
    return Target(configurations, (host, f"{host}.cluster.local"), namespace, SECRET)


def read_targets(path: Path) -> list[Target]:
    documents = read_documents(path, what="certificate configuration")
    if len(documents) != 1 or not isinstance(documents[0].value, list) or not documents[0].value:
        raise Problem(f"{path}: expected one list of objects with {', '.join(_NAMES)} and {_HOSTS}")
    targets: list[Target] = []
    for index, entry in enumerate(documents[0].value):
        target = _target(documents[0], index, entry)
        if any(
            target.configurations == each.configurations
            or (target.namespace, target.secret) == (each.namespace, each.secret)
            for each in targets
        ):
            message = (
                "an earlier entry has this name or this Secret, and the two would fight; merge them"
            )
            raise documents[0].problem((index,), message)
        targets.append(target)
    return targets


def _target(document: Document, index: int, entry: Any) -> Target:
    if not isinstance(entry, dict):
        raise document.problem((index,), f"expected an object, not {quoted(entry)}")
    for key in entry.keys() - {*_NAMES, _HOSTS}:
        hint = nearest(key, (*_NAMES, _HOSTS), cutoff=0)
        raise document.problem((index, key), f"unknown key; did you mean {hint}?")
    for key in _NAMES:
        if not isinstance(entry.get(key), str) or not is_object_name(entry[key]):
            raise document.problem((index, key), "expected the name of a Kubernetes object")
    hosts = entry.get(_HOSTS)
    if not isinstance(hosts, list) or not hosts or not all(map(_is_host, hosts)):
        raise document.problem((index, _HOSTS), "expected a list of DNS names or IP addresses")
    both = tuple((kind, entry["name"]) for kind in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS))
    return Target(both, tuple(hosts), entry["secretNamespace"], entry["secretName"])


def _is_host(host: object) -> bool:
    if not isinstance(host, str):
        return False
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return is_object_name(host.lower().removeprefix("*."))
    return True
