"""The webhook configurations and the guard policies, from what the features ask for."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

from podsteward.core.hooks import MUTATE, DeleteGuard, Hook
from podsteward.core.objects import Json
from podsteward.kube.own_objects import CONFIGURATIONS
from podsteward.kube.resources import (
    POLICIES,
    POLICY_BINDINGS,
    Resource,
)
from podsteward.manager import admission
from podsteward.manager.config import Config

Manifest: TypeAlias = tuple[Resource, Json]
ClientConfig: TypeAlias = Callable[[str], Json]  # From a path to where the API server sends it.

LABELS = {"app.kubernetes.io/name": "podsteward"}
HOME = "podsteward.io/namespace"  # On the configurations: where commands find our own objects.
# AKS would else rewrite our namespace selectors, and fight whoever installed them.
AKS_OPT_OUT = {"admissions.enforcer/disabled": "true"}


def rule(operation: str, *resources: str, group: str = "") -> Json:
    return {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "operations": operation.split(),
        "resources": resources,
    }


def webhook(hook: Hook, client_config: ClientConfig) -> Json:
    return {
        "name": f"{hook.name}.podsteward.io",
        "clientConfig": client_config(hook.path),
        "rules": [rule(hook.operation, hook.resource, group=hook.group)],
        "admissionReviewVersions": ["v1"],
        "failurePolicy": "Fail" if hook.fails_closed else "Ignore",
        "sideEffects": "NoneOnDryRun" if hook.writes else "None",
        "timeoutSeconds": hook.timeout_seconds,
    }


def webhook_configurations(
    config: Config, client_config: ClientConfig, *, secret_path: str = ""
) -> list[Manifest]:
    """Return the two configurations. Hooks that have side effects are called at `secret_path`."""
    conditions: dict[Hook, list[str]] = defaultdict(list)
    for hook, condition in admission.hooks(config):
        conditions[hook].append(f"({condition})")
    selects = {hook: " || ".join(alternatives) for hook, alternatives in conditions.items()}
    for closed in [hook for hook in selects if hook.fails_closed and MUTATE in selects]:
        # One call runs every feature, so a pod that takes this hook needs no second.
        selects[MUTATE] = f"({selects[MUTATE]}) && !({selects[closed]})"
    entries = {
        hook: selective_webhook(hook, selects[hook], config.exempt, client_config)
        for hook in sorted(selects, key=lambda hook: hook.name)
    }
    for hook in (each for each in entries if each.writes and secret_path):
        entries[hook]["clientConfig"] = client_config(secret_path)
    return [
        named(kind, name, webhooks=[entry for hook, entry in entries.items() if hook.path == path])
        for kind, name, path in CONFIGURATIONS
    ]


def selective_webhook(
    hook: Hook, condition: str, exempt: object, client_config: ClientConfig
) -> Json:
    outside = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": exempt}
    selector: Json = {"matchExpressions": [outside]}
    if hook.namespace_value is None:
        selector["matchExpressions"].append({"key": hook.namespace_label, "operator": "Exists"})
    elif hook.namespace_label:
        selector["matchLabels"] = {hook.namespace_label: hook.namespace_value}
    entry = webhook(hook, client_config) | {
        "namespaceSelector": selector,
        "matchConditions": [{"name": "opted-in", "expression": condition}],
    }
    return entry | {"reinvocationPolicy": "IfNeeded"} if hook.path == "/mutate" else entry


def named(resource: Resource, name: str, **fields: object) -> Manifest:
    return resource, resource.manifest({"name": name, "labels": LABELS}, **fields)


def policy(name: str, spec: Json) -> list[Manifest]:
    binding: Json = {"policyName": name, "validationActions": ["Deny"]}
    if "paramKind" in spec:  # Every such object in the request's namespace.
        binding["paramRef"] = {"selector": {}, "parameterNotFoundAction": "Allow"}
    return [named(POLICIES, name, spec=spec), named(POLICY_BINDINGS, name, spec=binding)]


def guard_policies(config: Config) -> list[Manifest]:
    manifests = []
    for guard in admission.guards(config):
        spec = _on_deletes(guard.label) if isinstance(guard, DeleteGuard) else _on_metadata()
        spec["validations"] = [
            {"expression": cel, "message": message, "reason": "Forbidden"}
            for cel, message in guard.checks
        ]
        manifests += policy(f"podsteward-{guard.name}", spec)
    return manifests


def _on_deletes(label: str) -> Json:
    return {
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": "apps/v1", "kind": "StatefulSet"},
        "matchConstraints": {
            "resourceRules": [rule("DELETE", "pods")],
            "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]},
        },
    }


def _on_metadata() -> Json:
    def now(section: str) -> str:
        return f"object.metadata.?{section}.orValue({{}})"

    def before(section: str) -> str:
        return f"(oldObject == null ? {{}} : oldObject.metadata.?{section}.orValue({{}}))"

    def changed(new: str, old: str) -> str:
        return (
            f"{new}.filter(key, !(key in {old}) || {old}[key] != {new}[key]) + "
            f"{old}.filter(key, !(key in {new}))"
        )

    variables = {
        "after": now("annotations"),
        "before": before("annotations"),
        "labelsAfter": now("labels"),
        "labelsBefore": before("labels"),
        "annotations": changed("variables.after", "variables.before"),
        "labels": changed("variables.labelsAfter", "variables.labelsBefore"),
    }
    differs = " || ".join(f"{now(each)} != {before(each)}" for each in ("labels", "annotations"))
    return {
        "failurePolicy": "Fail",
        # A status update can change metadata too, and a Binding's is copied onto its pod. CREATE
        # needs no guard: every record names the pod's UID, which nobody knows beforehand.
        "matchConstraints": {
            "resourceRules": [
                rule("UPDATE", "pods", "pods/status"),
                rule("CREATE", "pods/binding", "bindings"),
            ]
        },
        "matchConditions": [{"name": "metadata-changes", "expression": differs}],
        "variables": [{"name": name, "expression": cel} for name, cel in variables.items()],
    }
