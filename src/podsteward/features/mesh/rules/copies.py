"""A copy of a mesh pod, as `kubectl debug --copy-to` makes one, runs outside the mesh."""

from podsteward.core import probe_relay
from podsteward.core.patch import Edit, RemoveItem, SetKey
from podsteward.core.review import Draft, names_in
from podsteward.core.verdict import Allow
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.dial import is_our_alias
from podsteward.features.mesh.rules.member import injected_by_us
from podsteward.features.mesh.rules.sidecar import OUR_CONTAINERS

# The relay stays, as the hooks and any probes that were copied lead to it.
_REMOVED = OUR_CONTAINERS - {probe_relay.CONTAINER}


def is_copy(pod: Draft) -> bool:
    """Return whether the pod has our containers without our label, so that nothing would register it."""
    return not injected_by_us(pod) and any(
        each.name == keys.INIT_CONTAINER and b'"podsteward"' in bytes(each.command)
        for each in pod.spec.init_containers  # consul-k8s's has the same name.
    )


def is_copy_without_proxy(pod: Draft) -> bool:
    """Return whether the pod was copied from a mesh pod with its init containers left out."""
    return (
        pod.metadata.is_copy
        and keys.VOLUME in names_in(pod.spec.volumes)
        and not any(
            each.name in _REMOVED for each in (*pod.spec.containers, *pod.spec.init_containers)
        )
    )


def remove_proxy(pod: Draft) -> Allow:
    """Take a copy out of the mesh. It would wait for ever, or take its original's calls."""
    containers, aliases = enumerate(pod.spec.init_containers), enumerate(pod.spec.host_aliases)
    edits: list[Edit] = [
        *(RemoveItem("/spec/initContainers", n) for n, each in containers if each.name in _REMOVED),
        *(RemoveItem("/spec/hostAliases", n) for n, each in aliases if is_our_alias(each)),
        SetKey("annotations", keys.INJECT, "false"),
        *(SetKey("annotations", key, None) for key in (keys.STATUS, keys.DIAL, keys.INBOUND)),
    ]
    warning = "this is a copy of a mesh pod, and it runs without a proxy"
    return Allow("Copy", tuple(edits), "remove the copied Consul proxy", (warning,))
