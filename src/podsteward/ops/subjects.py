"""Finds what a command's KIND/NAME stands for, and its pods."""

from collections.abc import Mapping

from podsteward.core.errors import Problem
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.text import is_object_name, nearest, quoted
from podsteward.kube.client import Client
from podsteward.kube.discovery import resources_named
from podsteward.kube.resources import PODS, Resource, resource_of
from podsteward.manager.features import FEATURES
from podsteward.ops.owned import Owner, children_of, descendants_of, pods_under
from podsteward.workloads.kinds import CRON_JOB, WATCHED

# Each with its short name.
WORKLOADS = {resource_of(each): each.short for each in (*WATCHED, CRON_JOB)}
GROUPS = {each: short for feature in FEATURES for each, short in feature.group_kinds.items()}
_OWN = {each: kind.short_name for feature in FEATURES for each, kind in feature.own_kinds.items()}
_EXPLAINED = {PODS: "po"} | GROUPS | _OWN | WORKLOADS
_LONG_RUNNING = {PODS: "po"} | {resource_of(each): each.short for each in WATCHED if not each.ends}


async def find_subject(
    client: Client,
    words: list[str],
    *,
    verb: str = "explain",
    known: Mapping[Resource, str] = _EXPLAINED,
) -> tuple[Resource, str]:
    """Read KIND/NAME, KIND NAME or a pod's bare name, as kubectl takes them.

    A kind that is not among the `known` must be a custom one that the cluster serves.
    """
    word, _, name = "/".join(words).rpartition("/")
    kind, _, group = (word.lower() or "pod").partition(".")
    found = [
        each
        for each, short in known.items()
        if kind in (each.kind.lower(), each.plural, short)
        if group in ("", each.group) or group.endswith(f".{each.group}")  # As in deploy.v1.apps.
    ]
    if not found:
        served = await resources_named(client, word)
        found = [each for each in served if each.is_custom and each not in _EXPLAINED]
    if not found:
        names = [each.kind.lower() for each in known]
        close = nearest(kind, names)
        kinds = f"the kinds are {', '.join(names)}, and any custom kind that owns pods"
        raise Problem(
            f"cannot {verb} a {quoted(kind)}; {f'did you mean {close}?' if close else kinds}"
        )
    if len(found) > 1:
        choices = " or ".join(f"{each.plural}.{each.group}/NAME" for each in found)
        raise Problem(f"several kinds are called {quoted(kind)}; write {choices}")
    if not is_object_name(name):
        raise Problem(f"{quoted(name)} is not an object's name; write pod/NAME")
    return found[0], name


async def find_running(client: Client, words: list[str], *, verb: str) -> tuple[Resource, str]:
    return await find_subject(client, words, verb=verb, known=_LONG_RUNNING)


async def pods_of(client: Client, words: list[str], namespace: str, *, verb: str) -> list[Pod]:
    """Return the active pods of a pod's or a long-running workload's name. There is one at least."""
    kind, name = await find_running(client, words, verb=verb)
    subject, path = f"{kind.kind.lower()}/{name}", kind.at(namespace, name)
    view = Pod if kind == PODS else Owner if kind in WORKLOADS else Object
    found: Object | None = await client.find(path, view)
    if found is None:
        raise Problem(f"there is no {subject} in the namespace {namespace}; name another with -n")
    if isinstance(found, Pod):
        pods = [found]
    elif isinstance(found, Owner):
        pods = await pods_under(client, kind, found, await children_of(client, kind, found), Pod)
    else:
        pods = (await descendants_of(client, found, Pod))[1]
    if not (pods := [pod for pod in pods if pod.active]):
        raise Problem(f"{subject} has no pod that runs")
    return sorted(pods, key=lambda pod: (pod.ready, pod.name))  # An unready one costs nothing.
