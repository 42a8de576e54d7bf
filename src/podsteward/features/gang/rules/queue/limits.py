"""Queue capability and ResourceQuota."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from podsteward.core.devices import CLASS_PREFIX
from podsteward.core.quantity import amounts
from podsteward.core.text import quoted, some_of
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import ResourceQuota, Wait
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.time_limit import asked_limit, seconds_in
from podsteward.features.gang.rules.queue.tree import QueueTree
from podsteward.scheduling.requests import Shape, Usage
from podsteward.scheduling.shortage import needs_text

_DEVICES = ".deviceclass.resource.k8s.io/devices"


class Limits:
    """Limits holds what queues and namespaces have left, as one pass gives it away."""

    def __init__(
        self, tree: QueueTree, quotas: Iterable[ResourceQuota], tenants: Mapping[str, str] = {}
    ) -> None:
        self._tenants, self._reserved = tenants, set(tenants.values())
        self.tree, self.queues, self.terms = tree, tree.queues, tree.terms
        # Those with a guarantee, or with one below them, children first.
        lines = {each for name, t in tree.terms.items() if t.guarantee for each in tree.line(name)}
        self._guaranteed = sorted(lines, key=lambda name: (-len(tree.line(name)), name))
        self.allocated: dict[str, Usage] = defaultdict(Counter)  # By queue, with its children's.
        self._promised: dict[str, Usage] = defaultdict(Counter)  # By namespace, in quota's terms.
        self._quotas: dict[str, list[ResourceQuota]] = defaultdict(list)
        for quota in quotas:
            if not quota.spec.scopes and quota.spec.scope_selector is None:
                self._quotas[quota.namespace].append(quota)

    def charge(
        self, queue: str, usage: Usage, namespace: str, uncreated: Mapping[Shape, int]
    ) -> None:
        for each in self.tree.line(queue):
            self.allocated[each].update(usage)
        if uncreated:
            self._promised[namespace].update(_quota_usage(uncreated))

    def by_queue(self, usages: Iterable[tuple[str, Usage]]) -> dict[str, Usage]:
        """Add up what is charged to some queues, for each of them and for those above."""
        totals: dict[str, Usage] = defaultdict(Counter)
        for queue, usage in usages:
            for each in self.tree.line(queue):
                totals[each].update(usage)
        return totals

    def guaranteed_to_others(
        self, queue: str, returned: Mapping[str, Usage] = {}
    ) -> dict[str, Usage]:
        """Return, by queue, what the others are guaranteed and do not use. It is never lent.

        A parent's entry is what is left of its own beyond its children's.
        """
        unused: dict[str, Usage] = {}
        below: dict[str, Usage] = defaultdict(Counter)
        for name in (each for each in self._guaranteed if each not in self.tree.line(queue)):
            use = self.allocated[name] - returned.get(name, Counter())
            unused[name] = Counter(self.terms[name].guarantee) - use - below[name]
            for parent in self.tree.line(name)[1:]:
                below[parent] += unused[name]
        return unused

    def is_guaranteed(self, queue: str, usage: Usage) -> bool:
        """Return whether a queue could take so much more by its guarantee, of all that it names."""
        guarantee, used = self.terms[queue].guarantee, self.allocated[queue]
        within = [used[name] + usage[name] <= n for name, n in guarantee.items() if usage[name]]
        return bool(within) and all(within)

    def forbidden(self, queue: str, namespace: str) -> Wait | None:
        own, line = self._tenants.get(namespace), self.tree.line(queue)
        if queue in self.tree.faults:
            return None  # That is what its gangs should hear.
        if own not in (None, *line):
            message = f"its namespace may use only Queue {own} and its children; name one, or none"
        elif own is None and (bound := [each for each in line if each in self._reserved]):
            message = f"Queue {queue} is only for namespaces with the label {keys.QUEUE}={bound[0]}"
        elif (children := self.tree.children.get(queue)) and queue not in (own, "default"):
            message = (
                f"Queue {queue} has children, and takes no gang; name one: {some_of(children)}"
            )
        else:
            return None
        return Wait("QueueForbidden", message, needs_a_person=True)

    def queue_refusal(self, name: str, usage: Usage) -> Wait | None:
        """Return a refusal that no amount of waiting for other gangs would end, if there is one."""
        if name not in self.queues:
            return Wait("QueueNotFound", f"Queue {quoted(name)} does not exist; create it", True)
        for each in self.tree.line(name):
            if (state := self.queues[each].status.state) not in ("", "Open"):
                return Wait("QueueClosed", f"Queue {each} is {state}; open it", True)
            if fault := self.tree.faults.get(each):
                return fault
            capability = self.terms[each].capability
            if short := capability and _short(usage, capability, Counter(), "in all"):
                return Wait("NeverFits", f"{short} in Queue {each}", True)
        return None

    def time_limit(self, gang: Gang) -> int | None:
        return seconds_in(asked_limit(gang)) or self.tree.max_runtime(gang.queue)

    def time_refusal(self, gang: Gang) -> Wait | None:
        """Refuse a limit that cannot be kept. To shorten it would stop the gang before it expects that."""
        if not (text := asked_limit(gang)):
            return None
        if (seconds := seconds_in(text)) is None:
            why = f"{keys.MAX_RUNTIME} is {quoted(text)}; write a number of seconds, up to a year"
            return Wait("BadTimeLimit", why, True)
        if seconds > (most := self.tree.max_runtime(gang.queue) or seconds):
            why = (
                f"asks to run for {seconds} s, and Queue {gang.queue} allows {most} s; ask for less"
            )
            return Wait("BadTimeLimit", why, True)
        return None

    def over_capability(
        self, name: str, usage: Usage, returned: Mapping[str, Usage] = {}
    ) -> dict[str, str]:
        """Return the resources for which a queue has no room, each with the queue that is full.

        `returned` is what queues get back first, as `by_queue` gives it.
        """
        return {
            resource: queue
            for queue, used in self._counted_against(name, returned)
            for resource, most in self.terms[queue].capability.items()
            if usage[resource] and usage[resource] > most - used[resource]
        }

    def queue_shortage(self, name: str, usage: Usage) -> Wait | None:
        for queue, used in self._counted_against(name, {}):
            if short := _short(usage, self.terms[queue].capability, used, "free"):
                return Wait("QueueFull", f"{short} in Queue {queue}")
        return None

    def _counted_against(
        self, name: str, returned: Mapping[str, Usage]
    ) -> Iterator[tuple[str, Usage]]:
        """Yield each capability on a queue's line, with what is used of it or guaranteed to others."""
        for queue in (each for each in self.tree.line(name) if self.terms[each].capability):
            used = self.allocated[queue].copy()
            used.subtract(returned.get(queue, ()))
            others = (
                self.guaranteed_to_others(name, returned) if self.tree.children.get(queue) else {}
            )
            yield (
                queue,
                sum((n for each, n in others.items() if queue in self.tree.line(each)), used),
            )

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
            if name.startswith(CLASS_PREFIX):
                usage[f"{name.removeprefix(CLASS_PREFIX)}{_DEVICES}"] += number * count
        for name, number in shape.limits:
            usage[f"limits.{name}"] += number * count
    return usage
