"""How a scan looks: as a table, as JSON, as SARIF, and as one HTML page."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate, groupby
from pathlib import Path
from urllib.parse import quote

from podsteward import __version__
from podsteward.cli import pages
from podsteward.cli.pages import Bar, tag
from podsteward.cli.terminal import Terminal
from podsteward.core.objects import Json, timestamp
from podsteward.core.text import counted, one_line
from podsteward.ops.scan import ScanFinding, ScanReport, risks
from podsteward.runtime import clock
from podsteward.workloads.kinds import WorkloadName
from podsteward.workloads.risks import Risk


def write(report: ScanReport, output: str) -> None:
    screen = Terminal("text")
    if output == "json":
        counts = {risk.name: count for risk, count in report.by_risk.items()}
        summary = {"workloads": report.workloads, "risks": counts, "waived": report.waived}
        whole = {
            "findings": [*map(_fields, report.findings)],
            "summary": summary,
            "notes": report.notes,
        }
        print(json.dumps(whole, indent=2))
    elif output == "html":
        print(pages.page("What stock Kubernetes will do to these workloads", _page(report)))
    elif output == "sarif":
        print(json.dumps(_sarif(report), indent=2))
    else:
        _table(report, screen)
    for note in report.notes:
        screen.remark(note)


def _fields(finding: ScanFinding) -> Json:
    workload, exposure = finding.workload, finding.exposure
    return {
        "namespace": workload.namespace,
        "kind": workload.kind.name,
        "name": workload.object.name,
        "risk": exposure.risk.name,
        "why": exposure.why,
        "remedy": exposure.whole_remedy or exposure.stock_remedy,
        "stockRemedy": exposure.stock_remedy,
    }


def _remedies(finding: ScanFinding) -> list[tuple[str, str]]:
    both = (("podsteward", finding.exposure.whole_remedy), ("stock", finding.exposure.stock_remedy))
    return [(whose, remedy) for whose, remedy in both if remedy]


def _by_risk(report: ScanReport) -> Iterator[tuple[Risk, list[ScanFinding]]]:
    for risk, findings in groupby(report.findings, key=lambda each: each.exposure.risk):
        yield risk, list(findings)


def _table(report: ScanReport, screen: Terminal) -> None:
    screen.paragraph(report.summary, "bold")
    screen.table([(f"{count:,}", risk.name) for risk, count in report.by_risk.items()], indent=2)
    leading = {command: number for number, (command, _) in enumerate(report.commands, 1)}
    for command, count in report.commands:
        print()
        screen.say(f"Command {leading[command]} mends {counted(count, 'finding')}:", "bold")
        screen.command(command, indent=2)
    for risk, findings in _by_risk(report):
        print()
        screen.paragraph(f"{risk.name}: {risk.meaning}", "bold yellow")
        for each in findings:
            workload, exposure = each.workload, each.exposure
            number = leading.get(exposure.remedy)
            where = (
                f" Command {number} mends it{', and then:' if exposure.then else '.'}"
                if number
                else ""
            )
            screen.paragraph(
                f"{workload.namespace}/{workload.subject}: {exposure.why}.{where}",
                indent=2,
                bullet="- ",
            )
            if rest := exposure.then if number else exposure.whole_remedy or exposure.stock_remedy:
                screen.command(rest, indent=6)
    if any(each.exposure.remedy and each.exposure.stock_remedy for each in report.findings):
        print()
        screen.paragraph("For remedies that need no podsteward, use -o html or -o json.", "dim")


def _sarif(report: ScanReport) -> Json:
    def message(text: str) -> Json:
        return {"text": re.sub(r"[\[\]\\]", r"\\\g<0>", one_line(text))}  # Brackets make a link.

    def result(finding: ScanFinding) -> Json:
        workload, fields = finding.workload, _fields(finding)
        name = f"{workload.namespace}/{workload.subject}"
        location: Json = {"logicalLocations": [{"fullyQualifiedName": name, "kind": "resource"}]}
        key = WorkloadName(workload.namespace, workload.kind.name, workload.object.name)
        if place := report.places.get(key):
            path = Path(place[0])
            uri = path.as_uri() if path.is_absolute() else quote(path.as_posix())
            location["physicalLocation"] = {
                "artifactLocation": {"uri": uri},
                "region": {"startLine": place[1]},
            }
        return {
            "ruleId": fields["risk"],
            "level": "warning",
            "message": message(f"{name}: {fields['why']}. Remedy: {fields['remedy']}"),
            "locations": [location],
        }

    rules = [{"id": each.name, "shortDescription": {"text": each.meaning}} for each in risks()]
    tool = {"driver": {"name": "podsteward", "version": __version__, "rules": rules}}
    notes = [{"level": "warning", "message": message(each)} for each in report.notes]
    run = {
        "tool": tool,
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "results": [*map(result, report.findings)],
    }
    return {"version": "2.1.0", "runs": [run]}


def _page(report: ScanReport) -> Iterator[str]:
    yield tag("p", f"{report.summary} Scanned by podsteward at {timestamp(clock.now())}.")
    yield from (tag("p", note, "note") for note in report.notes)
    cards = (
        f'<a href="#{risk.name}"><b>{n:,}</b>{risk.name}</a>' for risk, n in report.by_risk.items()
    )
    yield f"<nav>{''.join(cards)}</nav>"
    for command, count in report.commands:
        yield tag("p", f"This mends {counted(count, 'finding')}:") + tag("code", command)
    if report.findings:
        yield "<h2>By namespace</h2>" + _chart(report)
    for risk, findings in _by_risk(report):
        rows = "\n".join(map(_row, findings))
        yield f'<h2 id="{risk.name}">{risk.name}</h2>{tag("p", risk.meaning + ".")}<table>{rows}</table>'


def _chart(report: ScanReport) -> str:
    key, counts = list(report.by_risk), defaultdict[str, Counter[Risk]](Counter)
    for each in report.findings:
        counts[each.workload.namespace][each.exposure.risk] += 1

    def bars(of: Counter[Risk]) -> list[Bar]:
        ends = zip(of.items(), accumulate(of.values()), strict=True)
        return [Bar(end - n, end, key.index(risk), f"{n} {risk.name}") for (risk, n), end in ends]

    largest = sorted(counts.items(), key=lambda each: -each[1].total())
    whole = largest[0][1].total()
    rows = ((f"{name} ({of.total():,})", bars(of)) for name, of in largest)
    return pages.chart(rows, whole=whole, key=[each.name for each in key], axis=("0", f"{whole:,}"))


def _row(finding: ScanFinding) -> str:
    workload = finding.workload
    remedies = "".join(
        f"<dt>{whose}</dt><dd>{tag('code', text)}</dd>" for whose, text in _remedies(finding)
    )
    return (
        f"<tr><th>{tag('small', workload.namespace)}{pages.text(workload.subject)}</th>"
        f"<td>{tag('p', finding.exposure.why + '.')}<dl>{remedies}</dl></td></tr>"
    )
