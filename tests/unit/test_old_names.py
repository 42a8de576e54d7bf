"""Every public name of the first release still imports from its place, and takes its arguments."""

import importlib
import inspect
import re
import subprocess
import sys
import warnings

import pytest

from podsteward.deprecated import table
from podsteward.kube.client import Client
from podsteward.kube.config import Cluster, Connection, User
from podsteward.runtime.informer import Informer
from podsteward.runtime.store import Store
from tests.support.objects import DATA, NOW, pod

LINES = [line.split() for line in (DATA / "first_release_names.txt").read_text().splitlines()[1:]]


def old(module, name):
    with pytest.deprecated_call(match=f"podsteward.{module}.{name} is deprecated"):
        return getattr(importlib.import_module(f"podsteward.{module}"), name)


def todays_keywords(function):
    function = function.__init__ if inspect.isclass(function) else function
    module = getattr(function, "__module__", "").removeprefix("podsteward.")
    return table.KEYWORDS.get(f"{module}:{getattr(function, '__qualname__', '')}", {})


def faults(module, item):
    path, arguments = re.fullmatch(r"([\w.]+)(?:\((.*)\))?", item).groups()
    found = importlib.import_module(f"podsteward.{module}")
    for step in path.split("."):
        found = getattr(found, step, None)
    if found is None:
        yield f"{path} is gone"
    elif arguments is not None:
        renamed = todays_keywords(found)
        given = [(renamed.get(a.strip("*="), a.strip("*=")), a) for a in arguments.split(",") if a]
        given = [(name, written) for name, written in given if name]
        now = (
            {}
            if inspect.isclass(found) and issubclass(found, Exception) and not given
            else inspect.signature(found).parameters
        )
        now = {name: each for name, each in now.items() if name not in ("self", "cls")}
        positional = [name for name, written in given if not written.startswith("*")]
        if positional != [n for n, p in now.items() if p.kind != p.KEYWORD_ONLY][: len(positional)]:
            yield f"{path} takes other positional arguments"
        always = {name for name, written in given if not written.endswith("=")}
        needed = {n for n, p in now.items() if p.default is p.empty and "VAR" not in p.kind.name}
        if {name for name, _ in given} - now.keys() or needed - always:
            yield f"{path} takes other arguments"


def test_each_name_imports_and_takes_its_arguments():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        found = [f"{m}: {fault}" for m, *items in LINES for i in items for fault in faults(m, i)]
    assert found == [] and sum(map(len, LINES)) > 1400


def test_each_old_name_warns():
    for module, *items in LINES:
        names = {re.match(r"\w+", item)[0] for item in items}
        for name in names if module in table.MODULES else table.NAMES.get(module, ()):
            assert old(module, name) is not None


async def test_old_attributes_keywords_and_arguments_do_what_they_did():
    account = old("core.account", "Account")("gang", "Held", "")
    with pytest.deprecated_call():
        assert pod().unchanged == {"uid": "p", "resourceVersion": "1"}
    with pytest.deprecated_call():
        assert old("app.ops.status", "Wait")("ns", "pod/p", account=account).account is account
    config = old("app.config", "Config")("home", (), old("core.settings", "Modal")(mode="off"))
    assert (config.liveness.mode, config.drain.mode) == ("off", "enforce")

    async with Client(Connection(Cluster("http://127.0.0.1:1"), User())) as client:
        workloads = importlib.import_module("podsteward.runtime.workloads").Workloads
        effects = importlib.import_module("podsteward.features.gang.effects").Effects
        with pytest.deprecated_call():
            assert isinstance(workloads(client).informers["Job"], Informer)
        with pytest.deprecated_call():
            assert effects(client, Store(), workloads(client=client)).next_wake is None
        caches = old("app.caches", "Caches")(client, default := type(config)())
        old("app.wiring", "watch_for_controllers")(caches)
        assert old("app.wiring", "live_pipeline")(default, caches)
        assert "podgroups" in caches.unready() and caches.drained_pods == [caches.pods]
        facts = old("app.ops.facts", "Facts")(client, default, "ns")
        assert [each.feature for each in facts.accounts(pod(), NOW)] == list(default.features)


def test_the_old_chart_module_still_runs(tmp_path):
    (tmp_path / "files").mkdir()
    subprocess.run([sys.executable, "-m", "podsteward.app.chart", tmp_path], check=True)
    assert (tmp_path / "files/admission.yaml").exists()


def test_a_star_import_brings_the_old_names():
    for module, *items in LINES:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            exec(f"from podsteward.{module} import *", found := {})
        assert {re.match(r"\w+", item)[0] for item in items} - found.keys() == set(), module
