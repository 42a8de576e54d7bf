"""Lets several pytest workers share one cluster. File locks keep their tests apart.

A test runs beside others, in a namespace of its own and under its tier's usual podsteward. One that
is marked `alone` has the cluster to itself, and one that is marked `alone("agents")` has the agents.
"""

import fcntl
import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from podsteward.sandbox.cluster import Sandbox

KUBERNETES = os.environ.get("KUBERNETES", "")  # As in `make test KUBERNETES=1.30`.
_FOLDER = "PODSTEWARD_TEST_RUN"  # The workers inherit it.
_owned, _used = set(), set()  # What the running test has to itself, and what it has locked at all.


def pytest_configure(config):
    config.addinivalue_line("markers", "alone(what='cluster'): no other test may use it meanwhile")
    if not hasattr(config, "workerinput"):
        os.environ[_FOLDER] = folder = tempfile.mkdtemp(prefix="podsteward-")
        config.add_cleanup(lambda: _clean_up(Path(folder)))


def _clean_up(folder):
    if left := Sandbox.find(folder / "s"):  # Its workers were killed.
        left.down()
    shutil.rmtree(folder)


def _alone(item):
    marker = item.get_closest_marker("alone")
    return marker and (*marker.args, "cluster")[0]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Give all tests that run alone to one worker, which takes those that need the cluster last.

    While it has the agents to itself, the other workers take the tests that need none.
    """
    if hasattr(config, "workerinput"):
        turns = {"agents": 0, None: 1, "cluster": 2}
        items.sort(key=lambda item: (turns[_alone(item)], "agents" in item.fixturenames))
        for item in filter(_alone, items):
            item.add_marker(pytest.mark.xdist_group("alone"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Wait for the test's turn. This comes before its time limit starts."""
    uses = {"agents": "agents" in item.fixturenames, "cluster": "sandbox" in item.fixturenames}
    with ExitStack() as locks:
        for name in (name for name, used in uses.items() if used or name == _alone(item)):
            locks.enter_context(locked(name, shared=name != _alone(item)))
            _used.add(name)
        locks.callback(_used.clear)
        _owned.add(_alone(item))
        locks.callback(_owned.clear)
        return (yield)


def owns(what):
    return bool(_owned & {what, "cluster"})


def uses(what):
    return what in _used or owns(what)


@contextmanager
def locked(name, folder=None, *, shared=False):
    with Path(folder or os.environ[_FOLDER], f"{name}.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield file


@contextmanager
def shared_sandbox(*, simulate):
    """The first worker to come starts the cluster, and the last to leave ends it."""
    state = Path(os.environ[_FOLDER], "s")
    with ExitStack() as stack:
        with locked("start"):
            users = stack.enter_context(locked("users", shared=True))
            sandbox = Sandbox.find(state) or Sandbox.up(
                state, simulate=simulate, version=KUBERNETES
            )
        try:
            with sandbox.network():
                yield sandbox
        finally:
            with locked("start"), users, suppress(BlockingIOError):
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                sandbox.down()
