"""Why a pod, a workload or one of a feature's own objects is where it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import msgspec

from podsteward.core.documents import Document
from podsteward.core.errors import Problem
from podsteward.core.objects import Json, Object
from podsteward.core.pod import Pod
from podsteward.core.review import KeptDraft
from podsteward.core.status import FeatureStatus
from podsteward.core.workload import Workload
from podsteward.kube import resources
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import PODS, Resource
from podsteward.manager.config import Config
from podsteward.manager.features import FEATURES
from podsteward.manager.near_misses import near_misses, on_namespace
from podsteward.ops.feature_status import SWITCHED_OFF, StatusReader
from podsteward.ops.owned import CHILDREN, Owner, children_of, descendants_of, pods_under
from podsteward.ops.preview import preview
from podsteward.ops.subjects import GROUPS, WORKLOADS
from podsteward.ops.timeline import Moment, timeline
from podsteward.runtime.cluster import ListedCluster
from podsteward.runtime.feature import Detail, Explainer, GroupStatus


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
        return await _explain_own_kind(client, config, kind, name, now, switched_off)
    whole = await client.find(kind.at(namespace, name), dict)
    if whole is None:
        raise Problem(f"there is no {subject} in the namespace {namespace}; name another with -n")
    target = msgspec.convert(whole, Object)
    reader = StatusReader(client, config, namespace, KeptDraft, switched_off=switched_off)
    owners, members = await _members(client, reader, kind, whole)
    await reader.read_about(members, owners, "" if kind == PODS or owners else name)
    pods = list(reader.pods)
    warnings = [f"you may not list {each}, so this may be incomplete" for each in reader.unread]
    home = reader.cluster.store(resources.NAMESPACES, Object).get(("", namespace)) or Object()
    warnings += [f"on its namespace, {each}" for each in on_namespace(home.metadata)]
    related: list[Object] = [target, *owners[1:]]
    if kind == PODS:
        groups = _groups_of(reader, pods)
        warnings += near_misses(pods[0].metadata, None)
    elif kind in GROUPS:
        groups = [each for each in _keeper(reader, kind).groups() if each.object.uid == target.uid]
    elif kind not in WORKLOADS:  # We cannot tell how it makes its pods, so we preview none.
        groups = _groups_of(reader, pods)
    else:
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
        hidden = kind in CHILDREN and CHILDREN[kind].plural in reader.unread
        warnings += [] if pods else ["name one of its pods" if hidden else "it has no pods"]
    related += [*(each.object for each in groups), *pods]
    moments = await timeline(client, namespace, related, detailed=kind == PODS)
    warnings = [SWITCHED_OFF, *warnings] if switched_off else warnings
    warnings += [f"{each.message}; to mend that: {each.remedy}" for each in await reader.remarks()]
    details = [d for each in reader.explainers.values() for d in await each.details(pods)]
    return Explanation(namespace, subject, findings, warnings, moments, details)


async def _members(
    client: Client, reader: StatusReader, kind: Resource, whole: Json
) -> tuple[list[Workload], list[KeptDraft]]:
    """Return the workloads that an object stands for, from the top down, and their pods."""
    if kind == PODS:
        return [], [msgspec.json.decode(msgspec.json.encode(whole), type=KeptDraft)]
    if kind in GROUPS:  # A pod names its group in an annotation, which nothing can select.
        group, explainer = msgspec.convert(whole, Object), _keeper(reader, kind)
        pages = client.pages(PODS.at(group.namespace), KeptDraft)
        return [], [
            p async for page in pages for p in page if explainer.group_name(p) == group.name
        ]
    if kind not in WORKLOADS:
        top = Workload(msgspec.convert(whole, Object).metadata)
        below, pods = await descendants_of(client, top, KeptDraft)
        return [top, *below], pods
    owner, children = msgspec.convert(whole, Owner), []
    try:
        children = await children_of(client, kind, owner)
    except Forbidden as refusal:
        reader.cluster.forbidden[CHILDREN[kind].plural] = refusal
    pods = await pods_under(client, kind, owner, children, KeptDraft)
    return [msgspec.convert(whole, Workload), *children], pods


def _keeper(reader: StatusReader, group_kind: Resource) -> Explainer:
    return reader.explainers[next(f.name for f in FEATURES if group_kind in f.group_kinds)]


async def _explain_own_kind(
    client: Client, config: Config, kind: Resource, name: str, now: datetime, switched_off: bool
) -> Explanation:
    subject, feature = (
        f"{kind.kind.lower()}/{name}",
        next(f for f in FEATURES if kind in f.own_kinds),
    )
    cluster = ListedCluster(client)
    context = replace(config.context(feature, cluster), switched_on=not switched_off)
    statuses = feature.own_kinds[kind].explainer(context)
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


def _gathered(reader: StatusReader, pods: list[Pod], now: datetime) -> Iterator[Finding]:
    """Yield one finding, with the longest wait, for all pods of which a feature says the same."""
    alike: dict[FeatureStatus, Finding] = {}
    for pod in sorted(pods, key=lambda pod: pod.created):
        for status in reader.statuses(pod, now):
            alike.setdefault(replace(status, since=None), Finding(status)).pods.append(pod.name)
    for feature in reader.config.features:
        yield from (each for each in alike.values() if each.status.feature == feature)
