"""When the API server calls liveness, and what it guards for it."""

from podsteward.core.hooks import (
    MUTATE,
    Guard,
    Hook,
    caller_is_on_node,
    caller_may_write,
    cel,
    has_key,
    lookup,
    untouched,
)
from podsteward.features.liveness import keys

# Its name sorts last, so a pod that another hook has brought has no probe left to match on.
_IN_NAMESPACE = Hook("pods-namespace", "/mutate", namespace_label=keys.OPT_IN_LABEL)


def hooks() -> list[tuple[Hook, str]]:
    values = (lookup("labels", keys.OPT_IN_LABEL), lookup("annotations", keys.OPT_IN_ANNOTATION))
    asks = [f'{value} == "true"' for value in values]
    copied = [has_key("annotations", key) for key in keys.PROBE_KEYS]  # With no opt-in.
    says = (has_key("labels", keys.OPT_IN_LABEL), has_key("annotations", keys.OPT_IN_ANNOTATION))
    probed = (
        f"object.spec.?{field}.orValue([]).exists(each, has(each.livenessProbe))"
        for field in ("containers", "initContainers")
    )
    return [
        (MUTATE, " || ".join((*asks, *copied))),
        (_IN_NAMESPACE, f"!({' || '.join(says)}) && ({' || '.join(probed)})"),
    ]


def guard() -> Guard:
    stored = ", ".join(map(cel, keys.PROBE_KEYS))
    leader = caller_may_write("restartgrants")
    agent = caller_is_on_node("restartrequests")
    only_returns_grants = (
        f"!variables.annotations.exists(key, key.startsWith({cel(keys.GRANT_PREFIX)}) "
        "&& key in variables.after)"
    )
    only_ends_orders = (
        f"!variables.annotations.exists(key, key.startsWith({cel(keys.ORDER_PREFIX)}) "
        "&& key in variables.after)"
    )
    may_delete = (
        'authorizer.group("").resource("pods").namespace(request.namespace).name(request.name)'
        '.check("delete").allowed()'
    )
    return Guard(
        "liveness",
        (
            (  # Else the right to patch a pod would be the right to run commands in it.
                f"!variables.annotations.exists(key, key in [{stored}])",
                "stored liveness probes are immutable, like the probes they came from; "
                "change the template and replace the pod",
            ),
            (
                f"!({cel(keys.BEFORE_RESTART)} in variables.annotations)",
                f"{keys.BEFORE_RESTART} is immutable; change the template and replace the pod",
            ),
            (
                f"{untouched(keys.ORDER_PREFIX)} || {may_delete} || ({only_ends_orders} && {agent})",
                "to restart a pod takes the right to delete it",
            ),
            (
                f"{untouched(keys.HISTORY_PREFIX)} || {agent}",
                "only the podsteward agent on the pod's node writes its restart history",
            ),
            (
                f"{untouched(keys.REQUEST_PREFIX)} || {leader} || {agent}",
                "only the podsteward agent on the pod's node writes restart requests",
            ),
            (
                f"{untouched(keys.GRANT_PREFIX)} || {leader} || ({only_returns_grants} && {agent})",
                "only the podsteward controller grants restarts",
            ),
        ),
    )
