"""Whether somebody else's webhook judges a request beside us.

The API server calls validating webhooks side by side, so we never hear the others' answers.
Mutating webhooks and admission policies come before them, and a request that one of those refuses
does not reach us.
"""

from collections.abc import Iterable

from podsteward.core.objects import Object, View
from podsteward.core.pod import Pod
from podsteward.core.review import Request
from podsteward.core.selector import LabelSelector

# Its mutating webhook would not do: resourceconsist, a balancer that works with us, has that too.
_KUSIONSTACK = "validating-pod.apps.kusionstack.io"


class _Rule(View, frozen=True):
    operations: tuple[str, ...] = ()
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()

    def covers(self, operation: str, subresource: str) -> bool:
        named = (each.partition("/") for each in self.resources)
        return (
            not {"*", operation}.isdisjoint(self.operations)
            and not {"*", ""}.isdisjoint(self.api_groups)
            and any(kind in ("*", "pods") and part in ("*", subresource) for kind, _, part in named)
        )


class _Webhook(View, frozen=True):
    name: str = ""
    rules: tuple[_Rule, ...] = ()
    namespace_selector: LabelSelector | None = None
    object_selector: LabelSelector | None = None


class WebhookConfiguration(Object, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()


def kusionstack_runs(configurations: Iterable[WebhookConfiguration]) -> bool:
    return any(hook.name == _KUSIONSTACK for each in configurations for hook in each.webhooks)


def is_contested(
    pod: Pod, request: Request, namespace: Object | None, others: Iterable[WebhookConfiguration]
) -> bool:
    """Return whether another webhook could refuse this request.

    Only the API server evaluates `matchConditions`, so we take them to hold.
    """
    selected = (request.object or Pod()) if request.evicts else pod
    return any(
        any(rule.covers(request.operation, request.sub_resource) for rule in hook.rules)
        and (namespace is None or _selects(hook.namespace_selector, namespace))
        and _selects(hook.object_selector, selected)
        for each in others
        for hook in each.webhooks
        if not hook.name.endswith(".podsteward.io")
    )


def _selects(selector: LabelSelector | None, holder: Object) -> bool:
    return selector is None or selector.matches(holder.labels)
