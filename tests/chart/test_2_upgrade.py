import asyncio
import ssl
import time

from prometheus_client.parser import text_string_to_metric_families

from podsteward.app.process import running
from podsteward.core.pod import Pod
from podsteward.core.trust import Secret
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import PODS, SECRETS
from podsteward.sandbox.demo.mesh import meshed
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import DRAINED, command, edit, kubectl
from tests.support.steward import HOME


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
                if "readinessGates" not in pod["spec"]:
                    self.lost.append(f"{name} was not mutated")
                await self.lab.client.delete(PODS.at(self.lab.namespace, name))
            except ApiError as error:
                self.lost.append(str(error))
            await asyncio.sleep(0.1)


async def failed_open(client):
    """The API server's own count, which covers the DELETEs too."""
    lines = (await client.call("GET", "/metrics")).decode().splitlines()
    wanted = "\n".join(line for line in lines if "webhook_fail_open_count" in line)
    return sum(s.value for family in text_string_to_metric_families(wanted) for s in family.samples)


async def test_no_review_is_lost_to_restarts_an_upgrade_or_a_rotation(sandbox, release, lab):
    client, creations = lab.client, Creations(lab)

    async def leaf():
        return (
            (await client.get(SECRETS.at(HOME, "podsteward-tls"), Secret)).data["tls.crt"].decode()
        )

    async def rotate(secret):
        old = await leaf()
        await kubectl(sandbox, "-n", HOME, "annotate", "secret", secret, "podsteward.io/rotate=now")

        async def served_everywhere():
            new, pods = await leaf(), await release.pods(client, "webhook")
            if new == old:
                return False
            for pod in pods:  # Any change makes the kubelet refresh the pod's volumes.
                await edit(client, pod, annotations={"poked": str(int(time.time()))})
            places = [(pod.status.pod_ip, 8443) for pod in pods]
            served = [await asyncio.to_thread(ssl.get_server_certificate, each) for each in places]
            await asyncio.sleep(0.5)
            return set(served) == {new}

        await until(f"the rotation of {secret}", served_everywhere)

    async def restart(*names):
        await kubectl(sandbox, "-n", HOME, "rollout", "restart", *names)
        await kubectl(sandbox, "-n", HOME, "rollout", "status", "deploy/podsteward-certs")
        await release.healthy()

    before = await failed_open(client)
    async with running(creations.run):
        await restart("deployment")
        await asyncio.to_thread(release.apply, drain={"seconds": 1, "evictions": False})
        await command(sandbox, "check", "--wait")
        pods = await client.list_all(PODS.at(HOME), Pod)
        replicas = [pod for pod in pods if "webhook" in pod.name and not pod.finished]
        assert all('"evictions":false' in p.annotations["podsteward.io/config"] for p in replicas)
        await release.healthy()
        await rotate("podsteward-tls")
        await rotate("podsteward-tls-ca")
        await restart("deploy/podsteward-certs")
    assert (creations.lost, await failed_open(client) - before) == ([], 0)
    print(f"{creations.count} pods were created and deleted")
    names = (
        "get",
        "validatingwebhookconfiguration",
        "podsteward",
        "-ojsonpath={.webhooks[*].name}",
    )
    assert (await kubectl(sandbox, *names)).stdout == "drain.podsteward.io"
