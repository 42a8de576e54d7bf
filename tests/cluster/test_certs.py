"""`podsteward certs`, with a consul-k8s file."""

import json
import uuid

import aiohttp
import pytest

from podsteward.certs import rotation
from podsteward.core.hooks import Hook
from podsteward.core.objects import Object
from podsteward.core.trust import Secret, Webhooks
from podsteward.kube.resources import MUTATING_WEBHOOKS, SECRETS
from podsteward.manager import manifests
from podsteward.sandbox import stewards
from podsteward.sandbox.lab import Lab, until
from tests.support.steward import free_port

pytestmark = pytest.mark.xdist_group("certs")  # They share the names of their processes.


class Certs:
    def __init__(self, sandbox, lab):
        self.sandbox, self.lab, self.client = sandbox, lab, lab.client
        self.name = f"test-{uuid.uuid4()}"
        self.path = MUTATING_WEBHOOKS.at(name=self.name)

    def start(self, name, *flags):
        entry = {"name": self.name, "tlsAutoHosts": ["a.svc", "127.0.0.1"], "secretName": "tls"}
        file = self.sandbox.layout.state / "certs-entries.json"
        file.write_text(json.dumps([entry | {"secretNamespace": self.lab.namespace}]))
        argv = ("certs", f"-config-file={file}", "-log-json=false", *flags)
        stewards.start_role(self.sandbox, name, *argv, config={}, until="keeping certificates")

    async def secret(self, name="tls"):
        return await self.client.find(SECRETS.at(self.lab.namespace, name), Secret)

    async def trusted(self, but=None, authorities=1):
        """Wait for a leaf, other than `but`, that every webhook's bundle trusts."""

        async def check():
            secret, found = await self.secret(), await self.client.get(self.path, Webhooks)
            leaf = secret and rotation.read_leaf(secret.data)
            bundles = list(map(rotation.read_bundle, found.bundles))
            good = leaf and all(
                len(bundle) == authorities and any(rotation.issued_by(leaf, ca) for ca in bundle)
                for bundle in bundles
            )
            return leaf if good and leaf != but else None

        return await until("a trusted leaf", check)


@pytest.fixture
async def certs(sandbox, lab):
    certs = Certs(sandbox, lab)
    never = {"objectSelector": {"matchLabels": {"never": "ever"}}}
    entries = [
        manifests.webhook(Hook(name, "/mutate"), lambda path: {"url": "https://127.0.0.1:1"})
        | never
        for name in "ab"
    ]
    await lab.client.create(
        MUTATING_WEBHOOKS.at(), MUTATING_WEBHOOKS.manifest({"name": certs.name}, webhooks=entries)
    )
    yield certs
    for name in ("podsteward-certs", "podsteward-rival"):
        sandbox.daemons.kill(name)
    await lab.client.delete(certs.path)


async def test_it_repairs_what_is_wiped_and_touches_nothing_else(certs, client):
    before = await client.get(certs.path, dict)
    certs.start("podsteward-certs")
    certs.start("podsteward-rival")
    leaf, authority = await certs.trusted(), await certs.secret("tls-ca")
    assert (await certs.secret()).data.keys() == {"tls.crt", "tls.key"}
    after = await client.get(certs.path, dict)
    for webhook in after["webhooks"]:
        del webhook["clientConfig"]["caBundle"]
    assert after["webhooks"] == before["webhooks"]

    await client.patch(
        certs.path, [{"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"}], "json"
    )
    assert await certs.trusted() == leaf
    await client.patch(SECRETS.at(*(await certs.secret()).key), {"data": {"tls.key": b"spoilt"}})
    leaf = await certs.trusted(but=leaf)
    assert await certs.secret("tls-ca") == authority

    await client.delete(SECRETS.at(*authority.key))
    assert await certs.trusted(authorities=2) == leaf  # The old leaf is trusted throughout.
    assert (await client.get(SECRETS.at(*authority.key), Object)).uid != authority.uid


async def test_it_is_not_ready_while_its_namespace_is_missing(certs, client):
    health, certs.lab = f"127.0.0.1:{free_port()}", Lab(client, f"{certs.lab.namespace}-late")

    async def readiness():
        async with aiohttp.request("GET", f"http://{health}/readyz") as reply:
            return await reply.text()

    async def says(text):
        return text in await readiness()

    certs.start("podsteward-certs", f"--metrics-listen={health}")
    await until("the lack", lambda: says("no certificate in tls"))
    await Lab.open(client, certs.lab.namespace)
    await until("readiness", lambda: says("ok"))


async def test_a_leaf_is_renewed_by_the_clock_and_a_restart_keeps_the_ca(certs):
    certs.start("podsteward-certs", "--leaf-seconds=3")
    leaf, authority = await certs.trusted(), await certs.secret("tls-ca")
    certs.sandbox.daemons.kill("podsteward-certs")
    certs.start("podsteward-certs", "--leaf-seconds=3")
    await certs.trusted(but=await certs.trusted(but=leaf))
    assert await certs.secret("tls-ca") == authority
