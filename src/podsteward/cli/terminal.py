"""Writes lines, tables and data. Data goes to stdout, and remarks to stderr."""

import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat

import yaml
from rich.console import Console
from rich.text import Text

from podsteward.core.objects import Json
from podsteward.core.text import one_line, printable

_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")  # As a shell splits them.


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


class Terminal:
    """Terminal is a command's output, on which other people's text stays text."""

    def __init__(self, output: str) -> None:
        self._output, self._console = output, Console(highlight=False, soft_wrap=True)
        self.redraws = output == "text" and self._console.is_terminal

    def remark(self, text: str) -> None:
        print(_one_line(text), file=sys.stderr)

    @contextmanager
    def counting(self, what: str) -> Iterator[Callable[[int], None]]:
        """Show a count of objects for the length of the block, if stderr is a terminal."""
        total = 0

        def add(count: int) -> None:
            nonlocal total
            total += count
            spinner.update(f"{what}: {total:,} objects")

        with Console(stderr=True).status(what) as spinner:
            yield add

    def _data(self, value: Json, *, stream: bool = False) -> bool:
        """Write `value` if the output is JSON or YAML, and return whether it is."""
        if self._output == "json":
            print(json.dumps(value, indent=None if stream else 2), flush=True)
        elif self._output == "yaml":
            print(yaml.safe_dump(value, sort_keys=False, explicit_start=stream), end="", flush=True)
        return self._output != "text"

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Text(_one_line(text), style))

    def paragraph(self, text: str, style: str = "", *, indent: int = 0, bullet: str = "") -> None:
        """Print text that is wrapped to the terminal. A name is never broken."""
        lines = textwrap.wrap(
            _one_line(text),
            self._console.width,
            initial_indent=" " * indent + bullet,
            subsequent_indent=" " * (indent + len(bullet)),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in lines:
            if style:
                self._console.print(Text(line, style))
            else:
                print(line)  # Many times quicker.

    def command(self, text: str, *, indent: int = 0) -> None:
        """Print a command so that it can still be pasted when it takes several lines."""
        words, lines, width = _WORD.findall(one_line(text)), [""], self._console.width - indent - 2
        if words[:1] not in (["kubectl"], ["podsteward"]):
            return self.paragraph(text, indent=indent)
        comment = words.index("#") if "#" in words else len(words)
        for word in words[:comment]:
            if lines[-1] and len(lines[-1]) + 1 + len(word) > width:
                lines[-1:] = [f"{lines[-1]} \\", " "]
            lines[-1] += f" {word}" if lines[-1] else word
        for line in textwrap.wrap(" ".join(words[comment + 1 :]), width):
            lines.insert(-sum(not each.startswith("#") for each in lines), f"# {line}")
        return self.lines(lines, indent=indent)

    def lines(self, lines: Sequence[str], *, indent: int = 0) -> None:
        """Print lines with their own spacing."""
        for each in lines:
            print(" " * indent + one_line(each), flush=True)

    def table(
        self,
        rows: Sequence[Sequence[str]],
        styles: dict[str, str] | None = None,
        *,
        indent: int = 0,
        below: Sequence[Sequence[str]] = (),
    ) -> None:
        """Print a table as kubectl does, with nothing cut or wrapped.

        `styles` go by the first cell. `below` has, for each row, the lines to print under it.
        """
        cells = [[_one_line(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row, lines in zip(cells, chain(below, repeat(())), strict=False):
            padded = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
            line = Text(" " * indent + padded.rstrip())
            line.stylize((styles or {}).get(row[0], ""), indent, indent + len(row[0]))
            self._console.print(line)
            for each in lines:
                print(one_line(each))
