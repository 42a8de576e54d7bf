"""Writes the chart's admission rules, rights and schema from the code: `make chart`.

A template cannot call Python. So each rule is written once for every setting that changes its
shape, with blanks for the settings that are only filled in.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
import yaml

from podsteward import __version__
from podsteward.core.declarations import Role
from podsteward.core.hooks import MUTATE, Hook
from podsteward.core.objects import Json
from podsteward.core.settings import FeatureSettings
from podsteward.core.trust import SERVICE
from podsteward.features.drain.settings import DrainSettings
from podsteward.features.gang.settings import GangSettings
from podsteward.features.mesh.hooks import INJECT
from podsteward.features.mesh.settings import MeshSettings
from podsteward.kube import own_objects
from podsteward.manager import admission, manifests, near_misses
from podsteward.manager.config import SYSTEM_NAMESPACES, Config, amend
from podsteward.manager.features import FEATURES
from podsteward.manager.rights import rights
from podsteward.runtime.feature import Feature
from podsteward_tools.values_schema import values_schema

_HOLDS: tuple[Literal["gate", "deny", "strict"], ...] = ("gate", "deny", "strict")
_DECISIVE = (
    "mode namespaceModes hold schedulers evictions consulAddress defaultInject "
    "allowNamespaces denyNamespaces"
)


def _variants(feature: Feature[Any]) -> Iterator[tuple[list[str], FeatureSettings]]:
    """Yield what must hold of the configuration, with settings of which it does.

    A feature whose hooks depend on its mode alone needs no case here.
    """
    match feature.name:
        case "gang":
            for hold in _HOLDS:
                gang = GangSettings(hold=hold, schedulers=("@gang.schedulers@",))
                yield ["gang", f"gang.hold={hold}"], gang
        case "mesh":
            for mode in ("enforce", "audit"):
                for by_default in (False, True):
                    mesh = MeshSettings(
                        consul_address="any",
                        mode=mode,
                        default_inject=by_default,
                        allow_namespaces=("@mesh.allowNamespaces@",),
                        deny_namespaces=("@mesh.denyNamespaces@",),
                    )
                    yield [f"mesh {mode}", f"mesh.defaultInject={json.dumps(by_default)}"], mesh
        case "drain":
            for evictions in (True, False):
                when = ["drain", f"drain.evictions={json.dumps(evictions)}"]
                yield when, DrainSettings(evictions=evictions)
        case name:
            yield [name], feature.settings()


def _id(hook: Hook) -> str:
    return f"{hook.name}{hook.path}"


def admission_source() -> Json:
    conditions = [
        (when, hook, admission.in_mode(hook, cel, f"@{feature.name}.mode@"))
        for feature in FEATURES
        for when, settings in _variants(feature)
        for hook, cel in feature.hooks(settings)
    ]
    for each in (near_misses.hook(), near_misses.namespace_hook()):
        conditions.append((["any feature"], *each))

    def described(hook: Hook) -> Json:
        entry = manifests.selective_webhook(
            hook, "", [], lambda path: {"service": {"name": SERVICE, "path": path}}
        )
        return {"id": _id(hook), "entry": entry} | (
            {"unless": _id(INJECT)} if hook == MUTATE else {}
        )

    def guards(config: Config) -> list[Json]:
        return [body for _, body in manifests.guard_policies(config)]

    hooks = sorted({hook for _, hook, _ in conditions}, key=lambda hook: hook.name)
    return {
        "defaults": {
            name: {k: v for k, v in msgspec.to_builtins(settings).items() if k in _DECISIVE.split()}
            for name, settings in Config().features.items()
        },
        "schedulers": {hold: GangSettings(hold=hold).scheduler_names for hold in _HOLDS},
        "systemNamespaces": SYSTEM_NAMESPACES,
        "conditions": [
            {"when": when, "hook": _id(hook), "cel": cel} for when, hook, cel in conditions
        ],
        "configurations": [
            {
                "manifest": manifests.named(kind, name)[1],
                "hooks": [described(hook) for hook in hooks if hook.path == path],
            }
            for kind, name, path in own_objects.CONFIGURATIONS
        ],
        "guards": {
            "whileDrainEnforces": guards(Config()),
            "otherwise": guards(amend(Config(), {"drain": {"mode": "off"}}, source="")),
        },
    }


def roles() -> str:
    lines = [
        "# `make chart` writes this from the rights that the manager and the features declare.",
        "# The resources under podsteward.io do not exist: the guards ask who holds `write` on them.",
    ]
    for role in get_args(Role):
        lines.append(f"{role}:")
        for scope, own in (("cluster", False), ("namespace", True)):
            lines.append(f"  {scope}:")
            for right in (r for r in rights() if (r.role, r.own_namespace) == (role, own)):
                rule = {"apiGroups": [right.group], "resources": right.resources.split()}
                rule |= {"resourceNames": right.names.split()} if right.names else {}
                rule |= {"verbs": right.verbs.split()}
                lines += [f"    # {right.why}.", f"    - {json.dumps(rule)}"]
    return "\n".join(lines) + "\n"


def description() -> str:
    return f"""\
# `make chart` writes this, so that the chart has the package's version.
apiVersion: v2
name: podsteward
description: Gang admission, a Consul mesh, budgeted liveness restarts and graceful drains for pods
type: application
version: {__version__}
appVersion: "{__version__}"
kubeVersion: ">=1.30.0-0"
"""


def generated_files() -> dict[str, str]:
    plain = json.loads(json.dumps(admission_source()))
    rules = yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, width=100_000)
    return {
        "files/admission.yaml": f"# `make chart` writes this from the features' hooks.py.\n{rules}",
        "Chart.yaml": description(),
        "files/roles.yaml": roles(),
        "values.schema.json": json.dumps(values_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, text in generated_files().items():
        Path(sys.argv[1], name).write_text(text)
