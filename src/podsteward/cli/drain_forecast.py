"""How `forecast` reads the cluster, and how it looks: as a table, as JSON, and as one HTML page."""

import gc
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from podsteward.cli import pages
from podsteward.cli.console import OpsCommands
from podsteward.cli.pages import Bar, tag
from podsteward.cli.terminal import Terminal
from podsteward.core.errors import Problem
from podsteward.core.objects import Json
from podsteward.core.selector import parse_selector
from podsteward.core.text import counted, duration, quoted
from podsteward.features import drain
from podsteward.features.drain.forecaster import Forecaster
from podsteward.features.drain.rules.forecast.blockers import Blocker
from podsteward.features.drain.rules.forecast.drainers import Drainer as Drainer
from podsteward.features.drain.rules.forecast.facts import Span
from podsteward.features.drain.rules.forecast.outcome import Forecast, Side, spell, subject_of
from podsteward.features.drain.rules.forecast.play import Upgrade as Upgrade
from podsteward.runtime import clock
from podsteward.runtime.cluster import ListedCluster
from podsteward.workloads.kinds import WorkloadName

_LOSSES = {"all": "all pods", "quorum": "quorum"}
_MAX_SHOWN = 20  # Of each list in the table.


class ForecastCommands(OpsCommands):
    """ForecastCommands runs `forecast` against one cluster."""

    async def forecast(
        self, names: Sequence[str], labels: str | None, upgrade: Upgrade
    ) -> Forecast:
        selector = parse_selector(labels) if labels else None
        if labels is not None and selector is None:  # An empty one may be an unset variable.
            raise Problem(f"-l: {quoted(labels)} is not a label selector, such as pool=blue")
        gc.disable()  # All that is read is kept, and walking it again and again costs a third.
        async with self._connected(quiet=True) as (client, home):
            with self._screen.counting("reading the cluster") as progress:
                cluster = ListedCluster(client, progress=progress)
                context = home.config.context(drain.FEATURE, cluster)
                forecaster = Forecaster(replace(context, switched_on=bool(home.switched_on)))
                await cluster.read()
        if refusal := cluster.forbidden.get("nodes"):
            raise refusal
        names = [name.removeprefix("node/") for name in names]
        found = forecaster.forecast(forecaster.nodes(names, selector), upgrade, clock.now())
        found.unknown += [f"{each}, which you may not list" for each in sorted(cluster.forbidden)]
        if home.switched_on is None:
            found.unknown.append("whether podsteward runs here; the verdict is stock's")
        return found


def write(found: Forecast, output: str) -> None:
    if output == "json":
        sides = {"stock": _fields(found.stock), "podsteward": _fields(found.podsteward)}
        whole = _fields(found.actual) | {"installed": found.installed, "unknown": found.unknown}
        print(json.dumps(whole | sides, indent=2))
    elif output == "html":
        print(pages.page("Forecast of a node drain", _page(found)))
    else:
        _table(found, Terminal("text"))


def _fields(side: Side) -> Json:
    def seconds(span: Span | None) -> Json | None:
        if span is None:
            return None
        least, most = (None if math.isinf(each) else each for each in span)
        return {"min": least and math.floor(least), "max": most and math.ceil(most)}

    def named(name: WorkloadName | None) -> Json:
        return dict(zip(WorkloadName._fields, name or ("", "", ""), strict=True))

    return {
        "finishes": side.finishes,
        "seconds": seconds(side.seconds),
        "blockers": [
            {"node": b.node, **named(b.workload), "pods": b.pods}
            | {"cause": b.cause, "why": b.why, "remedy": b.remedy}
            for b in side.blockers
        ],
        "downtime": [
            named(each.workload) | {"loses": each.loses, "seconds": seconds(each.seconds)}
            for each in side.downtime
        ],
        "pending": [named(name) | {"why": why} for name, why in side.pending.items()],
        "movedTwice": [named(name) | {"pods": count} for name, count in side.moved_twice.items()],
        "nodes": [
            {"name": n.node, "pods": n.pods, "begins": seconds(n.began), "ends": seconds(n.ended)}
            for n in side.nodes
        ],
    }


def _heading(found: Forecast) -> str:
    upgrade, nodes = found.upgrade, found.stock.nodes
    which = nodes[0].node if len(nodes) == 1 else counted(len(nodes), "node")
    pace = f", {upgrade.at_once} at a time" if len(nodes) > 1 else ""
    surge = f"a surge of {upgrade.surge}" if upgrade.surge else "no new node"
    verdict = "finishes" if found.actual.finishes else "does not finish"
    return f"A drain of {which} by {upgrade.drainer.name}{pace}, with {surge}, {verdict}."


def _summary(found: Forecast) -> list[tuple[str, ...]]:
    def column(side: Side) -> tuple[str, ...]:
        down = len({each.workload for each in side.downtime})
        return (
            "yes" if side.finishes else f"no, {counted(len(side.blockers), 'blocker')}",
            spell(side.seconds) if side.seconds else "-",
            counted(down, "workload") if down else "nothing",
            counted(side.moved_twice.total(), "pod"),
        )

    titles = ("Finishes", "Takes", "Goes down", "Moved twice")
    rows = zip(titles, column(found.stock), column(found.podsteward), strict=True)
    return [("", "STOCK", "WITH PODSTEWARD"), *rows]


