"""Moves a new pod's liveness probes into the annotation."""

import math

import msgspec
from msgspec.structs import replace

from podsteward.core.copies import ManagedMetadata
from podsteward.core.patch import Edit, Remove, SetField, SetKey
from podsteward.core.pod import Container, Pod
from podsteward.core.review import Draft, DraftContainer
from podsteward.core.verdict import PASS, Allow
from podsteward.features.liveness import keys
from podsteward.features.liveness.rules.evidence import read_commands
from podsteward.features.liveness.rules.probe import (
    BadProbe,
    Probe,
    encode_probes,
    has_stored_probes,
    parse_probe,
    stored_probes,
)
from podsteward.features.liveness.rules.replacement import replacement_fault
from podsteward.features.liveness.rules.restart import limit_fault
from podsteward.features.liveness.settings import LivenessSettings

MAX_ANNOTATION_BYTES = 256 << 10  # The API server's limit for all of an object's together.
_HEADROOM = 4 << 10  # For restart requests and marks, which must still fit later.
_TUNING = frozenset((keys.MAX_RESTARTING, keys.BEFORE_RESTART, keys.REPLACE_AFTER))
_BACKSTOP_SECONDS = 900
_LINKERD_MODES = ("enabled", "ingress")


def opted_in(pod: Pod) -> bool:
    return "true" in (
        pod.metadata.labels.get(keys.OPT_IN_LABEL),
        pod.metadata.annotations.get(keys.OPT_IN_ANNOTATION),
    )


def requires_agent(pod: Pod, settings: LivenessSettings) -> bool:
    return _has_our_label(pod) if settings.require_agent is None else settings.require_agent


def backstop_seconds(pod: Pod, settings: LivenessSettings) -> int:
    """Return after how long a failure the kubelet restarts a container itself. 0 for never."""
    if settings.backstop_seconds is None:
        return _BACKSTOP_SECONDS if _has_our_label(pod) else 0
    return settings.backstop_seconds


def _has_our_label(pod: Pod) -> bool:
    return pod.metadata.labels.get(keys.OPT_IN_LABEL) == "true"


def always_restarts(pod: Pod, container: Container, *, init: bool) -> bool:
    """Return whether the kubelet always starts this container again.

    Under any other policy, a stop from outside can end the container for good.
    """
    return (container.restart_policy or ("" if init else pod.spec.restart_policy)) == "Always"


def has_copied_probes(pod: Pod, metadata: ManagedMetadata) -> bool:
    """Return whether the stored probes are another pod's.

    They would kill a container that is debugged.
    """
    return has_stored_probes(pod) and (
        metadata.is_debug_copy or (metadata.is_copy and not opted_in(pod))
    )


