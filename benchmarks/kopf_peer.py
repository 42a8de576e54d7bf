"""A Kopf webhook that moves liveness probes as we do. It is written as Kopf's manual advises."""

import json
import os

import kopf

PROBES = "apps.kruise.io/container-probe-context"


@kopf.on.startup()
def configure(settings, **_):
    folder = os.environ["BENCH_CERTS"]
    settings.posting.enabled = False
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1",
        port=int(os.environ["BENCH_PORT"]),
        certfile=f"{folder}/tls.crt",
        pkeyfile=f"{folder}/tls.key",
    )


@kopf.on.login()
def log_in(**_):
    folder = os.environ["BENCH_PKI"]
    return kopf.ConnectionInfo(
        server=os.environ["BENCH_SERVER"],
        ca_path=f"{folder}/ca.crt",
        certificate_path=f"{folder}/admin.crt",
        private_key_path=f"{folder}/admin.key",
    )


@kopf.on.mutate(
    "",
    "v1",
    "pods",
    id="mutate",
    operations=["CREATE"],
    annotations={"apps.kruise.io/using-enhanced-liveness": "true"},
)
async def move_probes(spec, patch, **_):
    containers = [dict(each) for each in spec["containers"]]
    moved = [
        {"name": each["name"], "livenessProbe": each.pop("livenessProbe")}
        for each in containers
        if "livenessProbe" in each
    ]
    patch.spec["containers"] = containers
    patch.metadata.annotations[PROBES] = json.dumps(moved, separators=(",", ":"))
