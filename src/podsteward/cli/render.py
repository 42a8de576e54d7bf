"""How the operator's commands look."""

from collections.abc import Sequence
from datetime import datetime

from podsteward.cli.terminal import Terminal
from podsteward.core.objects import Json, timestamp
from podsteward.core.status import FeatureStatus
from podsteward.core.text import counted, duration, some_of
from podsteward.ops.check import Result
from podsteward.ops.dependents import Dependent
from podsteward.ops.explain import Explanation
from podsteward.ops.feature_status import SWITCHED_OFF
from podsteward.ops.status import Overview, Wait
from podsteward.ops.uninstall import FORCE, Report


def age(since: datetime | None, now: datetime) -> str:
    return "-" if since is None else duration((now - since).total_seconds())


def _state(status: FeatureStatus) -> str:
    """Join the state and its reason, as kubectl does in `Init:Error`."""
    return ":".join(filter(None, (status.state, status.reason)))


def _status_fields(status: FeatureStatus, now: datetime) -> Json:
    since = status.since
    return {
        "feature": status.feature,
        "state": status.state,
        "reason": status.reason,
        "summary": status.summary,
        "waitingFor": list(status.waiting_for),
        "since": since and timestamp(since),
        "seconds": since and max(0, int((now - since).total_seconds())),
        "advice": status.advice,
    }


def _overview_fields(overview: Overview) -> Json:
    return {
        "switchedOff": overview.switched_off,
        "noLeader": overview.no_leader,
        "remarks": [{"message": each.message, "remedy": each.remedy} for each in overview.remarks],
        "gainedMost": [
            {"workload": name, "done": done} for name, done in overview.gained_most.items()
        ],
        "since": overview.since and timestamp(overview.since),
        "features": [
            {
                "feature": each.feature,
                "covered": each.pods,
                "uncovered": [
                    {
                        "state": gap.state,
                        "count": len(gap.pods),
                        "pods": gap.pods,
                        "why": gap.why,
                        "remedy": gap.remedy,
                    }
                    for gap in each.gaps
                ],
                "done": each.actions,
                "lastDay": each.last_day,
                "lastWeek": each.last_week,
            }
            for each in overview.coverage
        ],
    }


