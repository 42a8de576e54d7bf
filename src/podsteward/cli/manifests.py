"""Reads the manifests that a user names, and writes what became of them."""

import difflib
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml
from rich.console import Console
from rich.style import Style

from podsteward.core.documents import Document
from podsteward.core.errors import Problem
from podsteward.core.objects import Json
from podsteward.core.text import one_line, printable
from podsteward.kube.files import read_source
from podsteward.ops.preview import Previewed

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Write text in double quotes if it needs an escape.

    Only inside double quotes does an escape stand for what a terminal would obey.
    """
    style = None if printable(text) == text else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)
# Text that PyYAML would leave bare, and kubectl would then read as a boolean or a number.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"([yYnN]|[-+]?\.?[0-9][-+0-9a-fA-FxXoO_.]*)\Z"), None
)


def read(paths: Sequence[Path]) -> list[Document]:
    documents = [each for path in paths for each in read_source(path, what="manifest")]
    if not documents:
        named = ", ".join(map(str, paths))
        raise Problem(f"there is no object in {named}; give -f a manifest in YAML or JSON")
    return documents


def write(results: Sequence[Previewed], output: str) -> None:
    listing = {"apiVersion": "v1", "kind": "List", "items": [result.after for result in results]}
    if output == "json":
        print(json.dumps(listing, indent=2))
    elif output == "yaml":
        print(_yaml(listing), end="")
    coloured = Console().color_system is not None
    for result in results:
        lines = _diff(result) if output == "diff" else []
        if coloured:
            lines = [Style(color=_COLOURS.get(line[0])).render(line) for line in lines]
        if lines:
            print("\n".join(lines), flush=True)
        remarks = [*result.notes, *(f"warning: {warning}" for warning in result.warnings)]
        remarks += [f"held: {result.held}"] if result.held else []
        remarks += [f"refused: {result.refusal}"] if result.refusal else []
        if output == "diff" and not remarks and not lines:
            remarks = ["unchanged"]
        for remark in remarks:
            print(one_line(f"{result.title}: {remark}"), file=sys.stderr)


def _yaml(value: Json) -> str:
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=1_000_000, allow_unicode=True)
    return printable(text)


def _diff(result: Previewed) -> list[str]:
    if result.before == result.after:
        return []
    before, after = (_yaml(each).splitlines() for each in (result.before, result.after))
    title = one_line(result.title)
    return list(difflib.unified_diff(before, after, title, f"{title} (admitted)", lineterm=""))
