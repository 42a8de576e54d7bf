"""Builders for the unit tier."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonpatch
import msgspec

from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.review import decode_review
from podsteward.manager.admission import build_pipeline
from podsteward.manager.config import config_type
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.store import Store
from podsteward.workloads.kinds import KINDS, REPLICA_SET

DATA = Path(__file__).parents[1] / "data"
NOW = datetime(2030, 1, 1, tzinfo=UTC)


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def view(kind, value):
    return msgspec.json.decode(msgspec.json.encode(value), type=kind)


def kind_named(name):
    return next((each for each in KINDS.values() if each.name == name), None)


def owner(kind, uid="owner", api_version=""):
    api_version = api_version or (kind_named(kind) or REPLICA_SET).api_version
    return [{"apiVersion": api_version, "kind": kind, "name": uid, "uid": uid, "controller": True}]


def condition(kind, status, seconds=-100, reason=""):
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "lastTransitionTime": timestamp(at(seconds)),
    }


def pod(name="p", *, spec=None, status=None, kind=Pod, **metadata):
    identity = {
        "name": name,
        "namespace": "ns",
        "uid": name,
        "resourceVersion": "1",
        "creationTimestamp": at(-1000),
    }
    return view(kind, {"metadata": identity | metadata, "spec": spec or {}, "status": status or {}})


def merge(old, new):
    """Apply a JSON merge patch."""
    if not isinstance(new, dict):
        return new
    old = old if isinstance(old, dict) else {}
    return {
        k: merge(old.get(k), new[k]) if k in new else old[k]
        for k in old | new
        if new.get(k, 0) is not None
    }


def merged(target, patch):
    """The view after a JSON merge patch."""
    return view(type(target), merge(msgspec.to_builtins(target), patch))


def review(created, **request):
    request = {"uid": "u", "operation": "CREATE", "namespace": "ns", "object": created} | request
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


async def admit(created, *, agents=None, groups=(), phase="mutate", **config):
    """The pod after admission, patched by an independent library, and the outcome."""
    store = Store()
    for group in groups:
        store.put(group.key, group)
    stores = {"PodGroup": store, "Lease": agents and agents.leases}
    cluster = Cluster(lambda selection: stores.get(selection.resource.kind))
    settings = msgspec.convert(config, config_type())
    pipeline = build_pipeline(settings, cluster, previewing=agents is None)
    outcome = await pipeline.review(
        phase, decode_review(json.dumps(review(created)).encode()).request
    )
    return jsonpatch.apply_patch(created, json.loads(msgspec.json.encode(outcome.patch))), outcome
