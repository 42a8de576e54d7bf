import re
from pathlib import Path

import msgspec
import pytest

from podsteward.core.errors import Problem
from podsteward.manager.config import Config, load_config


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "c.yaml").write_text(text)
        return load_config(tmp_path / "c.yaml")

    return load


@pytest.mark.parametrize(
    "text", ["", "{}", "# nothing\n", "drain:\n", "mesh: {consulAddress: null}"]
)
def test_nothing_means_the_defaults(load, text):
    assert load(text) == Config()


def test_an_empty_file_is_pointed_out_and_a_no_break_space_in_text_is_kept(load, caplog):
    assert load("{}") == Config() and not caplog.text
    assert load("\n") == Config() and "c.yaml is empty, so the defaults apply" in caplog.text
    assert load("mesh: {tokenFile: a\xa0b}  #\xa0c").mesh.token_file == "a\xa0b"


def test_the_documented_defaults_are_the_defaults_and_leave_no_key_out(load):
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    block = re.search(r"```yaml\n(.*?)```", page, re.S)[1]
    assert load(block) == Config()
    defaults = msgspec.to_builtins(Config())
    keys = [
        *defaults,
        *(key for each in defaults.values() if isinstance(each, dict) for key in each),
    ]
    assert [key for key in keys if f"{key}:" not in block] == []


def test_bare_on_and_off_are_words(load):
    config = load("liveness: {mode: off, maxRestarting: 3}\ngang: {admitter: on}")
    assert (config.liveness.mode, config.liveness.max_restarting, config.gang.admitter) == (
        "off",
        3,
        "on",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("livenes: {}", "c.yaml:1: livenes: unknown key; did you mean liveness?"),
        (
            "drain:\n  deadline_seconds: 3",
            "c.yaml:2: drain.deadline_seconds: unknown key; did you mean deadlineSeconds?",
        ),
        ("drain: {zzz: 1}", "the keys here are mode, seconds"),
        (
            "gang: {hold: strickt}",
            'gang.hold: "strickt" is not valid; expected one of gate, deny, strict; did you mean strict?',
        ),
        ("drain: {mode: true}", "expected one of off, audit, enforce"),
        ("drain: off", "write {mode: off}"),
        (
            "drain: {seconds: 5s}",
            'drain.seconds: "5s" is not valid; expected a whole number of seconds',
        ),
        ("drain: {seconds: true}", "drain.seconds"),
        ("drain: {deadlineSeconds: 0}", "from 1 to"),
        ("liveness: {maxRestarting: 120%}", "a percentage such as 20%"),
        ("liveness: {maxRestarting: -1}", "liveness.maxRestarting"),
        ("excludeNamespaces: [a, B]", 'excludeNamespaces[1]: "B" is not valid'),
        ("mesh: {consulAddress: 'consul:85000'}", "an address such as http://"),
        ("mesh: {consulAddress: 'http://u:p@consul'}", "an address such as http://"),
        ("mesh: {caCertificate: /ca.pem}", "not the name of a file"),
        ("mesh: {proxyResources: {cpuLimit: lots}}", "mesh.proxyResources.cpuLimit"),
        ("drain: {namespaceModes: {shop: audti}}", 'namespaceModes.shop: "audti" is not valid'),
        ("drain: {namespaceModes: {Shop: audit}}", "the name of a namespace"),
        ("[]", "expected a mapping"),
        ("drain:\n  seconds: 91", "c.yaml:2: drain.seconds: 91 is beyond deadlineSeconds (90)"),
        ("```yaml\ndrain: {}\n```\n", "c.yaml:1: this is a Markdown fence"),
        ("Use this:\n\n```\ndrain: {}\n```\n", "c.yaml:3: this is a Markdown fence"),
        ("drain:\n\xa0\xa0seconds: 3\n", "c.yaml:2: a no-break space (U+00A0)"),
        ("drain:\n  seconds:\xa03\n", "c.yaml:2: a no-break space"),
        ("drain:\n  seconds:\xa03\n  mode: audit\n", "c.yaml:2: a no-break space"),
        ("drain:\n  mode: audit\xa0\n", "c.yaml:2: a no-break space"),
        ("excludeNamespaces:\n-\xa0a\n", "c.yaml:2: a no-break space"),
        ("drain: {}\n---\ngang: {}", "one document"),
    ],
)
def test_a_mistake_names_its_place_and_the_remedy(load, text, message):
    with pytest.raises(Problem, match=re.escape(message)):
        load(text)
