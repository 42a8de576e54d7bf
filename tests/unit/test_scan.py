"""`podsteward scan` on files: what is a risk, and above all what is not."""

import json
import shlex
from html.parser import HTMLParser

import pytest
import yaml

from podsteward.core.documents import Document
from podsteward.kube.resources import AUTOSCALERS, DAEMON_SETS, NAMESPACES, PODS, STATEFUL_SETS
from podsteward.manager.config import Config, amend
from podsteward.ops.scan import scan_files
from podsteward.sandbox.lab import GPU, idle
from tests.support.api import DRAINED, PROBED
from tests.support.commands import podsteward
from tests.support.objects import owner
from tests.support.planted import (
    FINDINGS,
    READY,
    SLEEPS,
    budget,
    planted,
    service,
    training,
    workload,
)

DROPS, DOWN, BLOCKS, STORM, PARTIAL = (risk for risk, _ in FINDINGS)
NOTHING = "SelectsNothing"
WAIVER = "podsteward.io/scan-ignore"
SLEEPER = idle(**SLEEPS)
STORMY = idle(livenessProbe=READY, readinessProbe=READY)
RECREATE = {"strategy": {"type": "Recreate"}}
ON_A_CLAIM = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}


def scan(*objects, config=None):
    settings = amend(Config(), config or {}, source="")
    return scan_files([Document("test", each) for each in objects], settings, "ns")


def namespace(**metadata):
    return NAMESPACES.manifest({"name": "ns", **metadata})


def with_metadata(manifest, **metadata):
    return manifest | {"metadata": manifest["metadata"] | metadata}


def pods_on(*nodes):
    metadata = {
        "labels": {"app": "a", "pod-template-hash": "h"},
        "ownerReferences": owner("ReplicaSet", "a-h"),
    }
    return [
        PODS.manifest(metadata | {"name": f"p{n}"}, spec={"nodeName": node})
        for n, node in enumerate(nodes)
    ]


def served(container=None, replicas=3, *more, **options):
    return [workload("a", container, replicas=replicas, **options), service("a"), *more]


def probed(liveness, readiness=READY, **options):
    container = idle(
        livenessProbe=liveness,
        readinessProbe=readiness,
        ports=[{"name": "http", "containerPort": 8080}],
    )
    return [workload("a", container, **{"replicas": 3} | options)]


def get(path, port=8080):
    return {"httpGet": {"path": path, "port": port}}


AUTOSCALED = AUTOSCALERS.manifest(
    {"name": "a"}, spec={"scaleTargetRef": {"kind": "Deployment", "name": "a"}, "minReplicas": 2}
)
SCALED = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "a"}}
SCALED |= {"spec": {"scaleTargetRef": {"name": "a"}, "minReplicaCount": 0}}
ROLLOUT = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}
KNATIVE = {"apiVersion": "serving.knative.dev/v1", "kind": "Service"}
KNATIVE |= {"spec": {"template": {"spec": {"containers": [idle()]}}}}


def hook(script):
    return idle(lifecycle={"preStop": {"exec": {"command": ["sh", "-c", script]}}})


