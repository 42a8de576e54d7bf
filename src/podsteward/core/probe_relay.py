"""The way into a pod whose ports are closed, for probes, hooks and drain's check.

Mesh gives such a pod a relay. The relay makes a request from inside the pod, and answers with the
status alone. It serves only callers that have the pod's token.
"""

from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:  # The relay imports this module, and has no use for the views.
    from podsteward.core.pod import Pod

Protocol: TypeAlias = Literal["http", "https", "tcp", "grpc"]

CONTAINER = "podsteward-probe-relay"
PORT = 20400
TOKEN = "podsteward.io/probe-token"  # The annotation,
TOKEN_HEADER = "Podsteward-Probe-Token"  # the header of a request,
TOKEN_VARIABLE = "PROBE_TOKEN"  # and the relay's variable.


def token_of(pod: "Pod") -> str:
    """Return the token of the pod's relay. Empty if it has none, and is dialled directly."""
    token = pod.annotations.get(TOKEN, "")
    usable = token.isascii() and token.isalnum()
    return token if usable and any(c.name == CONTAINER for c in pod.spec.init_containers) else ""


def relay_path(protocol: Protocol, port: int, path: str = "") -> str:
    """Return the relay's path for a request to this port. For gRPC, `path` is the service."""
    return f"/{protocol}/{port}/{path.removeprefix('/')}"