def _assumption(found: Forecast) -> str:
    return "" if found.installed else "podsteward's side is as if every namespace had its label."


def _blockers(found: Forecast) -> Iterator[tuple[str, Blocker]]:
    """Yield each blocker once, with a title that says on which side it is."""
    stock, ours = set(found.stock.blockers), set(found.podsteward.blockers)
    for each in dict.fromkeys(
        (*found.actual.blockers, *found.stock.blockers, *found.podsteward.blockers)
    ):
        only = (
            ""
            if each in stock and each in ours
            else " (stock only)"
            if each in stock
            else " (podsteward only)"
        )
        yield (
            f"{each.node}: {subject_of(each.workload) if each.workload else 'the node'}{only}",
            each,
        )


def _downtime(found: Forecast) -> list[tuple[str, ...]]:
    stock, ours = (
        {(each.workload, each.loses): each.seconds for each in side.downtime}
        for side in (found.stock, found.podsteward)
    )
    longest = sorted(
        stock | ours, key=lambda key: -max(s.get(key, Span(0, 0)).most for s in (stock, ours))
    )
    return [
        (
            subject_of(key[0]),
            _LOSSES[key[1]],
            *(spell(s[key]) if key in s else "never" for s in (stock, ours)),
        )
        for key in longest
    ]


def _lists(found: Forecast) -> Iterator[tuple[str, list[str]]]:
    side = found.actual
    yield (
        "Left without a node",
        [f"{subject_of(name)}: {why}" for name, why in side.pending.items()],
    )
    again = side.moved_twice.most_common()
    yield "Moved twice", [f"{subject_of(name)}: {counted(n, 'pod')}" for name, n in again]
    yield "Not known", found.unknown


def _table(found: Forecast, screen: Terminal) -> None:
    def section(title: str, count: int) -> None:
        if count:
            more = f" (the first {_MAX_SHOWN} of {count:,}; -o html has all)" * (count > _MAX_SHOWN)
            print()
            screen.say(title + more, "bold")

    screen.paragraph(_heading(found), "bold green" if found.actual.finishes else "bold red")
    print()
    screen.table(_summary(found))
    screen.paragraph(_assumption(found), "dim")
    section("Blockers", len(blockers := list(_blockers(found))))
    for title, blocker in blockers[:_MAX_SHOWN]:
        screen.paragraph(title, "yellow", indent=2)
        screen.paragraph(blocker.why, indent=4)
        screen.command(blocker.remedy, indent=4)
    section("Goes down", len(downtime := _downtime(found)))
    for subject, loses, stock, ours in downtime[:_MAX_SHOWN]:
        screen.paragraph(
            f"{subject} loses {'its ' * (loses == 'quorum')}{loses}", "yellow", indent=2
        )
        screen.paragraph(f"stock: {stock}; with podsteward: {ours}", indent=4)
    for title, lines in _lists(found):
        section(title, len(lines))
        for line in lines[:_MAX_SHOWN]:
            screen.paragraph(line, indent=2, bullet="- ")


def _page(found: Forecast) -> Iterator[str]:
    def rows(cells: Sequence[Sequence[str]]) -> str:
        head, *rest = cells
        lines = [
            "".join(tag("th", c) for c in head),
            *("".join(tag("td", c) for c in r) for r in rest),
        ]
        return f'<table class="sides">{"".join(f"<tr>{each}</tr>" for each in lines)}</table>'

    yield tag("p", f"{_heading(found)} {_assumption(found)}")
    yield rows(_summary(found))
    sides = {"Stock": found.stock, "With podsteward": found.podsteward}
    ends = ((each.ended or each.began).most for side in sides.values() for each in side.nodes)
    whole = max(*ends, 10) * 1.1
    for title, side in sides.items():
        yield tag("h2", f"{title}: the nodes against time, if every pod takes its longest")
        key, axis = (
            ("drains", "blocked", "down, or no quorum"),
            [duration(whole * n / 4) for n in range(5)],
        )
        yield pages.chart(_tracks(side), whole=whole, key=key, axis=axis)
    if blockers := list(_blockers(found)):
        cells = (
            f"<tr>{tag('th', title)}<td>{tag('p', each.why)}{tag('code', each.remedy)}</td></tr>"
            for title, each in blockers
        )
        yield f"<h2>Blockers</h2><table>{''.join(cells)}</table>"
    if downtime := _downtime(found):
        yield "<h2>Goes down</h2>" + rows([("Workload", "Loses", *sides), *downtime])
    for title, lines in _lists(found):
        if lines:
            yield f"{tag('h2', title)}<ul>{''.join(tag('li', each) for each in lines)}</ul>"


def _tracks(side: Side) -> Iterator[tuple[str, list[Bar]]]:
    for node in side.nodes:
        if node.ended:
            title = f"{counted(node.pods, 'pod')}; done after {spell(node.ended)}"
            yield node.node, [Bar(node.began.most, node.ended.most, 0, title)]
        else:
            yield node.node, [Bar(node.began.most, math.inf, 1, "blocked")]
    for down in side.downtime:
        title = f"loses {_LOSSES[down.loses]}: {spell(down.seconds)}"
        yield subject_of(down.workload), [Bar(*span, 2, title) for span in down.spans]
