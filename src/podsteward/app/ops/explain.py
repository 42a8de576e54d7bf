"""Why a pod, a workload or a PodGroup is where it is."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

import msgspec

from podsteward.app.config import Config
from podsteward.app.near_misses import near_misses
from podsteward.app.ops.facts import Facts
from podsteward.app.ops.timeline import Moment, timeline
from podsteward.app.preview import preview
from podsteward.core.account import Account
from podsteward.core.documents import Document
from podsteward.core.errors import Problem
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.review import Draft
from podsteward.core.text import is_object_name, nearest, quoted
from podsteward.core.workload import Workload
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.rules.account import account_of_group
from podsteward.features.gang.rules.membership import group_of, group_of_template
from podsteward.kube import resources
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import PODS, Resource

_SHORT_NAMES = {
    PODS: "po",
    POD_GROUPS: "pg",
    resources.DEPLOYMENTS: "deploy",
    resources.REPLICA_SETS: "rs",
    resources.STATEFUL_SETS: "sts",
    resources.DAEMON_SETS: "ds",
    resources.JOBS: "job",
}
_KINDS = {
    name: kind
    for kind, short in _SHORT_NAMES.items()
    for name in (kind.kind.lower(), kind.plural, short)
}


@dataclass(frozen=True, slots=True)
class Finding:
    account: Account
    pods: list[str] = field(default_factory=list)  # Of a workload or a group: whom it holds for.


@dataclass(frozen=True, slots=True)
class Explanation:
    namespace: str
    subject: str
    findings: list[Finding]
    warnings: list[str]
    timeline: list[Moment]


def parse_subject(words: list[str]) -> tuple[Resource, str]:
    """KIND/NAME, KIND NAME or a pod's bare name, as kubectl takes them."""
    kind, _, name = "/".join(words).rpartition("/")
    kind = kind.lower().partition(".")[0] or "pod"
    if kind not in _KINDS:
        close = nearest(kind, (each.kind.lower() for each in _SHORT_NAMES))
        known = ", ".join(each.kind.lower() for each in _SHORT_NAMES)
        hint = f"did you mean {close}?" if close else f"the kinds are {known}"
        raise Problem(f"cannot explain a {quoted(kind)}; {hint}")
    if not is_object_name(name):
        raise Problem(f"{quoted(name)} is not an object's name; write pod/NAME")
    return _KINDS[kind], name


async def explain(
    client: Client, config: Config, kind: Resource, namespace: str, name: str, *, now: datetime
) -> Explanation:
    subject = f"{kind.kind.lower()}/{name}"
    whole = await client.find(kind.at(namespace, name), dict)
    if whole is None:
        raise Problem(f"there is no {subject} in the namespace {namespace}; name another with -n")
    target = msgspec.convert(whole, Object)
    facts = Facts(client, config, namespace, Draft)
    await facts.read()
    warnings = [f"you may not list {each}, so this may be incomplete" for each in facts.unread]
    related: list[Object] = [target]
    groups: list[str | None] = []
    if kind is PODS:
        pods = [pod for pod in facts.pods if pod.uid == target.uid]
        warnings += near_misses(target.metadata, None)
    elif kind is POD_GROUPS:
        pods, groups = [pod for pod in facts.pods if group_of(pod, config.gang) == name], [name]
    else:
        owners = [msgspec.convert(whole, Workload)]
        if kind is resources.DEPLOYMENTS:
            with suppress(Forbidden):
                children = await client.list_all(resources.REPLICA_SETS.at(namespace), Workload)
                owners += [each for each in children if _owned(each, {target.uid})]
        related += owners[1:]
        pods = [pod for pod in facts.pods if _owned(pod, {owner.uid for owner in owners})]
        groups = [group_of_template(owner, config.gang) for owner in owners]
        (new,) = await preview([Document(subject, whole)], config, namespace=namespace)
        warnings += [
            *new.warnings,
            *([f"new pods are refused: {new.refusal}"] if new.refusal else []),
        ]

    found = [group for group in facts.groups if group.name in groups]
    findings = [Finding(account_of_group(group)) for group in found]
    if kind is PODS:
        findings += [Finding(each) for pod in pods for each in facts.accounts(pod, now)]
        found = [g for g in facts.groups for pod in pods if g.name == group_of(pod, config.gang)]
    else:
        findings += _gathered(facts, pods, now)
        warnings += [] if pods else ["it has no pods"]
    moments = await timeline(client, namespace, [*related, *found, *pods], detailed=kind is PODS)
    return Explanation(namespace, subject, findings, warnings, moments)


def _owned(child: Object, owners: set[str]) -> bool:
    return child.controller is not None and child.controller.uid in owners


def _gathered(facts: Facts, pods: list[Pod], now: datetime) -> Iterator[Finding]:
    """Pods of which a feature says the same are told of once, with the longest wait."""
    alike: dict[Account, Finding] = {}
    for pod in sorted(pods, key=lambda pod: pod.created):
        for account in facts.accounts(pod, now):
            alike.setdefault(replace(account, since=None), Finding(account)).pods.append(pod.name)
    for feature in facts.config.features:
        yield from (each for each in alike.values() if each.account.feature == feature)
