"""What the features declare is what their code does, and the reference says so."""

import re
from pathlib import Path

import pytest

from podsteward.cli import mesh as mesh_commands
from podsteward.features.mesh import keys as mesh_keys
from podsteward.manager.features import FEATURES
from podsteward_tools import reference

ROOT = Path(__file__).parents[2]


def source_of(feature):
    files = (ROOT / "src/podsteward/features" / feature.name).rglob("*.py")
    return "".join(file.read_text() for file in files if file.name != "declarations.py")


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == reference.page(), "run `make chart`"


@pytest.mark.parametrize("feature", FEATURES, ids=lambda each: each.name)
def test_each_event_is_declared_and_each_declared_one_is_in_the_code(feature):
    source, declared = source_of(feature), {each.name for each in feature.events}
    recorded = set(re.findall(r'Notice\(\s*"(\w+)"', source))
    assert bool(recorded) == bool(declared) and recorded <= declared
    assert {name for name in declared if f'"{name}"' not in source} == set()


def test_each_of_our_own_keys_is_in_the_reference():
    source = "".join(file.read_text() for file in (ROOT / "src/podsteward").rglob("*.py"))
    found = set(re.findall(r'^\w+ = "((?:[-a-z]+\.)?podsteward\.io/[-a-z]*)"', source, re.M))
    # A scheduling gate, an instance of `hold.podsteward.io/NAME`, and two that no real pod has.
    found -= {
        "podsteward.io/gang",
        mesh_keys.HOLD,
        "podsteward.io/check",
        "podsteward.io/simulated",
    }
    page = reference.page()
    assert len(found) > 20 and {key for key in found if f"`{key}" not in page} == set()


def test_connect_inits_defaults_are_the_paths_that_injection_mounts():
    """The command repeats them, so that it starts without importing the feature."""
    assert str(mesh_commands.FOLDER) == mesh_keys.FOLDER
    assert str(mesh_commands.TOKEN_FILE) == f"{mesh_keys.LOGIN_FOLDER}/token"
