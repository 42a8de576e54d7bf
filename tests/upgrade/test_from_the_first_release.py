"""`make upgrade`: from the first release to this tree and back, by Helm, on real nodes."""

import asyncio
import subprocess

import pytest

from podsteward.kube.resources import PODS
from podsteward.runtime.process import running
from podsteward.sandbox.lab import idle, template
from tests.support import first_release
from tests.support.api import (
    DRAINED,
    delete_once,
    fresh,
    kubectl,
    marked,
    post_review,
    ready_pod,
    refused,
)
from tests.support.fixtures import client, lab, real_sandbox  # noqa: F401
from tests.support.helm import Release
from tests.support.reviews import Creations, Deletions, failed_open
from tests.support.steward import HOME

BUILD = """
import pathlib, sys
from podsteward.sandbox import own_image
own_image.IMAGE = "localhost/podsteward:first"
own_image.build(pathlib.Path(sys.argv[1]))
"""


@pytest.fixture(scope="module")
def sandbox():
    with real_sandbox() as sandbox:
        sandbox.load_mesh_images()
        yield sandbox


@pytest.fixture(scope="module")
def release(sandbox, tmp_path_factory):
    first = first_release.check_out(tmp_path_factory.mktemp("first"))
    image = sandbox.layout.state / "first.tar"
    subprocess.run([*first_release.python(first), "-c", BUILD, image], check=True)
    sandbox.load_image(image)
    release = Release(sandbox)
    release.apply(first / "charts/podsteward", {"image": {"tag": "first"}})
    check = [*first_release.python(first), "-m", "podsteward", "check", "--wait"]
    subprocess.run(check, env=sandbox.environment(), check=True)
    return release


@pytest.mark.timeout(900)
async def test_no_review_is_missed_on_the_way_up_and_a_rollback_works(sandbox, release, lab):  # noqa: F811
    creations, deletions = Creations(lab), Deletions(lab)
    slow = template(idle(), labels=DRAINED, annotations={"podsteward.io/drain-seconds": "80"})
    await deletions.prepare()
    before = await failed_open(lab.client)
    async with running(creations.run, deletions.run):
        await asyncio.to_thread(release.apply)
        await release.healthy()
        pod = await ready_pod(lab, "p", slow)
    assert (creations.lost, deletions.lost, await failed_open(lab.client) - before) == ([], [], 0)
    print(f"{creations.count} creations and {deletions.count} deletions were reviewed")
    await deletions.finish()
    for replica in await release.pods(lab.client, "webhook"):
        url = f"https://{replica.status.pod_ip}:8443/validate"
        await post_review(url, await lab.client.get(PODS.at(*pod.key), dict))
    assert not marked(await fresh(lab, pod))

    done = await asyncio.to_thread(release.helm, "rollback", "podsteward", "1")
    assert done.returncode == 0, done.stderr
    await kubectl(sandbox, "-n", HOME, "rollout", "status", "deploy/podsteward-webhook")
    assert await release.secret_path(lab.client) == "/validate"
    assert "under way" in await refused(delete_once(lab.client, pod))
