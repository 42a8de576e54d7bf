"""The table and the chart of the webhook's cost, as docs/performance.md shows them."""

import re
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parents[1] / "docs"
_LEFT, _WIDTH, _STEP = 230, 400, 34


class Row(NamedTuple):
    title: str
    cpu: float  # Microseconds.
    ratio: float
    p50: float  # Milliseconds.
    p99: float


def table(rows):
    lines = [
        "| Webhook | CPU for a review | Against the first row | p50 | p99 |",
        "|---|---|---|---|---|",
    ]
    for title, cpu, ratio, p50, p99 in rows:
        lines.append(
            f"| {title} | {cpu:,.0f} µs | {ratio:.2f} times | {p50:.2f} ms | {p99:.2f} ms |"
        )
    return "\n".join(lines)


def chart(rows):
    longest, shapes = max(row.cpu for row in rows), []
    for n, row in enumerate(rows):
        y, width = 44 + n * _STEP, _WIDTH * row.cpu / longest
        colour = "#1f6feb" if row.title.startswith("podsteward") else "#8c959f"
        shapes += [
            f'<text x="{_LEFT - 10}" y="{y + 16}" text-anchor="end">{row.title}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{width:.0f}" height="22" fill="{colour}"/>',
            f'<text x="{_LEFT + width + 8:.0f}" y="{y + 16}">{row.cpu:,.0f} µs</text>',
        ]
    size = f'width="{_LEFT + _WIDTH + 90}" height="{54 + len(rows) * _STEP}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">',
            '<rect width="100%" height="100%" fill="white"/>',
            '<text x="10" y="24" font-weight="bold">CPU for one mutated review (less is better)</text>',
            *shapes,
            "</svg>\n",
        ]
    )


def publish(rows):
    (DOCS / "webhook-cost.svg").write_text(chart(rows))
    page = DOCS / "performance.md"
    page.write_text(
        re.sub(r"\| Webhook \| CPU.*?(?=\n\n)", table(rows), page.read_text(), flags=re.S)
    )
