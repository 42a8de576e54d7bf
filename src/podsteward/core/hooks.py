"""What a feature asks of the API server: when to call us, and what to refuse by itself."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from podsteward.core.settings import FeatureSettings


@dataclass(frozen=True, slots=True)
class Hook:
    """Hook is one webhook entry. Features that give the same hook share it, and so share one call."""

    name: str
    path: Literal["/mutate", "/validate"]
    operation: Literal["CREATE", "UPDATE", "CREATE UPDATE", "DELETE"] = "CREATE"
    resource: str = "pods"
    writes: bool = False
    timeout_seconds: int = 3
    fails_closed: bool = False  # Else Kubernetes is stock while we are down.
    group: str = ""
    namespace_label: str = ""  # If set, it is called only in namespaces that have this label,
    namespace_value: str | None = "true"  # with this value, or with any.


MUTATE = Hook("pods", "/mutate")
VALIDATE = Hook("pods", "/validate")


@dataclass(frozen=True, slots=True)
class Guard:
    """Guard is a ValidatingAdmissionPolicy on changes to a pod's metadata.

    Its CEL sees `variables.labels` and `variables.annotations`, the keys that the request adds,
    changes or removes, and `variables.after`, the annotations that it would leave.
    """

    name: str
    checks: tuple[tuple[str, str], ...]  # An expression that must hold, and the refusal.


@dataclass(frozen=True, slots=True)
class DeleteGuard(Guard):
    """DeleteGuard is a Guard on deleting the pods that have `label`.

    Its CEL sees each StatefulSet of the pod's namespace as `params`, and holds for all or refuses.
    """

    label: str


def cel(text: str) -> str:
    return json.dumps(text)


def cel_list(texts: Iterable[str]) -> str:
    return json.dumps(list(texts), separators=(",", ":"))


def mode_here(settings: FeatureSettings) -> str:
    """Write CEL for a feature's mode in the request's namespace."""
    exceptions = json.dumps(settings.namespace_modes, separators=(",", ":"), sort_keys=True)
    return f"{exceptions}[?request.namespace].orValue({cel(settings.mode)})"


def lookup(section: str, key: str, *, of: str = "object") -> str:
    """Write CEL for a label's or an annotation's value, which is "" if it is absent."""
    return f'{of}.metadata.?{section}[?{cel(key)}].orValue("")'


def has_key(section: str, key: str, *, of: str = "object") -> str:
    return f"{of}.metadata.?{section}[?{cel(key)}].hasValue()"


def caller_may_write(privilege: str) -> str:
    """Write CEL that asks RBAC whether the caller is one of our roles. User names never count."""
    return f'authorizer.group("podsteward.io").resource({cel(privilege)}).check("write").allowed()'


def caller_is_on_node(privilege: str) -> str:
    """Write CEL for a caller that has this privilege, and speaks for the pod's node.

    A token that is bound to a pod names that pod's node. An agent may speak for no other.
    """
    nodes = 'request.userInfo.?extra[?"authentication.kubernetes.io/node-name"]'
    return (
        f"({caller_may_write(privilege)} && "
        f"{nodes}.orValue([]).all(node, node == object.?spec.?nodeName.orValue('')))"
    )


def untouched(prefix: str) -> str:
    return f"!variables.annotations.exists(key, key.startsWith({cel(prefix)}))"
