"""Steady work for the webhook, which notes each review that it missed."""

import asyncio

from prometheus_client.parser import text_string_to_metric_families

from podsteward.kube.errors import ApiError
from podsteward.kube.resources import PODS
from podsteward.sandbox.demo.mesh import meshed
from podsteward.sandbox.lab import idle, template
from tests.support.api import DRAINED, TO_DELETE, delete_once, edit, fresh, marked, ready_pod


class Creations:
    """Pods that no scheduler takes, by turns through the hook that fails open and the one that does not."""

    def __init__(self, lab):
        self.lab, self.count, self.lost = lab, 0, []

    async def run(self):
        options = {"labels": DRAINED, "schedulerName": "none"}
        kinds = (template(idle(), **options), meshed(idle(), "s", **options))
        for self.count in range(1, 5000):
            name = f"p{self.count}"
            try:
                pod = await self.lab.create(PODS, name, **kinds[self.count % 2])
                if not (
                    "readinessGates" in pod["spec"] or "lifecycle" in pod["spec"]["containers"][0]
                ):
                    self.lost.append(f"{name} was not mutated")
                await self.lab.client.delete(PODS.at(self.lab.namespace, name))
            except ApiError as error:
                self.lost.append(str(error))
            await asyncio.sleep(0.1)


class Deletions:
    """Deletes one pod again and again, and cancels each drain. Every DELETE must mark it."""

    def __init__(self, lab):
        self.lab, self.count, self.drains, self.lost = lab, 0, 0, []

    async def prepare(self):
        slow = {"podsteward.io/drain-seconds": "900", "podsteward.io/drain-deadline-seconds": "900"}
        held = template(idle(), labels=DRAINED, annotations=slow)
        held["metadata"]["finalizers"] = ["prot.podopslifecycle.kusionstack.io/test"]
        self.pod = await ready_pod(self.lab, "deleted", held)

    async def run(self):
        for self.count in range(1, 5000):
            try:
                await delete_once(self.lab.client, self.pod)
                answer = "allowed"
            except ApiError as error:
                answer = str(error)
            # An upgrade takes the secret out of the path for a moment. A real client then retries.
            is_put_off = "cannot tell yet" in answer or "renewing the secret" in answer
            if "under way" in answer and marked(await fresh(self.lab, self.pod)):
                self.drains += 1
            elif not is_put_off:
                self.lost.append(answer)
            await edit(self.lab.client, self.pod, labels={TO_DELETE: None})
            await asyncio.sleep(0.2)

    async def finish(self):
        await edit(self.lab.client, self.pod, finalizers=None)


async def failed_open(client):
    """The API server's own count, which covers the DELETEs too."""
    lines = (await client.call("GET", "/metrics")).decode().splitlines()
    wanted = "\n".join(line for line in lines if "webhook_fail_open_count" in line)
    return sum(s.value for family in text_string_to_metric_families(wanted) for s in family.samples)