def move_probes(pod: Draft, settings: LivenessSettings, *, agent_known: bool) -> Allow:
    if has_copied_probes(pod, pod.metadata):
        dropped = tuple(SetKey("annotations", key, None) for key in keys.PROBE_KEYS)
        return Allow("CopiedProbes", dropped, "drop the probes that were copied from another pod")
    if not opted_in(pod) or pod.metadata.is_debug_copy:
        return PASS
    warnings = [] if _TUNING.isdisjoint(pod.metadata.annotations) else _tuning_faults(pod)
    if has_linkerd(pod):
        why = "Linkerd lets in only the probes that it finds in the pod's spec"
        return _unmoved("Linkerd", [], why)
    moved: dict[str, Probe] = {}
    edits: list[Edit] = []
    backstop = backstop_seconds(pod, settings)
    for field, index, container in pod.spec.placed_containers():
        if len(container.liveness_probe) <= len(b"null"):  # Absent, null or `{}`.
            continue
        try:
            probe = _movable(pod, container, init=field == "initContainers")
            if backstop and _is_our_backstop(pod, container.name, probe, backstop):
                continue  # This is a second call.
            moved[container.name], path = probe, f"/spec/{field}/{index}/livenessProbe"
            if backstop:
                edits.append(SetField(f"{path}/failureThreshold", _backstop(probe, backstop)))
            else:
                edits.append(Remove(path))
        except BadProbe as cause:
            warnings.append(f"spec.{field}[{index}].livenessProbe stays with the kubelet: {cause}")

    if not moved:
        return Allow("NothingToMove", warnings=tuple(warnings))
    if not agent_known and requires_agent(pod, settings):
        return _unmoved("NoAgent", warnings, "no podsteward agent is known")
    value = encode_probes(_merged(pod, moved, warnings) if has_stored_probes(pod) else {**moved})
    if _size_with(pod, settings.annotation, value) > MAX_ANNOTATION_BYTES - _HEADROOM:
        return _unmoved("NoRoom", warnings, "annotations would pass 256 KiB")
    if not agent_known:
        warnings.append(
            "no podsteward agent is known: nothing runs the moved liveness probes until one starts"
        )
    for key in keys.PROBE_KEYS:
        if key == settings.annotation or key in pod.metadata.annotations:
            edits.append(SetKey("annotations", key, value if key == settings.annotation else None))
    change = f"move the liveness probe of {', '.join(moved)} to the agent"
    return Allow("ProbesMoved", tuple(edits), change, tuple(warnings))


def _unmoved(reason: str, warnings: list[str], why: str) -> Allow:
    return Allow(reason, warnings=(*warnings, f"liveness probes stay with the kubelet: {why}"))


def _tuning_faults(pod: Pod) -> list[str]:
    return list(filter(None, (limit_fault(pod), read_commands(pod)[1], replacement_fault(pod))))


def _backstop(probe: Probe, seconds: int) -> int:
    """Return the threshold that the kubelet reaches only after so many seconds of failures."""
    periods = math.ceil(seconds / probe.period_seconds)
    return min(max(periods, probe.failure_threshold) + 1, 2**31 - 1)


def _is_our_backstop(pod: Pod, name: str, probe: Probe, seconds: int) -> bool:
    try:
        raw = stored_probes(pod).get(name)
        stored = parse_probe(raw) if raw else None
    except BadProbe:
        return False
    return stored is not None and probe == replace(
        stored, failure_threshold=_backstop(stored, seconds)
    )


def has_linkerd(pod: Pod) -> bool:
    """Return whether Linkerd injects this pod.

    The proxy tells of an injection that a namespace asked for: our webhook runs after theirs.
    """
    for each in pod.spec.containers + pod.spec.init_containers:
        if each.name == "linkerd-proxy":
            return True
    return pod.metadata.annotations.get("linkerd.io/inject") in _LINKERD_MODES


def _movable(pod: Draft, container: DraftContainer, *, init: bool) -> Probe:
    if pod.spec.windows:
        raise BadProbe("the agent does not run on Windows")
    if not always_restarts(pod, container, init=init):
        raise BadProbe("the restart policy is not Always")
    if container.restart_policy_rules:
        raise BadProbe("restartPolicyRules would judge our stop by its exit code")
    return parse_probe(container.liveness_probe)


def _merged(
    pod: Draft, moved: dict[str, Probe], warnings: list[str]
) -> dict[str, Probe | msgspec.Raw]:
    """Add the moved probes to the stored ones.

    On reinvocation, a sidecar's joins those from before.
    """
    probes: dict[str, Probe | msgspec.Raw] = {}
    try:
        probes |= stored_probes(pod)
    except BadProbe as cause:
        warnings.append(f"{cause}; it is replaced")
    probes |= moved
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    return {each.name: probes[each.name] for each in containers if each.name in probes}


def _size_with(pod: Pod, key: str, probes: str) -> int:
    """Return the bytes of the pod's annotations, with these probes in place of any stored ones."""
    after = pod.metadata.annotations | {key: probes}
    after.pop(keys.OLDER_PROBES if key == keys.PROBES else keys.PROBES, None)
    return len("".join([*after, *after.values()]).encode())
