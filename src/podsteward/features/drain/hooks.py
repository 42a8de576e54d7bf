"""When the API server calls drain, and what it guards for it."""

from dataclasses import replace

from podsteward.core import traffic
from podsteward.core.hooks import (
    MUTATE,
    DeleteGuard,
    Guard,
    Hook,
    caller_is_on_node,
    caller_may_write,
    cel,
    cel_list,
    has_key,
    lookup,
    untouched,
)
from podsteward.features.drain import keys
from podsteward.features.drain.rules.admission.callers import BUILT_IN, OWNERS
from podsteward.features.drain.settings import DrainSettings

# Longer than for a creation: a big scale-down sends hundreds of DELETEs at once, and each one
# that times out is a pod that goes undrained.
TIMEOUT_SECONDS = 10
HELD_SECONDS = 30  # The most that Kubernetes allows.

# Its name sorts after that of MUTATE, which a pod with a label of its own takes.
_MUTATE_IN_NAMESPACE = Hook("pods-namespace-drain", "/mutate", namespace_label=keys.OPT_IN)
# Kubernetes' own controllers get the short timeout, so that a webhook which hangs does not keep
# their workers for as long as anybody else's review may be held.
_DELETE = Hook("drain", "/validate", "DELETE", writes=True, timeout_seconds=TIMEOUT_SECONDS)
_HELD_DELETE = replace(_DELETE, name="drain-held", timeout_seconds=HELD_SECONDS)
_EVICT = Hook("evict", "/validate", "CREATE", "pods/eviction", True, HELD_SECONDS)

# Short, as each of these holds one of the few workers that all Services share.
_SLICES = Hook(
    "endpointslices",
    "/mutate",
    "UPDATE",
    "endpointslices",
    timeout_seconds=2,
    group="discovery.k8s.io",
)
_ENDPOINTS = Hook("endpoints", "/mutate", "UPDATE", "endpoints", timeout_seconds=2)


def hooks(settings: DrainSettings) -> list[tuple[Hook, str]]:
    def opted_in(pod: str) -> str:
        return " || ".join(f'{lookup("labels", key, of=pod)} == "true"' for key in keys.OPT_INS)

    # An Eviction carries nothing of its pod, so there is nothing to select it by.
    evictions = [(_EVICT, "true")] if settings.evictions else []
    # A copy of a pod has the gate without the label.
    gated = (
        f"object.spec.?readinessGates.orValue([]).exists(g, g.conditionType == {cel(traffic.GATE)})"
    )
    # A drain that has begun goes on when the opt-in is taken away.
    marked = has_key("annotations", keys.MARK, of="oldObject")

    def own_word(pod: str) -> str:
        return " || ".join(has_key("labels", key, of=pod) for key in keys.OPT_INS)

    built_in = f"request.userInfo.username.matches({cel(BUILT_IN.pattern)})"
    deletes = []
    for hook, caller in ((_DELETE, built_in), (_HELD_DELETE, f"!{built_in}")):
        in_namespace = replace(hook, name=f"{hook.name}-namespace", namespace_label=keys.OPT_IN)
        deletes += [
            (hook, f"{caller} && ({opted_in('oldObject')} || {marked})"),
            (in_namespace, f"{caller} && !({own_word('oldObject')} || {marked})"),
        ]
    return [
        (MUTATE, f"{opted_in('object')} || {gated}"),
        (_MUTATE_IN_NAMESPACE, f"!({own_word('object')})"),
        *deletes,
        *evictions,
        *((hook, has_key("annotations", keys.TERMINATING)) for hook in (_SLICES, _ENDPOINTS)),
    ]


def guard(settings: DrainSettings) -> Guard:
    prefixes = (
        keys.MARK,
        keys.RETRY,
        keys.REPLACEMENT,
        keys.LAPSE,
        keys.TURN,
        traffic.WITHDRAW_PREFIX,
        traffic.HOLD_PREFIX,
    )
    checks = [
        (
            f"({' && '.join(map(untouched, prefixes))}) || {caller_may_write('drains')}",
            f"only podsteward writes {keys.MARK}, its other records, and the withdraw and hold "
            "annotations; "
            f"to cancel a drain, remove the label {keys.TO_DELETE}",
        ),
        (
            f"{untouched(keys.REPORT)} || {caller_may_write('drains')} || "
            + caller_is_on_node("drainreports"),
            "only podsteward's controller, and the agent on the pod's node, report on a drain",
        ),
        (
            f"!({cel(keys.SPARED)} in variables.labels && {has_key('labels', keys.SPARED)}) || "
            + caller_may_write("drains"),
            f"only podsteward sets {keys.SPARED}; you may remove it",
        ),
    ]
    if settings.anywhere("enforce"):  # In any other mode the labels start nothing.
        labels = ", ".join(map(cel, keys.DELETION_LABELS))
        checks.append(
            (
                f"!variables.labels.exists(key, key in [{labels}]) || "
                'authorizer.group("").resource("pods").namespace(request.namespace)'
                '.name(object.metadata.name).check("delete").allowed()',
                "a to-delete label deletes the pod, so changing it takes the right to delete the pod",
            )
        )
    return Guard("drain", tuple(checks))


def leader_guard() -> DeleteGuard:
    """Keep a `Parallel` StatefulSet from deleting its leader while the follower that we chose is out.

    The API server does this and not the webhook, so the update goes on safely if podsteward dies.
    The label holds the StatefulSet's generation, and three counts from when no member was out.
    """
    noted = lookup("labels", keys.SPARED, of="oldObject")
    generation, counted, updated, ready = (f'int({noted}.split(".")[{n}])' for n in range(4))

    def status(field: str) -> str:
        return f"params.status.?{field}Replicas.orValue(0)"

    # A Terminating pod may still be Ready, but is counted under no revision.
    is_gone = f"{status('current')} + {status('updated')} < {counted}"
    # Not `available`: a StatefulSet that is being refused can miss the end of `minReadySeconds`, and
    # then sleeps through a back-off of up to 1,000 s. A pod that turns Ready always wakes it.
    is_starting = f"{status('updated')} > {updated} && {status('ready')} < {ready}"
    refuses = (
        f"request.userInfo.username in {cel_list(sorted(OWNERS))}",
        "oldObject.metadata.ownerReferences.exists(each, each.uid == params.metadata.uid)",
        f"params.metadata.generation == {generation}",
        f"!{has_key('labels', keys.TO_DELETE, of='oldObject')}",
        # A leader that has failed is itself what the counts miss.
        'oldObject.status.conditions.exists(each, each.type == "Ready" && each.status == "True")',
        f"({is_gone} || {is_starting})",
    )
    message = "this member is updated last, and another member is being replaced"
    return DeleteGuard("leader", ((f"!({' && '.join(refuses)})", message),), keys.SPARED)
