"""Finds the pods that a command's KIND/NAME stands for."""

from podsteward.core.errors import Problem
from podsteward.core.pod import Pod
from podsteward.kube.client import Client
from podsteward.kube.resources import DAEMON_SETS, DEPLOYMENTS, PODS, REPLICA_SETS, STATEFUL_SETS
from podsteward.ops.explain import parse_subject
from podsteward.ops.owned import Owner, children_of, pods_under

_KINDS = (PODS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS)


async def pods_of(client: Client, words: list[str], namespace: str) -> list[Pod]:
    """Return the active pods of a pod's or a long-running workload's name. There is one at least."""
    kind, name = parse_subject(words, verb="restart", among=_KINDS)
    subject = f"{kind.kind.lower()}/{name}"
    path = kind.at(namespace, name)
    found = await client.find(path, Pod) if kind == PODS else await client.find(path, Owner)
    if found is None:
        raise Problem(f"there is no {subject} in the namespace {namespace}; name another with -n")
    if isinstance(found, Pod):
        pods = [found]
    else:
        pods = await pods_under(client, kind, found, await children_of(client, kind, found), Pod)
    if not (pods := [pod for pod in pods if pod.active]):
        raise Problem(f"{subject} has no pod that runs")
    return sorted(pods, key=lambda pod: (pod.ready, pod.name))  # An unready one costs nothing.
