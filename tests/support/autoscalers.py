"""Stand-ins for cluster-autoscaler and Karpenter. Each adds nodes by the real one's rule."""

import asyncio
from contextlib import asynccontextmanager, suppress
from functools import partial

from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.gang.crds import PROVISIONING_REQUESTS
from podsteward.features.gang.rules.group.membership import is_unschedulable
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import CONFIG_MAPS, CRDS, POD_TEMPLATES, PODS
from podsteward.runtime.process import running
from podsteward.sandbox.lab import until
from podsteward.scheduling.requests import effective_requests
from tests.support.fleet import FLEET
from tests.support.random_gangs import HOST
from tests.support.steward import HOME


def _definition(plural, group, kind):
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    version["schema"] = {
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    }
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": plural, "kind": kind},
        "versions": [version],
    }
    approved = {"api-approved.kubernetes.io": "unapproved, in a test"}
    return CRDS, "", {"name": f"{plural}.{group}", "annotations": approved}, {"spec": spec}


_STATUS = (CONFIG_MAPS, "kube-system", {"name": "cluster-autoscaler-status"}, {})
_REQUESTS = _definition("provisioningrequests", "autoscaling.x-k8s.io", "ProvisioningRequest")
SIGNS = {
    "cluster-autoscaler": [_STATUS],
    "requests": [_REQUESTS, _STATUS],  # cluster-autoscaler, with ProvisioningRequests switched on.
    "karpenter": [_definition("nodepools", "karpenter.sh", "NodePool")],
}


async def _is_gone(client, path):
    return await client.find(path, dict) is None


class Autoscaler:
    """Adds nodes of `size` GPUs to a fleet, one in each round, so that they come one by one."""

    def __init__(self, fleet, name, size, most=99):
        self.fleet, self.name, self.size, self.most = fleet, name, size, most
        self.added = []

    @asynccontextmanager
    async def running(self):
        client = self.fleet.client
        for kind, home, metadata, fields in SIGNS[self.name]:
            await client.create(kind.at(home), kind.manifest(metadata, **fields))
        try:
            async with running(self._rounds):
                yield self
        finally:
            for kind, home, metadata, _ in SIGNS[self.name]:
                await client.delete(path := kind.at(home, metadata["name"]))
                # A CRD takes a moment, and the next test may create it again.
                await until(f"{path} to go", partial(_is_gone, client, path))

    async def _rounds(self):
        while True:
            await asyncio.sleep(0.5)
            with suppress(ApiError):
                await (self._serve_requests() if self.name == "requests" else self._serve_pods())

    def _gpus(self, pod):
        is_ours = (pod.spec.node_selector or {}).get(FLEET) == self.fleet.lab.namespace
        return effective_requests(pod)[self.fleet.gpu] * is_ours

    def _sees(self, pod):
        if self.name != "karpenter":
            return pod.spec.priority >= -10
        terms = pod.spec.required_affinity.node_selector_terms if pod.spec.required_affinity else ()
        return HOST not in pod.spec.node_selector and not any(
            t.match_fields or any(e.key == HOST for e in t.match_expressions) for t in terms
        )

    async def _serve_pods(self):
        pods = [
            p
            for p in await self.fleet.client.list_all(PODS.at(), Pod)
            if p.active and self._gpus(p)
        ]
        free = dict.fromkeys(self.added, self.size)
        for pod in (each for each in pods if each.spec.node_name in free):
            free[pod.spec.node_name] -= self._gpus(pod)
        for pod in (
            p for p in pods if not p.spec.node_name and is_unschedulable(p) and self._sees(p)
        ):
            if (node := next((n for n in free if free[n] >= self._gpus(pod)), None)) is None:
                return await self._add()
            free[node] -= self._gpus(pod)
        return None

    async def _serve_requests(self):
        client = self.fleet.client
        for request in await client.list_all(PROVISIONING_REQUESTS.at(HOME), dict):
            if "status" in request:
                continue
            path, gpus = PROVISIONING_REQUESTS.at(HOME, request["metadata"]["name"], "status"), 0
            accepted = [{"type": "Accepted", "status": "True"}]
            await client.patch(path, {"status": {"conditions": accepted}})
            for each in request["spec"]["podSets"]:
                made = await client.get(
                    POD_TEMPLATES.at(HOME, each["podTemplateRef"]["name"]), _Template
                )
                gpus += each["count"] * self._gpus(made.template)
            for _ in range(-(-gpus // self.size)):
                await self._add()
            await client.patch(
                path,
                {"status": {"conditions": [*accepted, {"type": "Provisioned", "status": "True"}]}},
            )

    async def _add(self):
        if len(self.added) < self.most:
            self.added += await self.fleet.add(self.size)


class _Template(Workload, frozen=True):
    template: Pod = Pod()
