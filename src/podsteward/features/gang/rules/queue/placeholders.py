"""The objects by which an ask reaches an autoscaler. They have a member's size, and nothing else of it."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from podsteward.core.devices import CLASS_PREFIX, DeviceClaim
from podsteward.core.objects import Json
from podsteward.core.pod import NodeAffinity, Pod
from podsteward.core.quantity import amounts, spell_amount
from podsteward.core.selector import NodeSelector
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.gang import Gang, gang_name
from podsteward.features.gang.rules.queue.scale_up import Ask
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.affinity import (
    HostPort,
    Neighbours,
    Rule,
    Surroundings,
    avoided,
    counted_by,
    hard_spreads,
    joined,
)
from podsteward.scheduling.demand import Member
from podsteward.scheduling.nodes import HOSTNAME, Eligibility
from podsteward.scheduling.requests import is_derived
from podsteward.scheduling.steering import avoiding, narrowed

ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_HARD = {"whenUnsatisfiable": "DoNotSchedule"}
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
    gang, firsts, sizes = ask.decision.gang, dict[str, Member](), Counter[str]()
    rules = dict.fromkeys(rule for member in ask.members for rule in _rules(member.pod))
    for member in ask.members:
        pod = member.pod
        # A role is known by its rules. Labels would make a set of each pod of an indexed Job.
        role = _rules(pod), [rule for rule in rules if _selects(rule, pod)]
        place = pod.spec.confined, pod.spec.affinity, pod.spec.ties
        name = name_of(ask, member.shape, place, role, _devices(gang, member))
        firsts.setdefault(name, member)
        sizes[name] += 1
    return [_pod_set(name, size, ask, firsts, settings) for name, size in sizes.items()]


def _rules(pod: Pod) -> tuple[Rule, ...]:
    spreads = (counted_by(each, pod) for each in hard_spreads(pod.spec))
    return (*avoided(pod), *joined(pod), *spreads)


def _selects(rule: Rule, pod: Pod) -> bool:
    return Neighbours(Eligibility([]), Surroundings()).selects(rule, pod)


def _devices(gang: Gang, member: Member) -> Sequence[DeviceClaim]:
    needs = gang.needs.get(member.pod.uid or member.pod.name)
    return needs.devices if needs else []


def _pod_set(
    name: str, count: int, ask: Ask, firsts: Mapping[str, Member], settings: GangSettings
) -> PodSet:
    """Build one set. `firsts` has a member of each, by the set's name."""
    gang, member = ask.decision.gang, firsts[name]
    spec, devices = member.pod.spec, _devices(gang, member)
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
    apart, beside = ([_among(firsts, r) for r in rules(member.pod)] for rules in (avoided, joined))
    for tie in spec.ties:
        beside.append(_term([n for n, e in firsts.items() if tie in e.pod.spec.ties], tie.key))
    if gang.topology and gang.topology.required:
        whole = {"matchLabels": labels_of(gang)}
        beside.append({"labelSelector": whole, "topologyKey": gang.topology.key})
    affinity = {
        "nodeAffinity": narrowed(_node_affinity(member), avoiding(ask.old_nodes)),
        "podAntiAffinity": {_REQUIRED: list(filter(None, apart))},
        "podAffinity": {_REQUIRED: list(filter(None, beside))},
    }
    spreads = [
        term | {"maxSkew": e.max_skew, "minDomains": e.min_domains} | _HARD
        for e in hard_spreads(spec)
        if (term := _among(firsts, counted_by(e, member.pod)))
    ]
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
        "topologySpreadConstraints": spreads,
        "resourceClaims": [{"name": each, "resourceClaimTemplateName": each} for each in claims],
    }
    whose = {keys.WORKLOAD: f"{gang.group.namespace}/{gang_name(gang)}"}
    metadata = {"labels": labels_of(gang) | {keys.POD_SET: name}, "annotations": _STAYS | whose}
    return PodSet(name, count, metadata, template, claims)


def _node_affinity(member: Member) -> NodeAffinity:
    """Return a member's own, kept to where its volumes can be mounted."""
    affinity = member.pod.spec.node_affinity
    for selector in member.pod.spec.confined:
        each = (narrowed(affinity, term).required for term in selector.node_selector_terms)
        terms = (term for one in each if one for term in one.node_selector_terms)
        affinity = NodeAffinity(NodeSelector(tuple(terms)), affinity.preferred)
    return affinity


def _among(firsts: Mapping[str, Member], rule: Rule) -> Json:
    """Return a member's rule as a term about placeholders. Empty if it selects no member."""
    names = [name for name, each in firsts.items() if _selects(rule, each.pod)]
    return _term(names, HOSTNAME if isinstance(rule, HostPort) else rule.key)


def _term(names: list[str], key: str) -> Json:
    selector = {"matchExpressions": [{"key": keys.POD_SET, "operator": "In", "values": names}]}
    return {"labelSelector": selector, "topologyKey": key} if names else {}
