"""The table of old names. Each one that a release had still works, with a DeprecationWarning.

Paths are relative to `podsteward`, except those of `podsteward_tools`.
"""

_FEATURES = ("gang", "mesh", "liveness", "drain")
_ADAPTERS = "deprecated.adapters"

# From an old module to the one that took its place. None marks a package with nothing of its own.
MODULES: dict[str, str | None] = {
    "app": None,
    "app.ops": None,
    **{f"app.{m}": f"manager.{m}" for m in ("canaries", "config", "install", "manifests")},
    **{f"app.{m}": f"manager.{m}" for m in ("near_misses", "roles")},
    **{f"app.ops.{m}": f"ops.{m}" for m in ("check", "dependents", "explain", "status")},
    **{f"app.ops.{m}": f"ops.{m}" for m in ("timeline", "uninstall")},
    **{f"features.{f}.rules.account": f"features.{f}.rules.status" for f in _FEATURES},
    "app.caches": _ADAPTERS,
    "app.cert_targets": "certs.targets",
    "app.certs": "certs.manager",
    "app.chart": "podsteward_tools.chart",
    "app.node": _ADAPTERS,
    "app.ops.chores": _ADAPTERS,
    "app.ops.facts": _ADAPTERS,
    "app.ops.home": "ops.installed_config",
    "app.ops.rehearsal": "ops.dry_run",
    "app.preview": "ops.preview",
    "app.process": "runtime.process",
    "app.values_schema": "podsteward_tools.values_schema",
    "app.wiring": "manager.admission",
    "core.account": "core.status",
    "features.drain.namesakes": "features.drain.recently_evicted",
    "features.drain.rehearsals": "features.drain.dry_runs",
    "features.drain.rules.farewell": "features.drain.rules.cleanup",
    "features.gang.presence": "features.gang.volcano",
    "features.gang.refusals": "features.gang.group_backoff",
    "features.gang.roster": "features.gang.gang_index",
    "features.gang.rules.muster": "features.gang.rules.min_member",
    "features.gang.rules.room": "features.gang.rules.capacity",
    "features.liveness.agent.cri": "kube.cri",
    "features.liveness.agent.load": "features.liveness.agent.local_faults",
    "features.liveness.agent.messages": "kube.grpc_messages",
    "features.liveness.agent.solitude": "features.liveness.agent.leaderless",
    "features.mesh.ghosts": "features.mesh.orphans",
    "runtime.pki": "certs.pki",
    "runtime.rotation": "certs.rotation",
    "runtime.writes": "runtime.expectations",
}

# By old module: from an old name to `name` in that module's successor, or to `module:name`.
NAMES: dict[str, dict[str, str]] = {
    "app.config": {"MeshSettings": "features.mesh.settings:MeshSettings"},
    "app.manifests": {
        name: f"kube.own_objects:{name}" for name in ("MUTATING_NAME", "VALIDATING_NAME")
    },
    "app.near_misses": {"HOOK": f"{_ADAPTERS}:NEAR_MISS_HOOK"},
    "app.ops.chores": {"Chore": "runtime.feature:CleanupStep"},
    "app.ops.dependents": {
        name: f"{_ADAPTERS}:{name}" for name in ("find_dependents", "PROBES", "MESH", "READINESS")
    },
    "app.ops.home": {"Home": "InstalledConfig", "find_home": "find_installed_config"},
    "app.ops.rehearsal": {"Outcome": "runtime.feature:Finding", "rehearse": "dry_run"},
    "app.wiring": {
        name: f"{_ADAPTERS}:{name}"
        for name in (
            "feature_hooks",
            "live_pipeline",
            "offline_pipeline",
            "run_controllers",
            "watch_for_controllers",
        )
    },
    "cli.console": {"Operator": "OpsCommands"},
    "cli.ops": {"Category": f"{_ADAPTERS}:Category"},
    "cli.roles": {"agent": "cli.liveness:agent"},
    "core.account": {"Account": "FeatureStatus"},
    "core.documents": {"spell": "field_path"},
    "core.hooks": {"holds": "caller_may_write"},
    "core.placement": {"repels": "is_untolerated"},
    "core.settings": {"Modal": "FeatureSettings"},
    "core.workload": {"share": "int_or_percent"},
    **{f"features.{f}.rules.account": {"account_of": "status_of"} for f in _FEATURES[1:]},
    "features.drain.kusionstack": {
        "is_operators": "has_kusionstack_webhook",
        "operator_runs": f"{_ADAPTERS}:operator_runs",
    },
    "features.drain.namesakes": {"Namesakes": "RecentlyEvicted"},
    "features.drain.rehearsals": {"Rehearsals": "DryRunCache"},
    "features.drain.rules.farewell": {"farewell": "cleanup_task", "plan_farewell": "plan_cleanup"},
    "features.drain.rules.mark": {"is_pin": "has_drain_cost"},
    "features.drain.rules.progress": {"protectors": "protection_finalizers"},
    "features.gang.presence": {"Presence": "VolcanoDetector"},
    "features.gang.refusals": {"Refusals": "GroupBackoff", "REST": f"{_ADAPTERS}:REST"},
    "features.gang.roster": {"Roster": "GangIndex"},
    "features.gang.rules.account": {
        "account_of": "status_of",
        "account_of_group": "status_of_group",
    },
    "features.gang.rules.admit": {
        "TO_CREATE": "features.gang.rules.reservations:TO_CREATE",
        "TO_SCHEDULE": "features.gang.rules.reservations:TO_SCHEDULE",
        "WAITING_FOR_TURN": "features.gang.rules.reasons:WAITING_FOR_TURN",
    },
    "features.gang.rules.gang": {
        name: f"features.gang.rules.owner:{name}" for name in ("Owner", "owned_by")
    },
    "features.gang.rules.lifecycle": {"Ruling": "GroupDecision", "back_in_line": "requeue"},
    "features.gang.rules.room": {"Room": "NodeCapacity"},
    "features.gang.rules.starvation": {"Kept": "StarvationReservations"},
    "features.liveness.agent.solitude": {"Solitude": "LeaderlessFallback"},
    "features.liveness.agent.worker": {"Tools": "WorkerServices"},
    "features.mesh.connect_init": {"Whereabouts": "PodIdentity"},
    "features.mesh.ghosts": {"Departures": "PodLookup", "Ghosts": "OrphanCollector"},
    "features.mesh.rules.entries": {"Holdings": "Registrations"},
    "features.mesh.rules.health": {
        "holding": "hold_annotations",
        "may_stand_in": "may_stay_passing",
    },
    "features.mesh.rules.member": {"account_of": "service_account_of"},
    "features.mesh.rules.proxies": {"reaches": "supports_upstream"},
    "features.mesh.rules.support": {"leftovers": "unread_warnings"},
    "runtime.connection": {"Host": "ServerState"},
    "runtime.memory": {"give_back": "trim_heap"},
    "runtime.writes": {"UnseenWrites": "Expectations"},
}

