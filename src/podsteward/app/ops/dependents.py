"""The workloads whose running pods still need us, and replacing those pods."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from podsteward.core.objects import Object, timestamp
from podsteward.core.pod import Pod
from podsteward.features.liveness.rules.probe import has_stored_probes
from podsteward.features.mesh.rules.member import injected_by_us
from podsteward.kube.client import Client
from podsteward.kube.errors import NotFound
from podsteward.kube.resources import DAEMON_SETS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS
from podsteward.runtime import clock

PROBES, MESH = "liveness probes", "mesh"
_ROLLS = {each.kind.lower(): each for each in (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS)}


@dataclass(slots=True)
class Dependent:
    namespace: str
    kind: str
    name: str
    pods: int = 0
    would_lose: list[str] = field(default_factory=list)

    @property
    def can_roll(self) -> bool:
        return self.kind in _ROLLS

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


async def find_dependents(client: Client, pods: Iterable[Pod]) -> list[Dependent]:
    needy = [(pod, needs) for pod in pods if (needs := _needs(pod))]
    sets = await client.list_all(REPLICA_SETS.at(), Object) if needy else []
    above = {each.uid: each.controller for each in sets}
    found: dict[tuple[str, str, str], Dependent] = {}
    for pod, needs in needy:
        owner = pod.controller and (above.get(pod.controller.uid) or pod.controller)
        kind, name = (owner.kind.lower(), owner.name) if owner else ("pod", pod.name)
        if owner and kind in _ROLLS and owner.api_version != "apps/v1":
            kind = f"{kind}.{owner.api_version.partition('/')[0]}"  # Kruise has namesakes.
        key = (pod.namespace, kind, name)
        dependent = found.setdefault(key, Dependent(*key))
        dependent.pods += 1
        dependent.would_lose = sorted({*dependent.would_lose, *needs})
    return [found[key] for key in sorted(found)]


def _needs(pod: Pod) -> list[str]:
    """A terminating pod is not probed, but it is in Consul until it is gone."""
    probes = [PROBES] if pod.active and has_stored_probes(pod) else []
    return [*probes, MESH] if injected_by_us(pod) and not pod.finished else probes


async def roll(client: Client, dependent: Dependent) -> None:
    """As `kubectl rollout restart` does."""
    stamp = {"annotations": {"kubectl.kubernetes.io/restartedAt": timestamp(clock.now())}}
    with suppress(NotFound):
        path = _ROLLS[dependent.kind].at(dependent.namespace, dependent.name)
        await client.patch(path, {"spec": {"template": {"metadata": stamp}}})
