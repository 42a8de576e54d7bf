"""The commands that start a cluster of their own, and so run when no other is up."""

import asyncio
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from podsteward.core.errors import Problem
from podsteward.sandbox import binaries
from podsteward.sandbox.cluster import PODSTEWARD
from podsteward.sandbox.lab import until
from tests.support.commands import leftovers, podsteward

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    """The future command of a wheel in a venv of its own. That is made while earlier tests wait."""
    folder = tmp_path_factory.mktemp("wheel")

    def run(*argv):
        subprocess.run(["nice", *argv], check=True, capture_output=True)

    def install():
        run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT)
        run(sys.executable, "-m", "venv", folder / "venv")
        (wheel,) = folder.glob("*.whl")
        run(folder / "venv/bin/pip", "install", "-c", ROOT / "constraints.txt", f"{wheel}[sandbox]")
        return folder / "venv/bin/podsteward"

    with ThreadPoolExecutor() as pool:
        yield pool.submit(install)


def test_a_folder_with_other_files_is_refused_and_kept(tmp_path):
    (tmp_path / "precious").touch()
    assert podsteward("sandbox", "up", "--state", str(tmp_path)).returncode == 2
    podsteward("sandbox", "down", "--state", str(tmp_path))
    assert (tmp_path / "precious").exists()


@pytest.mark.parametrize(
    ("moment", "ending"),
    [
        ("API server is ready", signal.SIGINT),
        pytest.param("podsteward is running", signal.SIGTERM),
    ],
)
def test_an_interrupted_demo_leaves_nothing_behind(tmp_path_factory, moment, ending):
    scratch = tmp_path_factory.mktemp("t")
    before = leftovers(scratch)
    with subprocess.Popen(
        [*PODSTEWARD, "demo"],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch)},
    ) as demo:
        assert any(moment in line for line in demo.stderr)
        assert leftovers(scratch) != before
        demo.send_signal(ending)
        assert "Traceback" not in demo.stderr.read()
    assert demo.returncode != 0 and leftovers(scratch) == before and not any(scratch.iterdir())


def test_down_ends_what_exec_has_started_but_not_its_own_caller(tmp_path_factory):
    state = tmp_path_factory.mktemp("t") / "s"
    env, before = os.environ | {"PODSTEWARD_SANDBOX": str(state)}, leftovers(state)
    assert podsteward("sandbox", "up", "--nodes", "0", env=env).returncode == 0
    strays = f"for _ in 1 2; do setsid sh -c 'sleep 600; : {state}' >/dev/null 2>&1 & done"
    podsteward("sandbox", "exec", "--", "sh", "-c", strays, env=env)
    asyncio.run(until("both", lambda: sum("sleep 600" in each for each in leftovers(state)) == 2))
    ended = podsteward("sandbox", "exec", "sh", "-c", "podsteward sandbox down; echo $?", env=env)
    assert (ended.stdout, leftovers(state)) == ("The sandbox is gone.\n0\n", before)


def test_programs_come_from_the_named_folder_then_from_path(tmp_path, monkeypatch):
    for folder, names in (("named", ["etcd"]), ("path", ["etcd", "kubectl"])):
        (tmp_path / folder).mkdir()
        for name in names:
            (tmp_path / folder / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    found = binaries.locate(["etcd", "kubectl"], folder=tmp_path / "named", say=pytest.fail)
    assert found == {"etcd": f"{tmp_path}/named/etcd", "kubectl": f"{tmp_path}/path/kubectl"}


@pytest.mark.parametrize("version", ["1.29.4", "latest", "1", "1.30/../x"])
def test_a_version_that_cannot_be_run_is_refused_before_anything_is_fetched(version):
    with pytest.raises(Problem, match=r"name 1\.30 or newer"):
        binaries.locate(["kubectl"], folder=None, say=pytest.fail, version=version)


def test_the_demo_passes_on_this_machines_best_nodes():
    done = podsteward("demo")
    assert (done.returncode, done.stdout.count("  ok\n")) == (0, 6), done.stdout + done.stderr


def test_the_demo_passes_on_simulated_nodes_from_a_wheel_outside_the_checkout(installed, tmp_path):
    done = podsteward("demo", "--simulate", program=[installed.result()], cwd=tmp_path)
    assert (done.returncode, done.stdout.count("  ok\n")) == (0, 6), done.stdout + done.stderr
    assert "simulated" in done.stderr and "local processes" in done.stdout


def test_scan_and_forecast_run_from_the_wheel(installed, tmp_path_factory):
    folder, wheel = tmp_path_factory.mktemp("t"), installed.result()
    options = {"cwd": folder, "env": os.environ | {"PODSTEWARD_SANDBOX": str(folder / "s")}}

    def inside(*argv):
        return podsteward("sandbox", "exec", "--", *argv, program=[wheel], **options)

    podsteward("sandbox", "up", "--simulate", program=[wheel], check=True, **options)
    try:
        inside("kubectl", "apply", "-f", ROOT / "examples/billing.yaml")
        inside("kubectl", "-n", "billing", "rollout", "status", "deployment/invoices")
        scan, forecast = (inside(wheel, each, "-o", "html") for each in ("scan", "forecast"))
    finally:
        podsteward("sandbox", "down", program=[wheel], **options)
    assert "BlocksNodeDrain" in scan.stdout, scan.stderr
    assert (forecast.returncode, "does not finish" in forecast.stdout) == (1, True), forecast.stderr
