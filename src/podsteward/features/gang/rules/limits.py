"""Queue capability and ResourceQuota."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from podsteward.core.quantity import BadQuantity, amounts
from podsteward.core.text import quoted
from podsteward.features.gang.rules.min_member import Wait
from podsteward.features.gang.rules.objects import Queue, ResourceQuota
from podsteward.features.gang.rules.shape import Shape, Usage
from podsteward.features.gang.rules.shares import Terms, readable_terms
from podsteward.features.gang.rules.shortage import needs_text


class Limits:
    """Limits holds what queues and namespaces have left, as one pass gives it away."""

    def __init__(self, queues: Iterable[Queue], quotas: Iterable[ResourceQuota]) -> None:
        self.queues = {"default": Queue()} | {queue.name: queue for queue in queues}
        self.terms = readable_terms(self.queues)
        self._guaranteed = {name: t.guarantee for name, t in self.terms.items() if t.guarantee}
        self.allocated: dict[str, Usage] = defaultdict(Counter)  # By queue.
        self._promised: dict[str, Usage] = defaultdict(Counter)  # By namespace, in quota's terms.
        self._quotas: dict[str, list[ResourceQuota]] = defaultdict(list)
        for quota in quotas:
            if not quota.spec.scopes and quota.spec.scope_selector is None:
                self._quotas[quota.namespace].append(quota)

    def charge(
        self, queue: str, usage: Usage, namespace: str, uncreated: Mapping[Shape, int]
    ) -> None:
        self.allocated[queue].update(usage)
        if uncreated:
            self._promised[namespace].update(_quota_usage(uncreated))

    def guaranteed_to_others(self, queue: str) -> dict[str, Usage]:
        """Return, by queue, what the others are guaranteed and do not use. It is never lent."""
        others = ((name, each) for name, each in self._guaranteed.items() if name != queue)
        return {name: Counter(each) - self.allocated[name] for name, each in others}

    def queue_refusal(self, name: str, usage: Usage) -> Wait | None:
        """Return a refusal that no amount of waiting for other gangs would end, if there is one."""
        queue = self.queues.get(name)
        if queue is None:
            return Wait("QueueNotFound", f"Queue {quoted(name)} does not exist; create it", True)
        if queue.status.state not in ("", "Open"):
            return Wait("QueueClosed", f"Queue {name} is {queue.status.state}; open it", True)
        try:
            capability = (self.terms.get(name) or Terms.of(queue)).capability
        except BadQuantity as error:
            places = "its capability, deserved and guarantee"
            return Wait("Malformed", f"Queue {name}: {error}; check {places}", True)
        short = capability and _short(usage, capability, Counter(), "in all")
        return Wait("NeverFits", f"{short} in Queue {name}", True) if short else None

    def over_capability(self, name: str, usage: Usage, freed: Mapping[str, int] = {}) -> list[str]:
        """List the resources for which a queue has no room, even after it gets `freed` back."""
        used = self.allocated[name]
        return [
            resource
            for resource, most in self.terms[name].capability.items()
            if usage[resource] and usage[resource] > most - used[resource] + freed.get(resource, 0)
        ]

    def queue_shortage(self, name: str, usage: Usage) -> Wait | None:
        short = _short(usage, self.terms[name].capability, self.allocated[name], "free")
        return Wait("QueueFull", f"{short} in Queue {name}") if short else None

    def quota_shortage(
        self, namespace: str, uncreated: Mapping[Shape, int], *, without: Mapping[Shape, int] = {}
    ) -> Wait | None:
        """Say which quota has no room for the pods that are still to be created.

        Pods that exist, gated or not, have passed the quota already.
        """
        for quota in self._quotas.get(namespace, ()) if uncreated else ():
            hard, needs = amounts(quota.spec.hard), _quota_usage(uncreated)
            if short := _short(needs, hard, Counter(), "in all"):
                return Wait("NeverFits", f"{short} in ResourceQuota {quota.name}", True)
            used = Counter(amounts(quota.status.used)) + self._promised[namespace]
            used -= _quota_usage(without)
            if short := _short(needs, hard, used, "free"):
                return Wait("QuotaExceeded", f"{short} in ResourceQuota {quota.name}")
        return None


def _short(usage: Usage, limit: Mapping[str, int], used: Usage, word: str) -> str:
    return "; ".join(
        needs_text(name, usage[name], most - used[name], word)
        for name, most in limit.items()
        if usage[name] and usage[name] > most - used[name]
    )


def _quota_usage(shapes: Mapping[Shape, int]) -> Usage:
    usage: Usage = Counter()
    for shape, count in shapes.items():
        for name, number in shape.requests:
            for key in (name, "count/pods" if name == "pods" else f"requests.{name}"):
                usage[key] += number * count
        for name, number in shape.limits:
            usage[f"limits.{name}"] += number * count
    return usage
