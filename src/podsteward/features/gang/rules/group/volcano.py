"""What Volcano's further keys and fields say, and which of them we do not obey."""

import re
from datetime import timedelta

from podsteward.core.objects import Object
from podsteward.core.text import quoted
from podsteward.core.verdict import Notice
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import PodGroup, Queue

_OBEYED = {
    *(keys.VOLCANO_GROUP_NAME, keys.MIN_MEMBER, keys.QUEUE_NAME),
    *(keys.TASK, keys.PREEMPTABLE, keys.COOLDOWN),
}
# Volcano's controllers write these, to say where a pod is from. They ask for nothing.
_DESCRIPTIVE = re.compile(r"volcano\.sh/(job-|task-|template-|queue-name|createdByJob).*")
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,9})?)(ms|h|m|s)")


def cooldown(text: str) -> timedelta | None:
    """Read a duration as Go writes it, such as 1h30m. None if it is not one."""
    parts = _PART.findall(text := text.strip()[:64])
    if "".join(map("".join, parts)) != text and text != "0":
        return None
    return timedelta(seconds=sum(float(number) * _UNITS[unit] for number, unit in parts))


def unread_keys(holder: Object) -> list[str]:
    said = [
        f"podsteward does not obey the annotation {quoted(key)}"
        for key in holder.annotations
        if key.startswith(("volcano.sh/", "scheduling.volcano.sh/"))
        if key not in _OBEYED and not _DESCRIPTIVE.fullmatch(key)
    ]
    if cooldown(text := holder.annotations.get(keys.COOLDOWN, "")) is None:
        said.append(f"{keys.COOLDOWN} is {quoted(text)}, and is ignored; write a time such as 10m")
    return said[:5]


def not_obeyed(holder: PodGroup | Queue) -> Notice | None:
    if isinstance(holder, PodGroup):
        fields = {
            "networkTopology": holder.spec.network_topology,
            "subGroupPolicy": holder.spec.sub_group_policy,
        }
    else:
        spec = holder.spec
        fields = {
            "type": spec.type,
            "dequeueStrategy": spec.dequeue_strategy not in ("", "traverse"),
            "extendClusters": spec.extend_clusters,
        }
    said = [f"podsteward does not obey spec.{name}" for name, is_set in fields.items() if is_set]
    said += unread_keys(holder)
    return Notice("NotObeyed", "; ".join(said), warning=True) if said else None
