import os
import subprocess

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.lanes"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (sandbox := getattr(item, "funcargs", {}).get("sandbox")):
        report.sections.append(("the cluster", _describe(sandbox, item.funcargs.get("lab"))))
    # A machine may lack what a tier needs. CI may not.
    if report.skipped and os.environ.get("PODSTEWARD_NO_SKIPS"):
        report.outcome, report.longrepr = (
            "failed",
            f"skipping is not allowed here: {report.longrepr}",
        )
    return report


def _describe(sandbox, lab):
    """The sandbox is gone by the time anybody reads the failure, so keep what explains it."""
    daemons = sandbox.daemons
    lines = [f"{name} has died" for name in daemons.names() if not daemons.pid(name)]
    if lab:
        get = [
            "kubectl",
            "--request-timeout=5s",
            "-n",
            lab.namespace,
            "get",
            "pods,events",
            "-owide",
        ]
        shown = subprocess.run(get, env=sandbox.environment(), capture_output=True, text=True)
        rows = (shown.stdout + shown.stderr).splitlines()
        lines += [" ".join(row.split()) for row in rows[:12] + rows[12:][-12:]]
    logs = [
        "kubectl",
        "--request-timeout=5s",
        "-n",
        "podsteward-system",
        "logs",
        "--prefix",
        "--tail=4",
    ]
    ours = [*logs, "-l", "app.kubernetes.io/name=podsteward", "--ignore-errors"]
    shown = subprocess.run(ours, env=sandbox.environment(), capture_output=True, text=True)
    lines += [line[:600] for line in shown.stdout.splitlines()]
    calls = daemons.log("apiserver").read_text().splitlines()
    lines += [line[:600] for line in calls if "Failed calling webhook" in line][-4:]
    for name in daemons.names():
        if name.startswith("podsteward") or name.endswith(("agent", "simulator")):
            lines += [
                f"{name}: {line[:600]}" for line in daemons.log(name).read_text().splitlines()[-4:]
            ]
    return "\n".join(lines)
