"""The README's picture: a real rollout on stock Kubernetes and under podsteward, request by request."""

import asyncio
import time

from benchmarks.report import DOCS
from podsteward.runtime.process import running
from podsteward.sandbox.lab import template, web
from podsteward.sandbox.load import answers
from tests.support.api import DRAINED
from tests.support.history import History
from tests.support.serving import under_load

REPLICAS, LAG, RATE = 3, 3, 15
LEFT, WIDTH, PANEL = 90, 660, 150
SERVES, LEAVES, LOST = "#2da44e", "#d4a72c", "#cf222e"


async def _roll(lab, history, app, labels):
    """Return when the rollout began, each request's time and fate, and the states of the pods."""
    requests = []

    async def ask(address):
        requests.append((time.time(), await answers(*address)))

    async def keep_asking(address):
        async with asyncio.TaskGroup() as tasks:
            for _ in range(300 * RATE):
                tasks.create_task(ask(address))
                await asyncio.sleep(1 / RATE)

    await lab.deploy(app, template(web(), labels=labels), replicas=REPLICAS)
    async with (
        under_load(lab, app, REPLICAS, lag=lambda: LAG, like_aws=True) as (load, balancer),
        running(lambda: keep_asking(balancer.address)),
    ):
        await asyncio.sleep(2)
        began = time.time()
        await lab.roll(app)
        await lab.ready(app, REPLICAS, none_of=load.before)
        await asyncio.sleep(LAG + 1)
    moments = [(at, [p for p in pods if p.labels["app"] == app]) for at, pods in history.moments]
    return began - 2, requests, moments


def _panel(top, title, run, seconds):
    began, requests, moments = run
    ends = max(at for at, _ in requests)

    def x(at):
        return LEFT + WIDTH * (min(max(at, began), ends) - began) / seconds

    def bar(start, end, y, height, colour):
        width = max(x(end) - x(start), 1.5)
        return f'<rect x="{x(start):.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'

    lost = [at for at, answered in requests if not answered]
    heading = f"{title}: {len(lost)} of {len(requests)} requests lost"
    yield f'<text x="10" y="{top}" font-weight="bold">{heading}</text>'
    for offset, label in ((34, "old pods"), (70, "new pods"), (108, "requests")):
        yield f'<text x="10" y="{top + offset}">{label}</text>'
    rows, spans = {}, {}
    for (at, pods), following in zip(moments, [*(at for at, _ in moments[1:]), ends], strict=True):
        for pod in (each for each in pods if each.containers_ready):
            key = (rows.setdefault(pod.uid, len(rows)), LEAVES if pod.terminating else SERVES)
            spans[key] = (spans.get(key, (at,))[0], following)
    for (row, colour), span in spans.items():
        yield bar(*span, top + 14 + 12 * row, 9, colour)
    yield bar(began, ends, top + 94, 18, "#d0d7de")
    yield from (bar(at, at, top + 94, 18, LOST) for at in lost)


async def draw(lab, steward):
    steward.run()
    async with History.of(lab) as history:
        runs = [await _roll(lab, history, *each) for each in (("stock", {}), ("ours", DRAINED))]
    seconds = max(at - began for began, requests, _ in runs for at, _ in requests)
    bottom, size = 20 + 2 * PANEL, f'width="{LEFT + WIDTH + 20}" height="{55 + 2 * PANEL}"'
    legend = ((SERVES, "in service"), (LEAVES, "terminating, and still answers"), (LOST, "lost"))
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        *_panel(25, "Stock Kubernetes", runs[0], seconds),
        *_panel(25 + PANEL, "With podsteward", runs[1], seconds),
        *(
            f'<text x="{LEFT + WIDTH * each / seconds:.0f}" y="{bottom - 12}">{each} s</text>'
            for each in range(0, int(seconds), 5)
        ),
        *(
            f'<rect x="{x}" y="{bottom + 6}" width="14" height="14" fill="{colour}"/>'
            f'<text x="{x + 20}" y="{bottom + 18}">{text}</text>'
            for x, (colour, text) in zip((LEFT, LEFT + 120, LEFT + 380), legend, strict=True)
        ),
        "</svg>\n",
    ]
    (DOCS / "rollout.svg").write_text("\n".join(lines))
    print("  docs/rollout.svg is drawn")
