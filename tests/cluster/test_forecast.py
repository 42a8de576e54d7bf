"""`forecast` against the real `kubectl drain`, and `scan` against the real disruption controller."""

import itertools

import pytest

from podsteward.kube.errors import ServerError, TooManyRequests
from podsteward.kube.resources import DISRUPTION_BUDGETS, JOBS, PODS, STATEFUL_SETS
from podsteward.manager.config import Config
from podsteward.ops.installed_config import InstalledConfig
from podsteward.ops.scan import scan_cluster
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import as_json, budget, command, evict_patiently, grant, shell
from tests.support.random_drains import trial


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
async def test_the_forecast_comes_true(sandbox, lab, seed):
    found = await trial(sandbox, lab, seed)
    assert found.is_right, str(found)


@pytest.mark.parametrize(
    ("rule", "goes_down"), [({"minAvailable": 1}, []), ({"maxUnavailable": 0}, [("web", "all")])]
)
async def test_a_reader_is_told_the_blocker_and_its_remedy_frees_the_node(
    sandbox, lab, fleet, rule, goes_down
):
    (node,) = await fleet.add(1)
    await lab.deploy("web", fleet.member("web"))
    await lab.ready("web", 1)
    await budget(lab, "web", 0, **rule)
    await fleet.add(1)
    await grant(lab, lab.namespace, ("*", "*", "get list"))
    reading = (node, "--as", lab.namespace)
    shown = (await command(sandbox, "forecast", *reading, exits=1)).stdout
    assert "does not finish" in shown and max(map(len, shown.splitlines())) <= 80
    features = (await as_json(sandbox, "explain", f"node/{node}"))["features"]
    # What other tests have in the cluster, such as a webhook on evictions, is named as not known.
    (told,) = (each for each in features if each["state"] != "NotKnown")
    assert (told["state"], told["reason"]) == ("Blocked", "Budget")
    lines = shown.splitlines()
    first = next(n for n, line in enumerate(lines) if line.lstrip().startswith("kubectl "))
    await shell(sandbox, "\n".join(itertools.takewhile(str.strip, lines[first:])))
    after = await as_json(sandbox, "forecast", *reading)
    assert [(each["name"], each["loses"]) for each in after["downtime"]] == goes_down
    assert "did you mean" in (await command(sandbox, "forecast", node + "x", exits=2)).stderr
    assert "forbidden" in (await command(sandbox, "forecast", "--as", "nobody", exits=2)).stderr


RULES = [
    {},
    *({"minAvailable": each} for each in (0, 2, 3, "0%", "66%", "67%")),
    *({"maxUnavailable": each} for each in (0, 1, "1%", "100%")),
]


async def test_scan_names_just_the_budgets_under_which_the_api_server_refuses(sandbox, lab):
    pod = template(idle())
    await lab.deploy("web", pod, replicas=3)
    await lab.deploy("db", pod, STATEFUL_SETS, replicas=3, podManagementPolicy="Parallel")
    await lab.deploy("migrate", template(idle(), restartPolicy="Never"), JOBS)
    for name in ("bare-0", "bare-1", "bare-2"):
        await lab.create(PODS, name, **template(idle(), labels={"app": "bare"}))
    pods = {app: (await lab.ready(app, 3))[0] for app in ("web", "db", "bare")}
    (job,) = await lab.ready("migrate", 1)
    await lab.client.patch(PODS.at(*job.key, "status"), {"status": {"phase": "Succeeded"}})

    async def is_unready():  # A budget counts any pod that says Ready.
        await lab.client.patch(PODS.at(*job.key, "status"), {"status": {"conditions": []}})
        return (await lab.client.get(JOBS.at(lab.namespace, "migrate"), dict))["status"].get(
            "succeeded"
        )

    await until("the Job to end", is_unready)

    def among(*apps):
        return {"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]}

    selections = [
        ("web", among("web")),
        ("web", among("web", "migrate")),
        ("web", among("web", "db")),
        ("db", {"matchLabels": {"statefulset.kubernetes.io/pod-name": "db-0"}}),
        ("bare", among("bare")),
    ]
    wrong, refusals = [], 0
    for (app, selector), rule in itertools.product(selections, RULES):
        made = await lab.create(DISRUPTION_BUDGETS, "b", spec={"selector": selector, **rule})
        path = DISRUPTION_BUDGETS.at(lab.namespace, made["metadata"]["name"])

        async def counted(path=path):
            return (await lab.client.get(path, dict))["status"].get("conditions")

        await until("the budget's status", counted)
        try:
            await evict_patiently(lab.client, pods[app], dryRun=["All"])
            refused = False
        except (TooManyRequests, ServerError):
            refused = True
        report = await scan_cluster(
            lab.client, InstalledConfig(Config()), lab.namespace, lambda _: None
        )
        names = {
            f.workload.object.name
            for f in report.findings
            if f.exposure.risk.name == "BlocksNodeDrain"
        }
        wrong += (
            [(selector, rule, refused)] if bool(names & {app, pods[app].name}) != refused else []
        )
        refusals += refused
        await lab.client.delete(path)
    assert wrong == [] and 20 < refusals < 40
