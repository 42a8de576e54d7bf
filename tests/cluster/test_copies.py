"""A copy of a pod keeps nothing that admission added to the original."""

import json
import shlex

import pytest

from podsteward.core.review import Draft
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.liveness.rules.kubelet import NodePod, targets
from podsteward.kube.resources import PODS
from podsteward.sandbox import binaries
from podsteward.sandbox.demo.mesh import meshed
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import DRAINED, PROBED, hooked, kubectl, shell

PROBES = "apps.kruise.io/container-probe-context"
KRUISE = {"apps.kruise.io/using-enhanced-liveness": "true"}
GANG = {"scheduling.volcano.sh/group-min-member": "2"}
PROBED_APP = idle(livenessProbe={"tcpSocket": {"port": 1}})


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


async def debug(sandbox, lab, pod, name, *flags):
    argv = ("debug", pod.name, f"--copy-to={name}", "--image=debugger", "--attach=false", *flags)
    # That of Kubernetes 1.30 has no flags for what a copy keeps.
    newer = binaries.locate(["kubectl"], folder=None, say=print, version=binaries.KUBERNETES)
    await shell(sandbox, shlex.join((newer["kubectl"], "-n", lab.namespace, *argv)))

    async def ready():
        copy = await lab.client.get(PODS.at(lab.namespace, name), Draft)
        return copy if copy.ready else None

    return await until(f"the copy {name} to be Ready", ready)


@pytest.mark.parametrize("opt_in", [{}, KRUISE], ids=["label", "Kruise"])
async def test_kubectl_debug_makes_a_plain_pod(sandbox, lab, opt_in):
    everything = meshed(PROBED_APP, "api", labels=DRAINED | PROBED, annotations=GANG | opt_in)
    await lab.deploy("api", everything, replicas=2)
    pod, _ = await lab.ready("api", 2)
    assert pod.spec.readiness_gates and pod.spec.init_containers and PROBES in pod.annotations
    for name, flags in {
        "general": ["--profile=general"],
        "annotated": ["--profile=general", "--keep-annotations"],
        "legacy": ["--profile=legacy"],
    }.items():
        copy = await debug(sandbox, lab, pod, name, *flags)
        assert not copy.spec.readiness_gates
        assert {each.name for each in copy.spec.init_containers} <= {"podsteward-probe-relay"}
        assert PROBES not in copy.annotations
    assert len(await lab.client.list_all(POD_GROUPS.at(lab.namespace), dict)) == 1


async def test_a_pod_that_is_saved_and_made_again_keeps_its_probes(sandbox, lab, tmp_path):
    await lab.create(PODS, "p", **template(PROBED_APP, labels=PROBED))
    saved = json.loads(
        (await kubectl(sandbox, "-n", lab.namespace, "get", "pod/p", "-ojson")).stdout
    )
    for name, labels, kept in (("restored", PROBED, True), ("unlabelled", {}, False)):
        saved["metadata"] = {
            "name": name,
            "labels": labels,
            "annotations": saved["metadata"]["annotations"],
        }
        (file := tmp_path / "p.json").write_text(json.dumps(saved))
        await kubectl(sandbox, "-n", lab.namespace, "create", "-f", file)
        copy = await lab.client.get(PODS.at(lab.namespace, name), NodePod)
        assert bool(targets(copy)[0]) == (PROBES in copy.annotations) == kept


@pytest.mark.alone
async def test_a_copy_that_got_past_the_webhook_turns_ready_and_is_not_probed(
    steward, sandbox, lab
):
    await lab.deploy("web", template(hooked(PROBED_APP), labels=DRAINED | PROBED))
    (pod,) = await lab.ready("web", 1)
    steward.stop()
    async with steward.controller_behind_proxy():
        copy = await debug(sandbox, lab, pod, "copy", "--profile=general", "--keep-annotations")
    assert copy.spec.readiness_gates and PROBES in copy.annotations
    assert targets(await lab.client.get(PODS.at(*copy.key), NodePod)) == ([], [])
