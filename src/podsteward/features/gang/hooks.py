"""When the API server calls gang."""

from podsteward.core.hooks import MUTATE, VALIDATE, Hook, cel, cel_list, has_key
from podsteward.features.gang import keys
from podsteward.features.gang.settings import GangSettings

_IN_NAMESPACE = Hook("pods-queue", "/mutate", namespace_label=keys.QUEUE, namespace_value=None)


def hooks(settings: GangSettings) -> list[tuple[Hook, str]]:
    scheduler = 'object.spec.?schedulerName.orValue("")'
    ours = f"{scheduler} in {cel_list(settings.scheduler_names)}"
    if settings.hold == "strict":
        return [(VALIDATE, ours)]
    opt_ins = (keys.GROUP_NAME, keys.VOLCANO_GROUP_NAME, keys.MIN_MEMBER)
    asks = [
        f"{scheduler} == {cel(keys.VOLCANO)}",
        *(has_key("annotations", key) for key in opt_ins),
    ]
    any_of = f"({' || '.join(asks)})"
    return [(MUTATE, f"{ours} && {any_of}"), (_IN_NAMESPACE, f"{ours} && !{any_of}")]