CASES = {
    "a sound workload": (
        [],
        served(idle(readinessProbe=READY, **SLEEPS), 3, budget("a", maxUnavailable=1)),
    ),
    "no delay": ([DROPS], served()),
    "a DaemonSet with no delay": ([DROPS], [workload("a", kind=DAEMON_SETS), service("a")]),
    "a hook with no time to run": (
        [DROPS],
        served(SLEEPER, pod={"terminationGracePeriodSeconds": 0}),
    ),
    "a server that waits by itself": ([], served(idle(args=["--shutdown-delay-duration=15s"]))),
    "no Service": ([NOTHING], [workload("a"), service("b")]),
    "a Service elsewhere": (
        [NOTHING],
        [workload("a"), with_metadata(service("a"), namespace="other")],
    ),
    "a Service with no selector": ([], [workload("a"), service("a", selector={})]),
    "a Service for scrapes": ([], [workload("a"), service("a", ports=[{"name": "http-metrics"}])]),
    "a headless Service": ([], [workload("a"), service("a", clusterIP="None")]),
    "scaled to nothing": ([], served(STORMY, 0, budget("a", minAvailable=1))),
    "its own label": ([], served(None, 1, labels=DRAINED)),
    "its namespace's label": ([], served(None, 1, namespace(labels=DRAINED))),
    "its own false": (
        [DROPS],
        served(None, 3, namespace(labels=DRAINED), labels={"podsteward.io/drain": "false"}),
    ),
    "one replica": ([DOWN], served(SLEEPER, 1)),
    "one replica that an autoscaler raises": ([], served(SLEEPER, None, AUTOSCALED)),
    "a database": (
        [DOWN],
        [workload("a", kind=STATEFUL_SETS, labels=DRAINED), service("a", clusterIP="None")],
    ),
    "one replica that cannot have a twin": (
        [DOWN, "DownDuringRollout"],
        served(None, 1, labels=DRAINED, **RECREATE),
    ),
    "one replica on a claim": ([DOWN], served(None, 1, labels=DRAINED, pod=ON_A_CLAIM)),
    "all on one node": ([DOWN], served(SLEEPER, 2, *pods_on("n", "n"))),
    "all on one node, with a budget": (
        [],
        served(SLEEPER, 2, *pods_on("n", "n"), budget("a", minAvailable=1)),
    ),
    "on two nodes": ([], served(SLEEPER, 2, *pods_on("n", "m"))),
    "minAvailable is all": ([BLOCKS], served(SLEEPER, 1, budget("a", minAvailable=1))),
    "a percentage that rounds up to all": (
        [BLOCKS],
        served(SLEEPER, 3, budget("a", minAvailable="70%")),
    ),
    "a percentage that rounds up to one": (
        [],
        served(SLEEPER, 3, budget("a", maxUnavailable="10%")),
    ),
    "replace-first opens it, but for no autoscaler": (
        ["BlocksAutoscaler"],
        served(None, 2, budget("a", minAvailable=2), labels=DRAINED),
    ),
    "nothing opens maxUnavailable 0": (
        [BLOCKS],
        served(None, 2, budget("a", maxUnavailable=0), labels=DRAINED),
    ),
    "two budgets": (
        [BLOCKS],
        served(
            None, 3, budget("a", minAvailable=1), budget("b", "a", minAvailable=1), labels=DRAINED
        ),
    ),
    "one budget for two workloads": (
        [],
        [workload("a"), workload("b", labels={"app": "a"}), budget("a", minAvailable=1)],
    ),
    "maxUnavailable over a Job's pods too": (
        [BLOCKS, BLOCKS],
        [
            workload("a", replicas=3),
            training(container=idle(), labels={"app": "a"}),
            budget("a", maxUnavailable=1),
        ],
    ),
    "a Job's pod saves no replica": (
        [BLOCKS],
        [
            workload("a"),
            training(container=idle(), labels={"app": "a"}),
            budget("a", minAvailable=1),
        ],
    ),
    "a budget with no rule": ([BLOCKS], [workload("a", replicas=3), budget("a")]),
    "an autoscaler's minimum": (
        [BLOCKS],
        [workload("a", replicas=5), AUTOSCALED, budget("a", minAvailable=2)],
    ),
    "KEDA's": ([BLOCKS], [workload("a", replicas=5), SCALED, budget("a", minAvailable=1)]),
    "a budget for nothing": ([NOTHING], [workload("a"), budget("b", maxUnavailable=1)]),
    "three members and no budget": (
        ["LosesQuorum"],
        [workload("a", kind=STATEFUL_SETS, replicas=3)],
    ),
    "no readiness probe": (["NoReadinessProbe"], served(idle(startupProbe=None, **SLEEPS))),
    "a hook that does not wait": ([DROPS], served(hook("nginx -s quit"))),
    "one that waits too late": ([DROPS], served(hook("nginx -s quit; sleep 5"))),
    "one that sleeps for no time": ([DROPS], served(hook("sleep 0"))),
    "one that waits": ([], served(hook("sleep 5; nginx -s quit"))),
    "a program of its own": ([], served(hook("/app/graceful-shutdown"))),
    "one that first leaves a sign": ([], served(hook("touch /tmp/stop && sleep 15"))),
    "one that only leaves a sign": ([DROPS], served(hook("echo prestop; rm /tmp/draining"))),
    "one that sleeps for a moment": ([DROPS], served(hook("sleep 0.1"))),
    "a script": ([], served(hook("/hooks/stop.sh"))),
    "a Rollout": ([DROPS], [workload("a", replicas=3) | ROLLOUT, service("a")]),
    "a kind that we cannot read": (["NotScanned"], [workload("a") | KNATIVE]),
    "the same probe": ([STORM], probed(READY)),
    "the same, by the port's name": ([STORM], probed(get("/", "http"))),
    "a readiness path": ([STORM], probed(get("/actuator/health"))),
    "another path": ([], probed(get("/actuator/health/liveness"))),
    "the same TCP probe": ([], probed({"tcpSocket": {"port": 1}}, {"tcpSocket": {"port": 1}})),
    "a patient probe": ([], probed(READY | {"periodSeconds": 60, "failureThreshold": 5})),
    "one replica with the same probe": ([], probed(READY, replicas=1)),
    "a budgeted probe": ([], probed(READY, labels=PROBED)),
    "an Indexed Job": ([PARTIAL], [training()]),
    "torchrun": (
        [PARTIAL],
        [
            training(
                container=idle(command=["torchrun"], resources={"limits": {GPU: 1}}),
                completionMode="NonIndexed",
            )
        ],
    ),
    "workers that share nothing": ([], [training(completionMode="NonIndexed")]),
    "shards that fail alone": ([], [training(backoffLimitPerIndex=1)]),
    "a probe that Linkerd keeps": (
        [STORM],
        probed(READY, labels=PROBED, pod={"annotations": {"linkerd.io/inject": "enabled"}}),
    ),
    "a delay of nothing": ([DROPS], served(idle(args=["--shutdown-delay=0s"]))),
    "pods that take turns": ([], [training(completions=50)]),
    "nothing scarce": ([], [training(container=idle(resources={"requests": {"cpu": 4}}))]),
    "a finished Job": (
        [],
        [training() | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}],
    ),
    "a gang": (
        [],
        [training(pod={"annotations": {"scheduling.volcano.sh/group-min-member": "2"}})],
    ),
    "Kueue's": ([], [with_metadata(training(), labels={"kueue.x-k8s.io/queue-name": "q"})]),
    "another scheduler's": ([], [training(pod={"schedulerName": "yunikorn"})]),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_a_risk(name):
    expected, objects = CASES[name]
    findings = scan(*objects).findings
    assert [each.exposure.risk.name for each in findings] == expected
    assert all(each.exposure.remedy or each.exposure.stock_remedy for each in findings)