# By today's class: from an old attribute to today's, or to a `module:function` that is the method.
ATTRIBUTES: dict[str, dict[str, str]] = {
    "cli.render:Screen": {"farewell": "uninstalled", "ways_on": "recovery_steps"},
    "core.objects:Object": {"unchanged": "preconditions"},
    "core.review:Request": {"rehearsal": "is_dry_run"},
    "features.drain.dry_runs:DryRunCache": {"rehearse": "dry_run"},
    "features.gang.rules.admit:Outcome": {"rulings": "decisions"},
    "features.gang.rules.gang:Gang": {
        "imagined": "assumed",
        "is_service": "is_long_running",
        "unborn": "uncreated",
    },
    "features.liveness.agent.worker:WorkerServices": {"solitude": "leaderless"},
    "kube.client:Client": {"rehearse": "dry_run"},
    "manager.install:Installation": {
        "enter": "install",
        "leave": "uninstall",
        "stay": "keep_installed",
    },
    "ops.explain:Finding": {"account": "status"},
    "ops.status:Wait": {"account": "status"},
    "runtime.store:Store": {"borrowed": f"{_ADAPTERS}:borrowed"},
    "runtime.workloads:Workloads": {"informers": "stores"},
}

# By today's function: from an old keyword to today's. None marks one that is no longer needed.
KEYWORDS: dict[str, dict[str, str | None]] = {
    "features.drain.rules.cleanup:cleanup_task": {"tended": "leader_stays"},
    "features.drain.rules.cleanup:plan_cleanup": {"hurry": "overdue"},
    "features.gang.controller:GangController.__init__": {"presence": "volcano"},
    "features.gang.effects:Effects.__init__": {"workloads": None},
    "features.gang.groups:GroupKeeper.__init__": {
        "refusals": "backoff",
        "roster": "index",
        "workloads": None,
    },
    "features.gang.rules.admit:Outcome.__init__": {"rulings": "decisions"},
    "features.gang.rules.lifecycle:yield_quota": {"ruling": "decision"},
    "features.gang.rules.limits:Limits.charge": {"unborn": "uncreated"},
    "features.gang.rules.limits:Limits.quota_shortage": {"unborn": "uncreated"},
    "features.gang.rules.report:group_patch": {"ruling": "decision"},
    "features.gang.stage:GangStage.__init__": {"presence": "volcano"},
    "features.gang.volcano:VolcanoDetector.__init__": {"client": "cluster"},
    "features.liveness.agent.worker:Worker.__init__": {"tools": "services"},
    "features.liveness.agent.worker:WorkerServices.__init__": {"solitude": "leaderless"},
    "features.mesh.registrar:Registrar.__init__": {"ghosts": "orphans"},
    "ops.explain:Finding.__init__": {"account": "status"},
    "ops.status:Wait.__init__": {"account": "status"},
    "ops.status:waits": {"facts": "reader"},
    "runtime.connection:Connection.__init__": {"host": "server"},
    "runtime.workloads:Workloads.__init__": {"client": "cluster"},
}
