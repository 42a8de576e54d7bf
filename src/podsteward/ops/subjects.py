"""Finds the pods that a command's KIND/NAME stands for."""

from podsteward.core.errors import Problem
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.kube.client import Client
from podsteward.kube.resources import DAEMON_SETS, DEPLOYMENTS, PODS, REPLICA_SETS, STATEFUL_SETS
from podsteward.ops.explain import parse_subject

_KINDS = (PODS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS)


async def pods_of(client: Client, words: list[str], namespace: str) -> list[Pod]:
    """Return the active pods of a pod's or a long-running workload's name. There is one at least."""
    kind, name = parse_subject(words, verb="restart", among=_KINDS)
    subject = f"{kind.kind.lower()}/{name}"
    if (
        found := await client.find(kind.at(namespace, name), Pod if kind == PODS else Object)
    ) is None:
        raise Problem(f"there is no {subject} in the namespace {namespace}; name another with -n")
    pods = [found] if isinstance(found, Pod) else []
    if not pods:
        owners = {found.uid}
        if kind == DEPLOYMENTS:
            children = await client.list_all(REPLICA_SETS.at(namespace), Object)
            owners = {c.uid for c in children if c.controller and c.controller.uid == found.uid}
        listed = await client.list_all(PODS.at(namespace), Pod)
        pods = [pod for pod in listed if pod.controller and pod.controller.uid in owners]
    if not (pods := [pod for pod in pods if pod.active]):
        raise Problem(f"{subject} has no pod that runs")
    return sorted(pods, key=lambda pod: (pod.ready, pod.name))  # An unready one costs nothing.
