"""Whether a new pod is let in, gated or refused."""

import re

from podsteward.core.patch import Append, Edit, RemoveItem, SetField, SetKey
from podsteward.core.pod import Pod
from podsteward.core.settings import DAY
from podsteward.core.text import is_object_name, quoted
from podsteward.core.verdict import Allow, Deny, Verdict
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.features.gang.rules.group.membership import (
    asked_min_member,
    gated,
    named_group,
    wants_automatic_group,
)
from podsteward.features.gang.rules.group.shortfall import alone_advice, asked_recovery_seconds
from podsteward.features.gang.rules.group.volcano import unread_keys
from podsteward.features.gang.settings import GangSettings
from podsteward.workloads.kinds import kind_of

_INTEGER = re.compile(r"[-+]?0*[0-9]{1,10}")


def admit_strictly(
    pod: Pod, group: PodGroup | None, settings: GangSettings, *, subject: str, failure: str = ""
) -> Verdict:
    """Apply Volcano's original rule, in its words. `failure` is why the group could not be read."""
    name = named_group(pod.metadata, settings)
    if name and group is None and not failure:
        failure = f"podgroups.scheduling.volcano.sh {quoted(name)} not found"
    if failure:
        return Deny("GroupUnreadable", f"failed to get PodGroup for pod <{subject}>: {failure}")
    if group and group.status.phase == "Pending":
        message = f"failed to create pod <{subject}> as the podgroup phase is Pending"
        return Deny("GroupPending", message, until_admitted=True)
    return Allow("GroupAdmitted" if group else "NoGroup")


def budget_refusal(pod: Pod) -> Deny | None:
    given = [key for key in (keys.MIN_AVAILABLE, keys.MAX_UNAVAILABLE) if key in pod.annotations]
    if len(given) > 1:
        return Deny(
            "BadJobBudget", f"annotations {' and '.join(given)} exclude each other; keep one"
        )
    for key in given:
        if not _valid_budget(pod.annotations[key]):
            return Deny(
                "BadJobBudget",
                f"annotation {key} is {quoted(pod.annotations[key])}; "
                "expected a number above 0, or a percentage from 1% to 99%",
            )
    return None


def _valid_budget(text: str) -> bool:
    if len(text) > 64:
        return False
    if _INTEGER.fullmatch(text) and -(2**31) <= int(text) < 2**31:
        return int(text) > 0
    digits = text.replace("%", "")
    return _INTEGER.fullmatch(digits) is not None and 0 < int(digits) < 100


def leave_group(pod: Pod) -> Allow:
    """Take a debugging copy out of its original's gang, whose other members it would wait for."""
    names = (keys.GROUP_NAME, keys.VOLCANO_GROUP_NAME, keys.MIN_MEMBER)
    edits: list[Edit] = [SetKey("annotations", key, None) for key in names]
    gates = enumerate(pod.spec.scheduling_gates)
    edits += [RemoveItem("/spec/schedulingGates", n) for n, g in gates if g.name == keys.GATE]
    return Allow("Copy", tuple(edits), "take the copy out of its original's gang")


def standing_in(verdict: Verdict) -> Verdict:
    """Add to a verdict that the pod goes to the default scheduler, in place of Volcano's."""
    if isinstance(verdict, Deny):
        return verdict
    change = " and ".join(filter(None, ("send the pod to the default scheduler", verdict.change)))
    edits = (SetField("/spec/schedulerName", keys.DEFAULT_SCHEDULER), *verdict.edits)
    return Allow(verdict.reason or "StoodIn", edits, change, verdict.warnings)


def admit_member(
    pod: Pod, name: str, group: PodGroup | None, settings: GangSettings, *, admitter_active: bool
) -> Verdict:
    if not is_object_name(name):
        return Deny(
            "BadGroupName",
            f"the group annotation is {quoted(name)}; expected the name of a PodGroup, in lower case",
        )
    automatic = wants_automatic_group(pod.metadata, settings)
    warnings = []
    if automatic and asked_min_member(pod.metadata) is None:
        value = quoted(pod.annotations[keys.MIN_MEMBER])
        warnings.append(f"{keys.MIN_MEMBER} is {value}, so 1 applies; expected a number above 0")
    if automatic and pod.controller is None and (least := asked_min_member(pod.metadata) or 1) > 1:
        warnings.append(f"this pod would wait for ever: {alone_advice(least)}")
    warnings += unread_keys(pod)
    if (text := pod.annotations.get(keys.RECOVERY_SECONDS)) and asked_recovery_seconds(
        text
    ) is None:
        expected = f"expected a whole number of seconds from 0 to {DAY}"
        warnings.append(f"{keys.RECOVERY_SECONDS} is {quoted(text)}, and is ignored; {expected}")

    def allow(reason: str, *warning: str) -> Allow:
        return Allow(reason, warnings=(*warnings, *warning))

    volcano = pod.spec.scheduler_name == keys.VOLCANO
    if group is None and not named_group(pod.metadata, settings):
        if volcano and not (automatic and admitter_active):
            return allow("NoGroup")  # Volcano makes the group only once it has seen a pod.
        if not admitter_active:
            return allow(
                "NoGroup", f"{keys.MIN_MEMBER} does nothing: podsteward's admitter is passive"
            )
    record = group.admission if group else None
    phase = record.phase if record else group.status.phase if group else "Pending"
    phase = "Pending" if record and record.never_started else phase
    kind = kind_of(pod.controller)
    retries = kind is not None and kind.wakes
    refusing = volcano or settings.hold == "deny" or (record is not None and record.refusing)
    if phase == "Pending" and retries and refusing:
        state = "is Pending" if group else "does not exist yet"
        return Deny(
            "GroupPending",
            f"PodGroup {name} {state}; this pod's owner is woken when the group is admitted. "
            f"See `kubectl describe podgroups.scheduling.volcano.sh {name}`",
            until_admitted=True,
        )
    is_ours = record is not None and admitter_active
    if phase == "Completed" and not is_ours:
        return allow(
            "GroupCompleted", f"PodGroup {name} is Completed and holds no pod; recreate it"
        )
    # Only the admitter lets a member of our own groups go, as each is charged to its queue.
    held = is_ours or phase == "Pending" or (record is not None and phase == "Inqueue")
    if volcano or not held:
        return allow("GroupPending" if phase == "Pending" else "GroupAdmitted")
    if pod.spec.node_name:
        return allow("Bound", f"spec.nodeName is set, so this pod cannot wait for PodGroup {name}")
    if gated(pod):
        return allow("Gated")
    gate = Append("/spec/schedulingGates", {"name": keys.GATE}, not pod.spec.scheduling_gates)
    return Allow("Gated", (gate,), f"hold the pod until PodGroup {name} fits", tuple(warnings))
