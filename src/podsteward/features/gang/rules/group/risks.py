"""Finds a Job that can start in part, and then holds what it got while it waits for the rest."""

import re

from podsteward.core.details import DetailedSpec
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.membership import OTHERS_LABELS, takes_part
from podsteward.features.gang.settings import GangSettings
from podsteward.workloads.risks import Exposure, Risk, Scanned

PARTIAL_START = Risk(
    "PartialStart", 10, "A Job that needs its pods together, on scarce resources, with no gang"
)

# How the pods of the common frameworks find each other.
_RENDEZVOUS = re.compile(
    r"MASTER_ADDR|WORLD_SIZE|TF_CONFIG|COORDINATOR_ADDRESS|NNODES|torchrun|torch\.distributed"
    r"|mpirun|mpiexec|horovodrun|deepspeed|--nnodes|--rdzv"
)


def partial_start(workload: Scanned, settings: GangSettings, *, enforced: bool) -> Exposure | None:
    job, spec = workload.object.spec, workload.template.spec
    size = workload.replicas or 0
    if not workload.kind.ends or size < 2 or workload.object.reports("Complete", "Failed"):
        return None
    # With more completions than run at once its pods take turns, and shards may each fail alone.
    ranked = job.completion_mode == "Indexed" and job.backoff_limit_per_index is None
    together = size >= (job.completions or size) and (ranked or _meet(spec))
    if not (together and (scarce := _scarce(spec))) or _is_left_to_others(workload):
        return None
    if enforced and takes_part(workload.template.metadata, spec, settings):
        return None
    annotation = f'{keys.MIN_MEMBER}: "{size}"  # In spec.template.metadata.annotations of the Job.'
    return Exposure(
        PARTIAL_START,
        f"its {size} pods run together and each asks for {scarce}, but they are scheduled one by "
        "one; with room for only some, those hold it idle",
        annotation if enforced else "",
    )


def _meet(spec: DetailedSpec) -> bool:
    words = (w for c in spec.containers for w in (*c.command, *c.args, *(e.name for e in c.env)))
    return bool(spec.subdomain) or any(map(_RENDEZVOUS.search, words))


def _scarce(spec: DetailedSpec) -> str:
    """Name a device that each pod asks for. Empty if there is none."""
    for resources in (each.resources for each in spec.containers if each.resources):
        for name, amount in ((resources.requests or {}) | (resources.limits or {})).items():
            if "/" in name and "kubernetes.io/" not in name and str(amount) != "0":
                return f"{amount} {name}"
    return "a claimed device" if spec.resource_claims else ""


def _is_left_to_others(workload: Scanned) -> bool:
    """Return whether another scheduler, or a queue such as Kueue's, may start the Job whole."""
    template = workload.template
    keys_seen = (*workload.object.labels, *template.labels, *template.annotations)
    return bool(
        template.spec.scheduler_name != "default-scheduler"
        or template.spec.workload_ref
        or template.spec.scheduling_group
        or any(key in OTHERS_LABELS or key.startswith("kueue.x-k8s.io/") for key in keys_seen)
    )