class Screen(Terminal):
    """Screen writes a command's result as text, JSON or YAML."""

    _overview: Overview | None = None

    def progress(self, step: str) -> None:
        if self._output == "text":
            self.table([("done", step)], {"done": "green"})

    def status(
        self, waits: Sequence[Wait], now: datetime, *, watch: bool, overview: Overview | None = None
    ) -> None:
        """Show the waits. A stream of data has them alone, and a screen keeps the first overview."""
        self._overview = overview or (self._overview if self.redraws else None)
        items = [
            {"namespace": w.namespace, "object": w.subject, "workload": w.workload}
            | _status_fields(w.status, now)
            for w in waits
        ]
        opening = _overview_fields(overview) if overview and not watch else {}
        if self._data(opening | {"items": items}, stream=watch):
            return
        if watch and self.redraws:
            self._console.clear()
        if self._overview:
            self._open(self._overview, now)
        rows = [
            (
                w.namespace,
                w.workload or w.subject,
                a.feature,
                _state(a),
                age(a.since, now),
                "; ".join(a.waiting_for),
            )
            for w in waits
            for a in (w.status,)
            if not w.in_group
        ]
        if rows:
            self.table([("NAMESPACE", "OBJECT", "FEATURE", "STATE", "FOR", "WAITING FOR"), *rows])
        else:
            self.say("Nothing is being held, drained or deferred.")

    def _open(self, overview: Overview, now: datetime) -> None:
        if overview.switched_off:
            self.say(SWITCHED_OFF, "bold red")
        elif overview.no_leader:
            self.say(
                "No controller leads, so nothing is drained and gangs wait; run `podsteward check`",
                "bold red",
            )
        rows, below = [], []
        for each in overview.coverage:
            done = ", ".join(f"{action}: {count:,}" for action, count in each.actions.items())
            rows.append((each.feature, counted(each.pods, "pod"), done))
            below.append(
                [line for gap in each.gaps for line in (f"  {gap}", f"  remedy: {gap.remedy}")]
            )
        period = (
            f"DONE IN THE LAST {age(overview.since, now)}"
            if overview.since and overview.since < now
            else "DONE"
        )
        self.table(
            [("FEATURE", "COVERS", period), *rows],
            {row[0]: "cyan" for row in rows},
            below=[[], *below],
        )
        self._lately(overview)
        for remark in overview.remarks:
            self.say(remark.message, "yellow")
            self.lines([f"remedy: {remark.remedy}"], indent=2)
        print()

    def _lately(self, overview: Overview) -> None:
        rows = [
            (action, f"{each.last_day[action]:,}", f"{count:,}")
            for each in overview.coverage
            for action, count in each.last_week.items()
            if count
        ]
        if rows:
            print()
            self.table([("DONE", "LAST DAY", "LAST WEEK"), *rows])
        if gainers := overview.gained_most.items():
            print()
            most = [
                (name, ", ".join(f"{a}: {n:,}" for a, n in done.items())) for name, done in gainers
            ]
            self.table([("GAINED MOST", "LAST WEEK"), *most])

    def explanation(self, found: Explanation, now: datetime) -> None:
        moments = [
            {"time": timestamp(m.time), "object": m.subject or found.subject, "reason": m.reason}
            | {"note": m.note, "count": m.count, "warning": m.warning}
            for m in found.timeline
        ]
        features = [
            _status_fields(each.status, now) | {"pods": each.pods} for each in found.findings
        ]
        whole = {"namespace": found.namespace, "object": found.subject, "features": features}
        details = [{"title": each.title, "lines": list(each.lines)} for each in found.details]
        if self._data(
            whole | {"warnings": found.warnings, "details": details, "timeline": moments}
        ):
            return
        self.say(" in ".join(filter(None, (found.subject, found.namespace))), "bold")
        rows = []
        for finding in sorted(found.findings, key=lambda each: each.status.state == "NotOptedIn"):
            status = finding.status
            rows.append((status.feature, _state(status), status.summary))
            rows += [("", "", f"pods: {some_of(finding.pods)}")] if finding.pods else []
            if status.waiting_for:
                length = f" ({age(status.since, now)} so far)" if status.since else ""
                rows.append(("", "", f"waiting for: {'; '.join(status.waiting_for)}{length}"))
            rows += [("", "", f"next: {status.advice}")] if status.advice else []
        self.table(rows, {each.status.feature: "cyan" for each in found.findings}, indent=2)
        self.table([("warning", each) for each in found.warnings], {"warning": "yellow"}, indent=2)
        for detail in found.details:
            self.say(detail.title, "bold")
            self.lines(detail.lines, indent=2)
        if not found.namespace:  # Events are kept by namespace.
            return
        self.say("Timeline", "bold")
        rows = [
            (
                f"{age(m.time, now)} ago",
                m.reason + (f" (x{m.count})" if m.count > 1 else ""),
                f"{m.subject}: {m.note}" if m.subject else m.note,
            )
            for m in found.timeline
        ]
        self.table(rows, indent=2)

    def checks(self, results: Sequence[Result]) -> None:
        listed = [
            {"category": r.category, "ok": not r.remedy, "message": r.message, "remedy": r.remedy}
            for r in results
        ]
        if self._data({"ok": not any(each.remedy for each in results), "checks": listed}):
            return
        rows = []
        for each in results:
            rows.append(("FAILED" if each.remedy else "ok", each.category, each.message))
            rows += [("", "", f"remedy: {each.remedy}")] if each.remedy else []
        self.table(rows, {"ok": "green", "FAILED": "bold red"})

    def plan(self, plan: Report) -> None:
        if self._report(plan, done=False):
            return
        self.say("With --yes, this would:" if plan.steps else "There is nothing to undo.", "bold")
        self.table([(step,) for step in plan.steps], indent=2)
        self._dependents(plan.dependents)

    def stopped(self, dependents: list[Dependent]) -> None:
        if not self._report(Report([], dependents), done=False):
            self._dependents(dependents)

    def recovery_steps(self, home: str, *, changed: bool) -> None:
        """Say how to go on after Helm's hook has refused.

        Helm leaves a release whose hook has failed as `uninstalling`, and will not upgrade it.
        """
        state = "is switched off, and its controllers are stopped" if changed else "runs as before"
        for line in (
            f"podsteward {state}.",
            "To leave: `podsteward uninstall --yes --roll`, then `helm uninstall` again.",
            f"To force that: kubectl -n {home} annotate --overwrite configmap podsteward {FORCE}=true",
            f"To stay: `helm rollback -n {home} RELEASE REVISION`, with the latest of `helm history`.",
        ):
            self.remark(line)

    def uninstalled(self, report: Report, *, forced: bool) -> None:
        if self._report(report, done=True):
            return
        self.table([("FAILED", each) for each in report.failures], {"FAILED": "bold red"})
        self._dependents(report.dependents)
        if report.dependents and not forced:
            self.say("Keep the agents and the controllers running until those pods are gone.")
        elif not report.failures:
            self.say("podsteward is out of the way. Run `helm uninstall`, or stop its processes.")

    def _dependents(self, dependents: Sequence[Dependent]) -> None:
        if not dependents:
            return
        self.say("These pods need podsteward until they are replaced:", "bold")
        rows = [
            (
                str(each),
                str(each.pods),
                ", ".join(each.would_lose),
                "--roll" if each.can_roll else "hand",
            )
            for each in dependents
        ]
        self.table([("WORKLOAD", "PODS", "WOULD LOSE", "REPLACE BY"), *rows], indent=2)
        self.say("Their replacements have the kubelet's own probes, and no proxy.")

    def _report(self, report: Report, *, done: bool) -> bool:
        workloads = [
            {"namespace": each.namespace, "object": f"{each.kind}/{each.name}", "pods": each.pods}
            | {"wouldLose": each.would_lose, "canRoll": each.can_roll}
            for each in report.dependents
        ]
        return self._data(
            {
                "done": done,
                "steps": report.steps,
                "workloads": workloads,
                "failures": report.failures,
            }
        )
