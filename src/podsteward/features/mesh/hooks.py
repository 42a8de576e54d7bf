"""When the API server calls mesh."""

from podsteward.core.hooks import MUTATE, Hook, cel, cel_list, has_key, lookup
from podsteward.core.verdict import Mode
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import FALSE
from podsteward.features.mesh.settings import MeshSettings

# A pod that started without its proxy would be unprotected, and nothing would say so.
INJECT = Hook("mesh", "/mutate", fails_closed=True)


def _wanted(*, by_default: bool) -> str:
    """Write CEL for a pod that asks for a proxy.

    A value that is neither true nor false must reach us, to be refused.
    """
    not_declined = f"!({lookup('annotations', keys.INJECT)} in {cel_list(FALSE)})"
    return (
        not_declined if by_default else f"{has_key('annotations', keys.INJECT)} && {not_declined}"
    )


def hooks(settings: MeshSettings) -> list[tuple[Hook, str]]:
    allowed = f"{cel_list(settings.allow_namespaces)}.exists(n, n in ['*', request.namespace])"
    selected = (
        f"{_wanted(by_default=settings.default_inject)} && {allowed} && "
        f"!(request.namespace in {cel_list(settings.deny_namespaces)})"
    )
    modes: dict[Hook, Mode] = {INJECT: "enforce", MUTATE: "audit"}
    wanted = [(hook, selected) for hook, mode in modes.items() if settings.anywhere(mode)]
    # A copy of a pod has our containers, and may have lost the annotation.
    copied = (
        f"object.spec.?initContainers.orValue([]).exists(c, c.name == {cel(keys.INIT_CONTAINER)})"
    )
    return [(MUTATE, copied), *wanted]
