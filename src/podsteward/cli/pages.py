"""Builds the HTML pages of the commands. Each is one file that loads nothing and runs no script."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import NamedTuple

from podsteward.core.text import one_line


class Bar(NamedTuple):
    start: float
    end: float
    colour: int  # The number of its entry in the chart's key.
    title: str


def text(words: str) -> str:
    return escape(one_line(words)).encode("ascii", "xmlcharrefreplace").decode()


def tag(name: str, words: str, css: str = "") -> str:
    return (
        f'<{name} class="{css}">{text(words)}</{name}>'
        if css
        else f"<{name}>{text(words)}</{name}>"
    )


def page(title: str, parts: Iterable[str]) -> str:
    template = Template(files(__package__).joinpath("page.html").read_text())
    return template.substitute(title=text(title), body="\n".join(parts))


def chart(
    rows: Iterable[tuple[str, Sequence[Bar]]],
    *,
    whole: float,
    key: Sequence[str],
    axis: Sequence[str],
) -> str:
    """Draw a bar chart whose rows run from 0 to `whole`."""

    def drawn(bar: Bar) -> str:
        start, end = (100 * min(each, whole) / (whole or 1) for each in (bar.start, bar.end))
        place = f"left:{min(start, 99.6):.2f}%;width:{end - start:.2f}%"
        return f'<i class="c{bar.colour % 11}" style="{place}" title="{text(bar.title)}"></i>'

    legend = "".join(f'<i class="c{n % 11}"></i>{text(each)}' for n, each in enumerate(key))
    tracks = (
        f'{tag("span", name)}<div class="track">{"".join(map(drawn, bars))}</div>'
        for name, bars in rows
    )
    ticks = "".join(tag("span", each) for each in axis)
    return (
        f'<p class="key">{legend}</p><div class="chart">{"".join(tracks)}'
        f'<span></span><div class="axis">{ticks}</div></div>'
    )
