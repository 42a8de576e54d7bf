"""Installs CRDs for a test."""

from contextlib import suppress
from functools import partial

from podsteward.kube.errors import Conflict
from podsteward.kube.resources import CRDS
from podsteward.sandbox.lab import until


async def install(client, *crds):
    """Create those that are absent, and wait until discovery lists them all.

    That can be seconds after a CRD is Established. An operator that starts in between never watches
    the kind.
    """
    for crd in crds:
        with suppress(Conflict):
            await client.create(CRDS.at(), crd)
    for crd in crds:
        await until(f"the CRD {crd['metadata']['name']}", partial(_listed, client, crd["spec"]))


async def _listed(client, spec):
    groups = {each["name"] for each in (await client.get("/apis", dict))["groups"]}
    version = await client.find(f"/apis/{spec['group']}/{spec['versions'][0]['name']}", dict)
    kinds = {each["kind"] for each in version["resources"]} if version else ()
    return spec["group"] in groups and spec["names"]["kind"] in kinds