def test_an_opt_in_covers_nothing_in_audit_mode_and_no_label_is_offered():
    (finding,) = scan(*served(labels=DRAINED), config={"drain": {"mode": "audit"}}).findings
    assert not finding.exposure.remedy and "preStop" in finding.exposure.stock_remedy


def test_no_stock_remedy_doubles_a_database_or_deletes_the_budget_that_is_needed():
    def remedy(*objects):
        return scan(*objects).findings[0].exposure.stock_remedy

    assert "scale" not in remedy(*CASES["a database"][1])
    assert "scale" not in remedy(*served(idle(image="redis:7", **SLEEPS), 1))
    blocking, sound = budget("a", maxUnavailable=0), budget("b", "a", maxUnavailable=1)
    assert remedy(workload("a", replicas=2), blocking, sound) == "kubectl -n ns delete pdb/a"
    of_all = budget("all", maxUnavailable=0, selector={})
    assert "edit pdb/all" in remedy(workload("a", replicas=2), workload("c"), of_all, sound)


def test_a_waiver_counts_on_a_workload_or_a_namespace_and_a_misspelt_one_is_named():
    deployment, exposed = served(STORMY)
    report = scan(
        with_metadata(deployment, annotations={WAIVER: f"{DROPS}, restartstorm"}), exposed
    )
    assert (list(report.by_risk.values()), report.waived) == (
        [1],
        1,
    ) and f"did you mean {STORM}?" in report.notes[0]
    assert scan(deployment, exposed, namespace(annotations={WAIVER: "all"})).waived == 2


