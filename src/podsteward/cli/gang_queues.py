"""How `queues` reads the cluster, and how it looks."""

from datetime import datetime

from podsteward.cli.console import OpsCommands
from podsteward.cli.render import age
from podsteward.cli.terminal import Terminal
from podsteward.core.objects import Json, timestamp
from podsteward.core.quantity import in_base_units, spell_roughly
from podsteward.features import gang
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.queues import QueueReader, QueueReport, WaitingGang
from podsteward.features.gang.rules.standings import Allotment
from podsteward.runtime import clock
from podsteward.runtime.cluster import ListedCluster

BAR_WIDTH = 20


class QueueCommands(OpsCommands):
    """QueueCommands runs `queues` against one cluster."""

    async def queues(self, output: str) -> None:
        async with self._connected() as (client, home):
            cluster = ListedCluster(client)
            reader = QueueReader(home.config.context(gang.FEATURE, cluster))
            await cluster.read()
        if refusal := cluster.forbidden.get(POD_GROUPS.plural):
            raise refusal
        screen, report = QueueScreen(output), reader.report(now := clock.now())
        if unread := sorted(cluster.forbidden):
            screen.remark(f"you may not list {', '.join(unread)}, so this may be incomplete")
        if report.volcano_runs:
            screen.remark("Volcano runs, and orders its gangs itself; this is how podsteward would")
        screen.queues(report, now)


def bar(each: Allotment) -> str:
    """Draw the use within the share, then what is borrowed or else unused, out of the cluster's all."""
    scale = BAR_WIDTH / max(each.whole, each.use, each.share, 1)
    use, share = (max(round(n * scale), n > 0) for n in (each.use, each.share))
    drawn = "#" * min(use, share) + ("+" * (use - share) or "-" * (share - use))
    return f"[{drawn.ljust(BAR_WIDTH, '.')}]"


class QueueScreen(Terminal):
    """QueueScreen writes the queues and the line as text, JSON or YAML."""

    def queues(self, report: QueueReport, now: datetime) -> None:
        by_queue = {q: [a for a in report.allotments if a.queue == q] for q in report.queues}
        queues = [
            {"name": name, "resources": list(map(_allotment_fields, some))}
            for name, some in by_queue.items()
        ]
        if self._data({"queues": queues, "line": list(map(_gang_fields, report.line))}):
            return
        rows = [
            row
            for name, some in by_queue.items()
            for row in list(map(_allotment_row, some))
            or [(name, "-", "-", "-", "-", report.faults.get(name, "idle"))]
        ]
        if rows:
            legend = "# USED, + BORROWED, - UNUSED SHARE"
            header = ("QUEUE", "RESOURCE", "SHARE", "USE", "BORROWED", legend)
            self.table([header, *rows], dict.fromkeys(by_queue, "cyan"))
            print()
        if not report.line:
            self.say("No gang waits.")
            return
        heads = ("PLACE", "NAMESPACE", "GANG", "QUEUE", "FOR", "STARTS IN", "REASON", "WAITING FOR")
        self.table([heads, *(_gang_row(each, now) for each in report.line)], {"-": "yellow"})


def _allotment_row(each: Allotment) -> tuple[str, ...]:
    numbers = (spell_roughly(each.resource, n) for n in (each.share, each.use, each.borrowed))
    return (each.queue, each.resource, *numbers, bar(each))


def _gang_row(each: WaitingGang, now: datetime) -> tuple[str, ...]:
    starts = age(now, each.starts_by) if each.starts_by else "-"
    who = (str(each.place or "-"), each.namespace, each.name, each.queue)
    return (*who, age(each.since, now), starts, each.wait.reason, each.wait.message)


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
        "estimatedStart": each.starts_by and timestamp(each.starts_by),
    }
