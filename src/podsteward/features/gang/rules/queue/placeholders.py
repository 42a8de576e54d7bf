"""The objects by which an ask reaches an autoscaler. They have a member's size, and nothing else of it."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from podsteward.core.devices import CLASS_PREFIX, DeviceClaim
from podsteward.core.objects import Json
from podsteward.core.pod import NodeAffinity
from podsteward.core.quantity import amounts, spell_amount
from podsteward.core.selector import NodeSelector
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.gang import Gang, gang_name
from podsteward.features.gang.rules.queue.scale_up import Ask
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.affinity import (
    HostPort,
    Neighbours,
    Surroundings,
    avoided,
    hard_spreads,
    joined,
)
from podsteward.scheduling.demand import Member
from podsteward.scheduling.nodes import HOSTNAME, Eligibility
from podsteward.scheduling.requests import is_derived
from podsteward.scheduling.steering import avoiding, narrowed

ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_STAYS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_HARMLESS = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


class PodSet(NamedTuple):
    """PodSet is some placeholders that are alike."""

    name: str
    size: int
    metadata: Json
    spec: Json
    claims: dict[str, DeviceClaim]  # By the name of the template that `spec` refers to.


def labels_of(gang: Gang) -> dict[str, str]:
    return {keys.MANAGED_BY: keys.US, keys.ROOM_FOR: gang.group.uid}


def name_of(ask: Ask, *parts: object) -> str:
    whole = (ask.decision.gang.group.uid, ask.decision.record.asked, parts)
    return f"room-{hashlib.sha256(msgspec.json.encode(whole)).hexdigest()[:12]}"


def pod_sets(ask: Ask, settings: GangSettings) -> list[PodSet]:
    gang, sets, sizes = ask.decision.gang, {}, Counter[str]()
    for member in ask.members:
        needs = gang.needs.get(member.pod.uid or member.pod.name)
        devices = needs.devices if needs else []
        spec = member.pod.spec
        name = name_of(ask, member.shape, spec.confined, spec.affinity, devices)
        sizes[name] += 1
        if name not in sets:
            sets[name] = _pod_set(name, ask, member, devices, settings)
    return [each._replace(size=sizes[name]) for name, each in sets.items()]


def _pod_set(
    name: str, ask: Ask, member: Member, devices: Sequence[DeviceClaim], settings: GangSettings
) -> PodSet:
    gang, spec = ask.decision.gang, member.pod.spec
    claims = {f"{name}-{n}": each for n, each in enumerate(devices)}
    claimed = Counter({k: n for k, n in amounts(spec.overhead).items() if "/" in k})
    size = {
        key: spell_amount(key, number)
        for key, number in (Counter(dict(member.shape.requests)) - claimed).items()
        if not (key == "pods" or is_derived(key) or (key.startswith(CLASS_PREFIX) and claims))
    }
    container = {
        "name": "placeholder",
        "image": settings.placeholder_image,
        "command": ["sleep", str(settings.scale_up_seconds)],
        "resources": {
            "requests": size,
            "limits": size,
            "claims": [{"name": each} for each in claims],
        },
        "securityContext": _HARMLESS,
    }
    own = {"labelSelector": {"matchLabels": {keys.POD_SET: name}}}
    affinity: Json = {"nodeAffinity": narrowed(_node_affinity(member), avoiding(ask.old_nodes))}
    apart, together = _ties(member)
    affinity["podAntiAffinity"] = {_REQUIRED: [own | {"topologyKey": key} for key in apart]}
    if gang.topology and gang.topology.required:
        together.append(gang.topology.key)
    whole = {"labelSelector": {"matchLabels": labels_of(gang)}}
    affinity["podAffinity"] = {_REQUIRED: [whole | {"topologyKey": key} for key in together]}
    template = {
        "containers": [container],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": settings.scale_up_seconds,  # So it frees its node while we are down.
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "nodeSelector": spec.node_selector,
        # The API server adds those for unready nodes, with their time limits.
        "tolerations": [e for e in spec.tolerations if not e.key.startswith("node.kubernetes.io/")],
        "affinity": affinity,
        "topologySpreadConstraints": [
            own
            | {
                "topologyKey": e.topology_key,
                "maxSkew": e.max_skew,
                "whenUnsatisfiable": "DoNotSchedule",
            }
            for e in {each.topology_key: each for each in hard_spreads(spec)}.values()
        ],
        "resourceClaims": [{"name": each, "resourceClaimTemplateName": each} for each in claims],
    }
    whose = {keys.WORKLOAD: f"{gang.group.namespace}/{gang_name(gang)}"}
    metadata = {"labels": labels_of(gang) | {keys.POD_SET: name}, "annotations": _STAYS | whose}
    return PodSet(name, 0, metadata, template, claims)


def _node_affinity(member: Member) -> NodeAffinity:
    """Return a member's own, kept to where its volumes can be mounted."""
    affinity = member.pod.spec.node_affinity
    for selector in member.pod.spec.confined:
        each = (narrowed(affinity, term).required for term in selector.node_selector_terms)
        terms = (term for one in each if one for term in one.node_selector_terms)
        affinity = NodeAffinity(NodeSelector(tuple(terms)), affinity.preferred)
    return affinity


def _ties(member: Member) -> tuple[list[str], list[str]]:
    """Return the node labels by which members like this one keep apart, and those that they share."""
    pod, selects = member.pod, Neighbours(Eligibility([]), Surroundings()).selects
    apart = {
        HOSTNAME if isinstance(r, HostPort) else r.key for r in avoided(pod) if selects(r, pod)
    }
    together = [term.key for term in joined(pod) if selects(term, pod)]
    return sorted(apart), together + [tie.key for tie in pod.spec.ties]
