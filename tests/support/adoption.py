"""Workloads in a namespace that opts in to drain, with the default timing."""

import pytest

from podsteward.kube.resources import DEPLOYMENTS, NAMESPACES, PODS
from podsteward.sandbox.lab import idle, until
from tests.support.api import DRAINED, PROBED

AGES = pytest.mark.parametrize("older", [True, False], ids=["older", "newer"])


async def opt_in(lab):
    """Label the namespace for liveness too, which shows when the API server and the webhook know."""
    metadata = {"labels": DRAINED | PROBED, "annotations": {"podsteward.io/drain-seconds": "5"}}
    await lab.client.patch(NAMESPACES.at(name=lab.namespace), {"metadata": metadata})
    container = idle(livenessProbe={"exec": {"command": ["true"]}})
    sample = PODS.manifest({"name": "sample"}, spec={"containers": [container]})

    async def in_force():
        admitted, warnings = await lab.client.dry_run(PODS.at(lab.namespace), sample)
        return admitted["metadata"].get("annotations") or warnings

    await until("the label", in_force)


async def adopted(lab, app, pod, kind=DEPLOYMENTS, *, older, replicas=1, **spec):
    """A workload's Ready pods, which are `older` than their namespace's label or newer."""
    if not older:
        await opt_in(lab)
    await lab.deploy(app, pod, kind, replicas=replicas, **spec)
    pods = await lab.ready(app, replicas)
    await opt_in(lab)
    return pods
