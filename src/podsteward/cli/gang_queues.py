"""How `queues` reads the cluster, and how it looks."""

import csv
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from itertools import pairwise

from podsteward.cli import pages
from podsteward.cli.console import OpsCommands
from podsteward.cli.pages import tag
from podsteward.cli.render import age
from podsteward.cli.terminal import Terminal
from podsteward.core.errors import Problem
from podsteward.core.objects import Json, timestamp
from podsteward.core.quantity import in_base_units, is_bytes, spell_roughly
from podsteward.core.text import duration
from podsteward.features import gang
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.queues import QueueReader, QueueReport, Slot, WaitingGang
from podsteward.features.gang.rules.queue.estimates import Allotment
from podsteward.features.gang.rules.queue.usage import Numbers
from podsteward.kube.resources import CONFIG_MAPS, Resource
from podsteward.runtime import clock
from podsteward.runtime.cluster import ListedCluster

BAR_WIDTH = 20
_MAX_ROWS = 500


class QueueCommands(OpsCommands):
    """QueueCommands runs `queues` against one cluster."""

    async def _read(self, *needed: Resource) -> tuple[QueueReader, ListedCluster]:
        async with self._connected() as (client, home):
            cluster = ListedCluster(client)
            reader = QueueReader(home.config.context(gang.FEATURE, cluster))
            await cluster.read()
        for refusal in filter(None, (cluster.forbidden.get(each.plural) for each in needed)):
            raise refusal
        return reader, cluster

    async def usage(self, output: str, since: datetime | None, until: datetime | None) -> None:
        reader, _ = await self._read(POD_GROUPS, CONFIG_MAPS)
        last = (until or clock.now()).date()
        first = since.date() if since else last - timedelta(days=29)
        if first > last:
            raise Problem(f"--since {first} is after {last}; name an earlier day")
        QueueScreen(output).usage(reader.usage(first, last, clock.now()), first, last)

    async def queues(self, output: str) -> None:
        reader, cluster = await self._read(POD_GROUPS)
        screen, report = QueueScreen(output), reader.report(now := clock.now())
        if unread := sorted(cluster.forbidden):
            screen.remark(f"you may not list {', '.join(unread)}, so this may be incomplete")
        if report.volcano_runs:
            screen.remark("Volcano runs, and orders its gangs itself; this is how podsteward would")
        if output == "html":
            print(pages.page("The plan of the queues", _page(report, now)))
        else:
            screen.queues(report, now)


def bar(each: Allotment) -> str:
    """Draw the use within the share, then what is borrowed or else unused, out of the cluster's all."""
    scale = BAR_WIDTH / max(each.whole, each.use, each.share, 1)
    use, share = (max(round(n * scale), n > 0) for n in (each.use, each.share))
    drawn = "#" * min(use, share) + ("+" * (use - share) or "-" * (share - use))
    return f"[{drawn.ljust(BAR_WIDTH, '.')}]"


class QueueScreen(Terminal):
    """QueueScreen writes the queues and the line as text, JSON or YAML."""

    def __init__(self, output: str) -> None:
        super().__init__(output if output in ("json", "yaml") else "text")
        self._as_csv = output == "csv"

    def usage(self, seconds: Numbers, first: date, last: date) -> None:
        rows = [
            (queue, namespace, name, in_base_units(name, number) / 3600)
            for account, numbers in sorted(seconds.items())
            for queue, _, namespace in [account.rpartition("/")]
            for name, number in sorted(numbers.items())
        ]
        fields = ("queue", "namespace", "resource", "hours")
        data = [dict(zip(fields, row, strict=True)) for row in rows]
        if self._as_csv:
            csv.writer(sys.stdout, lineterminator="\n").writerows([fields, *rows])
        elif not self._data({"since": f"{first}", "until": f"{last}", "usage": data}):
            spelled = ((*account, name, _hours(name, hours)) for *account, name, hours in rows)
            self.table([tuple(map(str.upper, fields)), *spelled])
            self.say(f"From {first} to {last}, in days of UTC.")

    def queues(self, report: QueueReport, now: datetime) -> None:
        by_queue = {q: [a for a in report.allotments if a.queue == q] for q in report.queues}
        queues = [
            {
                "name": name,
                "parent": next(iter(report.queues[name]), None),
                "fault": report.faults.get(name),
                "resources": list(map(_allotment_fields, some)),
            }
            for name, some in by_queue.items()
        ]
        outside = {name: in_base_units(name, number) for name, number in report.outside.items()}
        line = list(map(_gang_fields, report.line))
        if self._data({"queues": queues, "outsideQueues": outside, "line": line}):
            return
        drawn = dict(_branches(report.queues))
        rows = [
            (drawn[name], *row)
            for name, some in by_queue.items()
            for row in list(map(_allotment_row, some))
            or [("-", "-", "-", "-", report.faults.get(name, "idle"))]
        ]
        rows += [
            ("(no queue)", name, "-", spell_roughly(name, number), "-", "")
            for name, number in report.outside.items()
        ]
        if rows:
            legend = "BAR (# used, + borrowed, - unused share)"
            header = ("QUEUE", "RESOURCE", "SHARE", "USE", "BORROWED", legend)
            self.table([header, *rows], dict.fromkeys(drawn.values(), "cyan"))
            print()
        if not report.line:
            self.say("No gang waits.")
            return
        heads = ("PLACE", "NAMESPACE", "GANG", "QUEUE", "FOR", "STARTS IN", "REASON", "WAITING FOR")
        self.table([heads, *(_gang_row(each, now) for each in report.line)], {"-": "yellow"})


