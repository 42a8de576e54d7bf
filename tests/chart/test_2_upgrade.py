import asyncio
import ssl
import time

from podsteward.core.pod import Pod
from podsteward.core.trust import Secret
from podsteward.kube.resources import PODS, SECRETS
from podsteward.runtime.process import running
from podsteward.sandbox.lab import until
from tests.support.api import command, edit, kubectl
from tests.support.reviews import Creations, Deletions, failed_open
from tests.support.steward import HOME


async def test_no_review_is_lost_to_restarts_an_upgrade_or_a_rotation(sandbox, release, lab):
    client, creations, deletions = lab.client, Creations(lab), Deletions(lab)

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

    async def rotate_path():
        old, ours = (
            await release.secret_path(client),
            ("validatingwebhookconfiguration", "podsteward"),
        )
        await kubectl(sandbox, "annotate", *ours, "podsteward.io/rotate=now")

        async def replaced():
            return await release.secret_path(client) not in (old, "/validate")

        await until("a new secret in the path", replaced)

    await deletions.prepare()
    before = await failed_open(client)
    async with running(creations.run, deletions.run):
        await restart("deployment")
        await asyncio.to_thread(release.apply, drain={"seconds": 1, "evictions": False})
        await command(sandbox, "check", "--wait")
        pods = await client.list_all(PODS.at(HOME), Pod)
        replicas = [pod for pod in pods if "webhook" in pod.name and not pod.finished]
        assert all('"evictions":false' in p.annotations["podsteward.io/config"] for p in replicas)
        await release.healthy()
        await rotate_path()
        await rotate("podsteward-tls")
        await rotate("podsteward-tls-ca")
        await restart("deploy/podsteward-certs")
    assert (creations.lost, await failed_open(client) - before) == ([], 0)
    assert deletions.lost == [] and deletions.drains > 1
    await deletions.finish()
    # A rollback would take the CA from every entry for which this revision names it.
    manifest = release.helm("get", "manifest", "podsteward").stdout
    assert "clientConfig" in manifest and "caBundle" not in manifest
    print(f"{creations.count} pods were created and deleted")
    names = (
        "get",
        "validatingwebhookconfiguration",
        "podsteward",
        "-ojsonpath={.webhooks[*].name}",
    )
    assert (await kubectl(sandbox, *names)).stdout == " ".join(
        f"drain{each}.podsteward.io" for each in ("", "-held", "-held-namespace", "-namespace")
    )
