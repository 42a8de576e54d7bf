"""How `rehearse` asks, and how its result looks."""

import json
import sys
from collections.abc import Iterator
from itertools import groupby

import typer

from podsteward.cli.console import OpsCommands, checked_namespace
from podsteward.core.errors import Problem
from podsteward.core.text import counted
from podsteward.ops.rehearse import Event, Rehearsal, Result, checked_url


class RehearseCommands(OpsCommands):
    """RehearseCommands runs `rehearse` against one cluster."""

    def rehearse(
        self,
        subject: list[str],
        namespace: str | None,
        url: str,
        event: Event,
        *,
        rate: int,
        seconds: float,
        yes: bool,
    ) -> bool:
        home, target = checked_namespace(namespace) or self._connection.namespace, checked_url(url)

        async def work(*, acts: bool, tells: bool) -> Result:
            async with self._connected(quiet=True) as (client, _):
                rehearsal = Rehearsal(client, event, target, rate)
                plan = await rehearsal.prepare(subject, home)
                if tells:
                    self._screen.remark(f"{plan} The cluster is {self._connection.cluster.server}.")
                return await rehearsal.run(seconds, self._screen.remark) if acts else Result()

        if not yes:  # It looks again afterwards, as the answer may take a while.
            self.run(work(acts=False, tells=True))
            if not sys.stdin.isatty():
                raise Problem("nothing was done, as nobody can be asked; pass --yes")
            if not typer.confirm("Go on?", err=True):
                raise Problem("nothing was done")
        result = self.run(work(acts=True, tells=yes))
        self._show(result, seconds)
        return result.finished and not result.lost

    def _show(self, result: Result, seconds: float) -> None:
        if self._output == "json":
            timeline = [
                {"seconds": round(each.seconds, 2), "pod": each.subject, "what": each.what}
                for each in result.timeline
            ]
            totals = {"sent": result.sent, "lost": result.lost, "finished": result.finished}
            print(json.dumps(totals | {"timeline": timeline}, indent=2))
            return
        self._screen.table(list(_rows(result)))
        style = "bold red" if result.lost else "bold green"
        self._screen.say(f"{result.lost:,} of {counted(result.sent, 'request')} lost.", style)
        if not result.finished:
            self._screen.paragraph(
                f"It had not recovered after {seconds:g} s; see `podsteward explain`."
            )


def _rows(result: Result) -> Iterator[tuple[str, str]]:
    """Yield the timeline, with the requests that were lost between two events on one line."""
    for is_loss, alike in groupby(result.timeline, key=lambda each: not each.subject):
        moments = list(alike)
        if is_loss:
            causes = ", ".join(dict.fromkeys(each.what for each in moments))
            lost = f"LOST {counted(len(moments), 'request')} until {moments[-1].seconds:.1f} s"
            yield f"{moments[0].seconds:6.1f} s", f"{lost}: {causes}"
        else:
            yield from (
                (f"{each.seconds:6.1f} s", f"pod/{each.subject} {each.what}") for each in moments
            )