def run(objects, *flags):
    return podsteward("scan", "-f", "-", *flags, input=json.dumps(objects))


def test_the_findings_are_ranked_and_fail_on_sets_the_exit_status():
    objects = planted(idle)[::-1]
    done = run(objects, "-o", "json", "--fail-on", PARTIAL)
    findings = json.loads(done.stdout)["findings"]
    assert (done.returncode, [(each["risk"], each["name"]) for each in findings]) == (1, FINDINGS)
    assert all(
        each["why"] and each["remedy"] and each["kind"] and each["namespace"] == "default"
        for each in findings
    )
    table = run(objects[1:], "--fail-on", PARTIAL)
    assert table.returncode == 0 and "4 findings in 4 of 4 workloads." in table.stdout
    misspelt = run(objects, "--fail-on", "DropRequests")
    assert misspelt.returncode == 2 and f"did you mean {DROPS}?" in misspelt.stderr


def test_names_stay_text_in_the_page_the_table_and_the_commands():
    name = "<script>alert(1)</script>'; $(id) \x1b[2J é"
    objects, tags, texts = [workload(name, replicas=1), service(name)], set(), []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            assert all(
                key != "src" and (key != "href" or value[0] == "#") for key, value in attributes
            )

        def handle_data(self, data):
            texts.append(data)

    Page().feed(run(objects, "-o", "html").stdout)
    assert "table" in tags and not tags & {"script", "link", "img"}
    assert "deployment/" + name.replace("\x1b", r"\x1b") in texts
    assert "\x1b" not in run(objects).stdout
    for finding in scan(*objects).findings:
        assert f"deployment/{name}" in shlex.split(finding.exposure.stock_remedy)


def test_no_name_breaks_out_of_a_remedys_comment():
    name = "b\ntouch pwned #"
    budgets = budget(name, "a", maxUnavailable=1), budget("z", maxUnavailable=0, selector={})
    (finding, *_) = scan(workload("a", replicas=2), workload("c"), *budgets).findings
    assert shlex.split(finding.exposure.stock_remedy, comments=True) == [
        "kubectl",
        "-n",
        "ns",
        "edit",
        "pdb/z",
    ]


@pytest.mark.parametrize(
    ("objects", "exits", "says"),
    [
        ([served()[0], served()[1] | {"kind": "service"}], 2, "kind: Service"),
        ([served()[0], *served(hook("sleep 5"))], 2, "is also in"),
        ([{"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}], 2, "render"),
    ],
)
def test_what_was_not_scanned_does_not_pass(tmp_path, objects, exits, says):
    (tmp_path / "all.json").write_text(json.dumps(objects))
    done = podsteward("scan", "-f", "all.json", "--fail-on", "any", cwd=tmp_path)
    assert done.returncode == exits and says in done.stdout + done.stderr


def test_objects_with_no_namespace_join_the_one_that_is_named_and_helms_remarks_are_passed_over(
    tmp_path,
):
    deployment, exposed = served()
    manifests = yaml.safe_dump_all(
        [with_metadata(deployment, namespace="shop"), exposed], explicit_start=True
    )
    (tmp_path / "my chart.yaml").write_text(
        f"Pulled: example.test/shop:1\nDigest: sha256:0\n{manifests}"
    )
    done = podsteward("scan", "-f", "my chart.yaml", "-o", "sarif", cwd=tmp_path)
    (result,) = json.loads(done.stdout)["runs"][0]["results"]
    place = {"artifactLocation": {"uri": "my%20chart.yaml"}, "region": {"startLine": 4}}
    assert (result["ruleId"], result["locations"][0]["physicalLocation"]) == (DROPS, place)


def test_a_remedy_for_many_is_printed_once_and_first_and_the_table_fits_80_columns():
    objects = [
        each
        for n in range(12)
        for each in (workload(f"app{n}", STORMY, replicas=2), service(f"app{n}"))
    ]
    lines = run(objects).stdout.splitlines()
    assert lines[0] == "24 findings in 12 of 12 workloads." and max(map(len, lines)) <= 80
    assert [n for n, line in enumerate(lines) if "podsteward.io/drain=true" in line] == [5]
