"""Files as people save them give one result, for `preview -f` and for `--config`."""

import io
import json
from pathlib import Path

import pytest
import yaml

from podsteward.cli import manifests
from podsteward.core.documents import parse_documents
from podsteward.core.errors import Problem
from podsteward.manager.config import Config, load_config
from podsteward.ops.preview import preview

MANIFEST = (Path(__file__).parents[2] / "examples/web.yaml").read_text()
CONFIG = "drain: &drain\n  mode: off\n  seconds: null\nliveness:\n  <<: {mode: audit}\n"
FORMS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16 from PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "JSON with tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(
        "utf-8-sig"
    ),
    "List": lambda text: json.dumps(
        {"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(text)]}
    ).encode(),
    "Helm": lambda text: f"---\n# Source: a\n---\n\n---\n# Source: b\n{text}\n---\n".encode(),
}


async def admitted(path):
    return [each.after for each in await preview(manifests.read([path]), Config(), namespace="n")]


async def configured(path):
    return load_config(path)


@pytest.mark.parametrize(
    ("text", "read"), [(MANIFEST, admitted), (CONFIG, configured)], ids=["f", "c"]
)
@pytest.mark.parametrize("form", FORMS)
async def test_every_form_from_a_file_a_folder_and_stdin(tmp_path, monkeypatch, text, read, form):
    (file := tmp_path / "a.yaml").write_text(text)
    expected = await read(file)
    assert expected != Config()
    file.write_bytes(FORMS[form](text))
    (tmp_path / "README.md").write_text("not: [yaml")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(file.read_bytes())))
    assert [await read(each) for each in (file, tmp_path, Path("-"))] == [expected] * 3


def test_a_configmap_stands_for_its_content(tmp_path):
    held = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"config.json": CONFIG}}
    (file := tmp_path / "a.yaml").write_text(yaml.safe_dump(held))
    assert load_config(file).drain.mode == "off"
    file.write_text(MANIFEST)
    with pytest.raises(Problem, match="expected the configuration itself"):
        load_config(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_tab_is_named_by_file_line_and_field(tmp_path, encoding):
    (file := tmp_path / "a.yaml").write_text("gang: {}\ndrain:\n\tseconds: 3\n", encoding)
    with pytest.raises(Problem, match=r"a\.yaml:3: seconds: a tab"):
        load_config(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_in_a_row_and_joined_files_keep_their_lines(encoding):
    def read(text):
        return [each.value for each in parse_documents(text.encode(encoding), source="f")]

    values = [{"a": "\U0001f600 \\ud83d\\ude00"}, {"b": {"c": 1}}]
    for indent in (None, 2):
        assert read("\n".join(json.dumps(each, indent=indent) for each in values)) == values
    assert read("a: 1\n\ufeff---\nb: 2\n") == [{"a": 1}, {"b": 2}]
    with pytest.raises(Problem, match="f:2: b: this key is repeated"):
        read('{"a": 1}\n{"b": 1, "b": 2}')
