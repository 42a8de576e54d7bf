"""Reads the manifests that a user names, and writes what became of them."""

import difflib
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from rich.console import Console

from podsteward.app.preview import Previewed
from podsteward.core.documents import Document
from podsteward.core.errors import Problem
from podsteward.core.objects import Json
from podsteward.core.text import printable
from podsteward.kube.files import read_source

_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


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
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    for result in results:
        for line in _diff(result) if output == "diff" else ():
            console.print(printable(line), style=_STYLES.get(line[0]))
        remarks = [f"warning: {warning}" for warning in result.warnings]
        remarks += [f"held: {result.held}"] if result.held else []
        remarks += [f"refused: {result.refusal}"] if result.refusal else []
        if output == "diff" and not remarks and result.before == result.after:
            remarks = ["unchanged"]
        for remark in remarks:
            print(printable(f"{result.title}: {remark}"), file=sys.stderr)


def _yaml(value: Json) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=1_000_000, allow_unicode=True)


def _diff(result: Previewed) -> Iterator[str]:
    if result.before == result.after:
        return iter(())
    before, after = (_yaml(each).splitlines() for each in (result.before, result.after))
    return difflib.unified_diff(
        before, after, result.title, f"{result.title} (admitted)", lineterm=""
    )
