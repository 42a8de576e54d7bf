"""Writes the chart's admission rules from the code that `podsteward run` uses: `make chart`.

A template cannot call Python. So each rule is written once for every setting that changes its
shape, with blanks for the settings that are only filled in.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec
import yaml

from podsteward.app import manifests, near_misses, wiring
from podsteward.app.cert_targets import SERVICE
from podsteward.app.config import SYSTEM_NAMESPACES, Config
from podsteward.app.values_schema import values_schema
from podsteward.core.hooks import MUTATE, Hook
from podsteward.core.objects import Json
from podsteward.features.drain.settings import DrainSettings
from podsteward.features.gang.settings import GangSettings
from podsteward.features.mesh.hooks import INJECT
from podsteward.features.mesh.settings import MeshSettings

_HOLDS: tuple[Literal["gate", "deny", "strict"], ...] = ("gate", "deny", "strict")
_DECISIVE = (
    "mode namespaceModes hold schedulers evictions consulAddress defaultInject "
    "allowNamespaces denyNamespaces"
)


def _variants() -> Iterator[tuple[str, list[str], Config]]:
    """A feature, what must hold of the configuration, and a configuration of which it does."""
    for hold in _HOLDS:
        gang = GangSettings(hold=hold, schedulers=("@gang.schedulers@",))
        yield "gang", ["gang", f"gang.hold={hold}"], Config(gang=gang)
    for mode in ("enforce", "audit"):
        for by_default in (False, True):
            mesh = MeshSettings(
                consul_address="any",
                mode=mode,
                default_inject=by_default,
                allow_namespaces=("@mesh.allowNamespaces@",),
                deny_namespaces=("@mesh.denyNamespaces@",),
            )
            when = [f"mesh {mode}", f"mesh.defaultInject={json.dumps(by_default)}"]
            yield "mesh", when, Config(mesh=mesh)
    yield "liveness", ["liveness"], Config()
    for evictions in (True, False):
        when = ["drain", f"drain.evictions={json.dumps(evictions)}"]
        yield "drain", when, Config(drain=DrainSettings(evictions=evictions))


def _id(hook: Hook) -> str:
    return f"{hook.name}{hook.path}"


def admission_source() -> Json:
    conditions = [
        (when, hook, wiring.in_mode(hook, cel, f"@{feature}.mode@"))
        for feature, when, config in _variants()
        for hook, cel in wiring.feature_hooks(config)[feature]
    ]
    conditions.append((["any feature"], *near_misses.HOOK))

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
            for kind, name, path in manifests.CONFIGURATIONS
        ],
        "guards": {
            "whileDrainEnforces": guards(Config()),
            "otherwise": guards(Config(drain=DrainSettings(mode="off"))),
        },
    }


def generated_files() -> dict[str, str]:
    plain = json.loads(json.dumps(admission_source()))
    rules = yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, width=100_000)
    return {
        "files/admission.yaml": f"# `make chart` writes this from the features' hooks.py.\n{rules}",
        "values.schema.json": json.dumps(values_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, text in generated_files().items():
        Path(sys.argv[1], name).write_text(text)
