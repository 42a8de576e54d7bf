"""The commands that start a cluster of their own, and so run when no other is up."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from podsteward.sandbox import binaries, boxes, nodes
from podsteward.sandbox.cluster import PODSTEWARD

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def podsteward(*argv, program=PODSTEWARD, **options):
    return subprocess.run([*program, *argv], capture_output=True, text=True, **options)


def leftovers(folder):
    """Processes that mention the folder, and any cgroup of a sandbox."""
    found = [str(each) for parent in boxes.own_cgroups() for each in parent.glob("podsteward-*")]
    for process in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            command = process.read_text()
        except (OSError, UnicodeError):
            continue
        found += [command] if str(folder) in command else []
    return found


def test_up_exec_and_down(tmp_path_factory):
    state = tmp_path_factory.mktemp("s") / "s"
    env, before = os.environ | {"PODSTEWARD_SANDBOX": str(state)}, leftovers(state)
    try:
        started = podsteward("sandbox", "up", "--nodes", "1", env=env)
        assert started.returncode == 0, started.stderr
        assert ("simulated" in started.stderr) == bool(nodes.obstacle(state))
        assert "already" in podsteward("sandbox", "up", env=env).stderr
        listed = podsteward(
            "sandbox", "exec", "--", "kubectl", "get", "nodes", "-o", "name", env=env
        )
        assert listed.stdout == "node/node1\n"
        assert podsteward("sandbox", "exec", "sh", "-c", "exit 7", env=env).returncode == 7
    finally:
        assert podsteward("sandbox", "down", env=env).returncode == 0
    assert not state.exists() and leftovers(state) == before
    assert "sandbox up" in podsteward("sandbox", "exec", "true", env=env).stderr


def test_a_folder_with_other_files_is_refused_and_kept(tmp_path):
    (tmp_path / "precious").touch()
    assert podsteward("sandbox", "up", "--state", str(tmp_path)).returncode == 2
    podsteward("sandbox", "down", "--state", str(tmp_path))
    assert (tmp_path / "precious").exists()


@pytest.mark.parametrize(
    ("moment", "ending"),
    [("API server is ready", signal.SIGINT), ("podsteward is running", signal.SIGTERM)],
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


def test_programs_come_from_the_named_folder_then_from_path(tmp_path, monkeypatch):
    for folder, names in (("named", ["etcd"]), ("path", ["etcd", "kubectl"])):
        (tmp_path / folder).mkdir()
        for name in names:
            (tmp_path / folder / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    found = binaries.locate(["etcd", "kubectl"], folder=tmp_path / "named", say=pytest.fail)
    assert found == {"etcd": f"{tmp_path}/named/etcd", "kubectl": f"{tmp_path}/path/kubectl"}


def test_the_demo_passes_on_this_machines_best_nodes():
    done = podsteward("demo")
    assert (done.returncode, done.stdout.count("  ok\n")) == (0, 4), done.stdout + done.stderr


def test_the_demo_passes_on_simulated_nodes_from_a_wheel_outside_the_checkout(tmp_path):
    def run(*argv):
        subprocess.run(argv, check=True, capture_output=True)

    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    (wheel,) = tmp_path.glob("*.whl")
    run(tmp_path / "venv/bin/pip", "install", "-c", ROOT / "constraints.txt", f"{wheel}[sandbox]")
    done = podsteward(
        "demo", "--simulate", program=[tmp_path / "venv/bin/podsteward"], cwd=tmp_path
    )
    assert (done.returncode, done.stdout.count("  ok\n")) == (0, 4), done.stdout + done.stderr
    assert "simulated" in done.stderr and "local processes" in done.stdout
