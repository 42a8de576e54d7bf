"""How a scan looks: as a table, as JSON, and as one HTML page."""

import json
from html import escape
from importlib.resources import files
from string import Template

from podsteward.cli.terminal import Terminal
from podsteward.core.objects import Json, timestamp
from podsteward.core.text import one_line
from podsteward.ops.scan import ScanFinding, ScanReport
from podsteward.runtime import clock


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
        print(_page(report))
    else:
        _table(report, screen)
    for note in report.notes:
        screen.remark(note)


def _fields(finding: ScanFinding) -> Json:
    workload, exposure = finding.workload, finding.exposure
    return {
        "namespace": workload.namespace,
        "kind": workload.kind,
        "name": workload.object.name,
        "risk": exposure.risk.name,
        "why": exposure.why,
        "remedy": exposure.remedy or exposure.stock_remedy,
        "stockRemedy": exposure.stock_remedy,
    }


def _remedies(finding: ScanFinding) -> list[tuple[str, str]]:
    both = (("podsteward", finding.exposure.remedy), ("stock", finding.exposure.stock_remedy))
    return [(whose, remedy) for whose, remedy in both if remedy]


def _table(report: ScanReport, screen: Terminal) -> None:
    rows = [
        (f.exposure.risk.name, f.workload.namespace, f.workload.subject, f.exposure.why)
        for f in report.findings
    ]
    below = [
        [f"  {whose + ':':11} {remedy}" for whose, remedy in _remedies(f)] for f in report.findings
    ]
    if rows:
        styles = {risk.name: "bold yellow" for risk in report.by_risk}
        screen.table([("RISK", "NAMESPACE", "WORKLOAD", "WHY"), *rows], styles, below=[[], *below])
        print()
    screen.say(report.summary, "bold")
    screen.table(
        [(f"{n:,}", risk.name, risk.meaning) for risk, n in report.by_risk.items()], indent=2
    )


def _text(text: str) -> str:
    return escape(one_line(text)).encode("ascii", "xmlcharrefreplace").decode()


def _page(report: ScanReport) -> str:
    cards, sections = [], []
    for risk, count in report.by_risk.items():
        name, meaning = _text(risk.name), _text(risk.meaning)
        cards.append(f'<a href="#{name}"><b>{count:,}</b>{name}</a>')
        rows = "\n".join(_row(each) for each in report.findings if each.exposure.risk == risk)
        sections.append(f'<h2 id="{name}">{name}</h2><p>{meaning}.</p>\n<table>\n{rows}\n</table>')
    return Template(files(__package__).joinpath("scan.html").read_text()).substitute(
        summary=_text(report.summary),
        time=timestamp(clock.now()),
        notes="".join(f'<p class="note">{_text(note)}</p>' for note in report.notes),
        cards="".join(cards),
        sections="\n".join(sections),
    )


def _row(finding: ScanFinding) -> str:
    workload = finding.workload
    remedies = "".join(
        f"<dt>{whose}</dt><dd><code>{_text(text)}</code></dd>" for whose, text in _remedies(finding)
    )
    return (
        f"<tr><th><small>{_text(workload.namespace)}</small>{_text(workload.subject)}</th>"
        f"<td><p>{_text(finding.exposure.why)}.</p><dl>{remedies}</dl></td></tr>"
    )
