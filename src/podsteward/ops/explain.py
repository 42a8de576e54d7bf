"""Why a pod, a workload or one of a feature's own objects is where it is."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

import msgspec

from podsteward.core.documents import Document
from podsteward.core.errors import Problem
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.review import KeptDraft
from podsteward.core.status import FeatureStatus
from podsteward.core.text import is_object_name, nearest, quoted
from podsteward.core.workload import Workload
from podsteward.kube import resources
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import PODS, Resource
from podsteward.manager.config import Config
from podsteward.manager.features import FEATURES
from podsteward.manager.near_misses import near_misses, on_namespace
from podsteward.ops.feature_status import SWITCHED_OFF, StatusReader
from podsteward.ops.preview import preview
from podsteward.ops.timeline import Moment, timeline
from podsteward.runtime.cluster import ListedCluster
from podsteward.runtime.feature import Detail, GroupStatus

_WORKLOADS = {
    resources.DEPLOYMENTS: "deploy",
    resources.REPLICA_SETS: "rs",
    resources.STATEFUL_SETS: "sts",
    resources.DAEMON_SETS: "ds",
    resources.JOBS: "job",
    resources.CRON_JOBS: "cj",
}
_CHILDREN = {resources.DEPLOYMENTS: resources.REPLICA_SETS, resources.CRON_JOBS: resources.JOBS}


@dataclass(frozen=True, slots=True)
class Finding:
    status: FeatureStatus
    pods: list[str] = field(default_factory=list)  # Of a workload or a group: whom it holds for.


@dataclass(frozen=True, slots=True)
class Explanation:
    namespace: str
    subject: str
    findings: list[Finding]
    warnings: list[str]
    timeline: list[Moment]
    details: list[Detail] = field(default_factory=list)


def parse_subject(
    words: list[str], *, verb: str = "explain", among: Container[Resource] = ()
) -> tuple[Resource, str]:
    """Parse KIND/NAME, KIND NAME or a pod's bare name, as kubectl takes them."""
    kind, _, name = "/".join(words).rpartition("/")
    kind = kind.lower().partition(".")[0] or "pod"
    groups = {each: short for feature in FEATURES for each, short in feature.group_kinds.items()}
    own = {each: kind.short_name for f in FEATURES for each, kind in f.own_kinds.items()}
    short_names = {PODS: "po"} | groups | own | _WORKLOADS
    short_names = {k: short for k, short in short_names.items() if k in among} or short_names
    kinds = {
        spelling: each
        for each, short in short_names.items()
        for spelling in (each.kind.lower(), each.plural, short)
    }
    if kind not in kinds:
        close = nearest(kind, (each.kind.lower() for each in short_names))
        known = ", ".join(each.kind.lower() for each in short_names)
        hint = f"did you mean {close}?" if close else f"the kinds are {known}"
        raise Problem(f"cannot {verb} a {quoted(kind)}; {hint}")
    if not is_object_name(name):
        raise Problem(f"{quoted(name)} is not an object's name; write pod/NAME")
    return kinds[kind], name


async def explain(
    client: Client,
    config: Config,
    kind: Resource,
    namespace: str,
    name: str,
    *,
    now: datetime,
    switched_off: bool = False,
) -> Explanation:
    subject = f"{kind.kind.lower()}/{name}"
    if not kind.namespaced:
        return await _explain_own_kind(client, config, kind, name, now)
    whole = await client.find(kind.at(namespace, name), dict)
    if whole is None:
        raise Problem(f"there is no {subject} in the namespace {namespace}; name another with -n")
    target = msgspec.convert(whole, Object)
    reader = StatusReader(client, config, namespace, KeptDraft, switched_off=switched_off)
    await reader.read()
    warnings = [f"you may not list {each}, so this may be incomplete" for each in reader.unread]
    home = reader.cluster.store(resources.NAMESPACES, Object).get(("", namespace)) or Object()
    warnings += [f"on its namespace, {each}" for each in on_namespace(home.metadata)]
    related: list[Object] = [target]
    if kind == PODS:
        pods = [pod for pod in reader.pods if pod.uid == target.uid]
        groups = _groups_of(reader, pods)
        warnings += near_misses((pods[0] if pods else target).metadata, None)
    elif kind not in _WORKLOADS:
        explainer = reader.explainers[next(f.name for f in FEATURES if kind in f.group_kinds)]
        pods = [pod for pod in reader.pods if explainer.group_name(pod) == name]
        groups = [each for each in explainer.groups() if each.object.uid == target.uid]
    else:
        owners = [msgspec.convert(whole, Workload)]
        if kind in _CHILDREN:
            with suppress(Forbidden):
                children = await client.list_all(_CHILDREN[kind].at(namespace), Workload)
                owners += [each for each in children if _owned(each, {target.uid})]
        related += owners[1:]
        pods = [pod for pod in reader.pods if _owned(pod, {owner.uid for owner in owners})]
        groups = _groups_of(reader, owners)
        defaults = {"name": namespace, "labels": home.labels, "annotations": home.annotations}
        documents = [
            Document(subject, whole),
            Document(subject, resources.NAMESPACES.manifest(defaults)),
        ]
        new, _ = await preview(documents, config, namespace=namespace)
        warnings += [
            *new.warnings,
            *([f"new pods are refused: {new.refusal}"] if new.refusal and not switched_off else []),
        ]

    if kind == PODS:
        findings = [Finding(each) for pod in pods for each in reader.statuses(pod, now)]
    else:
        findings = [*(Finding(each.status) for each in groups), *_gathered(reader, pods, now)]
        warnings += [] if pods else ["it has no pods"]
    related += [*(each.object for each in groups), *pods]
    moments = await timeline(client, namespace, related, detailed=kind == PODS)
    warnings = [SWITCHED_OFF, *warnings] if switched_off else warnings
    details = [d for each in reader.explainers.values() for d in await each.details(pods)]
    return Explanation(namespace, subject, findings, warnings, moments, details)


async def _explain_own_kind(
    client: Client, config: Config, kind: Resource, name: str, now: datetime
) -> Explanation:
    subject, feature = (
        f"{kind.kind.lower()}/{name}",
        next(f for f in FEATURES if kind in f.own_kinds),
    )
    cluster = ListedCluster(client)
    statuses = feature.own_kinds[kind].explainer(config.context(feature, cluster))
    await cluster.read()
    findings = [Finding(each) for each in statuses(name, now)]
    if not findings:
        raise cluster.forbidden.get(kind.plural) or Problem(
            f"there is no {subject}; see `kubectl get {kind.plural}`"
        )
    warnings = [f"you may not list {each}, so this may be incomplete" for each in cluster.forbidden]
    return Explanation("", subject, findings, warnings, [])


def _groups_of(reader: StatusReader, members: Sequence[Pod | Workload]) -> list[GroupStatus]:
    return [
        group
        for explainer in reader.explainers.values()
        if (names := {explainer.group_name(member) for member in members})
        for group in explainer.groups()
        if group.object.name in names
    ]


def _owned(child: Object, owners: set[str]) -> bool:
    return child.controller is not None and child.controller.uid in owners


def _gathered(reader: StatusReader, pods: list[Pod], now: datetime) -> Iterator[Finding]:
    """Yield one finding, with the longest wait, for all pods of which a feature says the same."""
    alike: dict[FeatureStatus, Finding] = {}
    for pod in sorted(pods, key=lambda pod: pod.created):
        for status in reader.statuses(pod, now):
            alike.setdefault(replace(status, since=None), Finding(status)).pods.append(pod.name)
    for feature in reader.config.features:
        yield from (each for each in alike.values() if each.status.feature == feature)