def _hours(resource: str, hours: float) -> str:
    return f"{hours / 2**30:,.2f} (GiB)" if is_bytes(resource) else f"{hours:,.2f}"


def _page(report: QueueReport, now: datetime) -> Iterator[str]:
    known = (moment for each in report.plan for moment in (each.since, each.until) if moment)
    whole = 1.1 * max(((each - now).total_seconds() for each in known), default=3600)
    key = ("runs, with a time limit", "runs, with none", "planned")

    def drawn(slot: Slot) -> pages.Bar:
        start = (slot.since - now).total_seconds() if slot.since else 0
        end = (slot.until - now).total_seconds() if slot.until else whole
        return pages.Bar(
            start, max(end, start), 2 if slot.since else int(slot.until is None), slot.gang
        )

    slots = sorted(report.plan, key=lambda each: (each.node, each.since or now, each.gang))
    yield tag("p", f"Nodes against time, as of {timestamp(now)}. Each row is one gang on one node.")
    if len(slots) > _MAX_ROWS:  # The nodes that something is planned on say the most.
        planned = {each.node for each in slots if each.since}
        slots = sorted(slots, key=lambda each: each.node not in planned)[:_MAX_ROWS]
        yield tag("p", f"Only {_MAX_ROWS} rows are drawn.", "note")
    rows = ((f"{each.node}: {each.gang}", [drawn(each)]) for each in slots)
    yield pages.chart(rows, whole=whole, key=key, axis=("now", f"in {duration(whole)}"))
    yield "<h2>The line</h2><table>"
    for each in report.line:
        who = tag("small", f"{each.place or '-'}, in {each.queue}") + pages.text(
            f"{each.namespace}/{each.name}"
        )
        start = tag("p", f"Its start is {each.start}.") if str(each.start) else ""
        yield f"<tr><th>{who}</th><td>{tag('p', each.wait.message)}{start}</td></tr>"
    yield "</table>"


def _branches(queues: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, str]]:
    """Yield each queue's name with the lines that join it to its parent."""
    last = {above[0]: name for name, above in queues.items() if above}
    for name, above in queues.items():
        ends = [last[parent] == each for each, parent in pairwise((name, *above))]
        stem = "".join("   " if end else "|  " for end in reversed(ends[1:]))
        yield name, stem + ("" if not ends else "`- " if ends[0] else "|- ") + name


def _allotment_row(each: Allotment) -> tuple[str, ...]:
    numbers = (spell_roughly(each.resource, n) for n in (each.share, each.use, each.borrowed))
    return (each.resource, *numbers, bar(each))


def _gang_row(each: WaitingGang, now: datetime) -> tuple[str, ...]:
    starts = age(now, each.start.at) if each.start.at else "-"
    why = "; ".join(
        filter(None, (each.wait.message, str(each.start) and f"its start is {each.start}"))
    )
    who = (str(each.place or "-"), each.namespace, each.name, each.queue)
    return (*who, age(each.since, now), starts, each.wait.reason, why)


def _allotment_fields(each: Allotment) -> Json:
    numbers = {"share": each.share, "use": each.use, "borrowed": each.borrowed, "total": each.whole}
    return {"resource": each.resource} | {
        name: in_base_units(each.resource, number) for name, number in numbers.items()
    }


def _gang_fields(each: WaitingGang) -> Json:
    return {
        "place": each.place,
        "namespace": each.namespace,
        "workload": each.name,
        "podGroup": each.group,
        "queue": each.queue,
        "reason": each.wait.reason,
        "message": each.wait.message,
        "since": timestamp(each.since),
        "estimatedStart": each.start.at and timestamp(each.start.at),
        "reserved": each.start.reserved,
        "whyNoEstimate": each.start.why_not or None,
    }
