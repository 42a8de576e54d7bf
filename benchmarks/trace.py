"""Plays a trace of real jobs on virtual time: `python -m benchmarks.trace PATH [CLUSTER...]`.

PATH is a tar file, or a folder, of CSV files in the format of microsoft/elasticflow-traces. A job is one
pod, or pods of 8 GPUs. With no CLUSTER all are played by a small loop around the product's `Pool` and
`Timetable`. Those that are named are played by whole admission passes, which takes minutes each.
"""

import csv
import heapq
import io
import math
import statistics
import sys
import tarfile
import time
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from podsteward.core.node import Node
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.queue.cycle import AdmissionPass, Snapshot
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.nodes import Eligibility
from podsteward.scheduling.pool import Pool
from podsteward.scheduling.requests import Shape
from podsteward.scheduling.timetable import Ending, Timetable
from tests.support.objects import at, condition, merged, view
from tests.support.passes import gang

PER_NODE, LOAD, LARGE, GRACE, STARVATION = 8, 0.8, 16, 30, 600


@dataclass(eq=False, slots=True)
class Job:
    submitted: float
    seconds: float
    gpus: int
    shapes: Counter
    started: float = 0
    taken: dict | None = None


def read(path):
    """Yield each cluster's name and rows."""
    if path.is_dir():
        texts = {each.stem: each.read_text() for each in path.glob("*.csv")}
    else:
        with tarfile.open(path) as archive:
            members = [each for each in archive if each.name.endswith(".csv")]
            texts = {Path(e.name).stem: archive.extractfile(e).read().decode() for e in members}
    for name in sorted(texts):
        rows = csv.DictReader(io.StringIO(texts[name]))
        yield (
            name,
            sorted(
                (float(r["submission_time"]), float(r["duration"]), int(r["num_gpu"])) for r in rows
            ),
        )


def size_for(rows):
    """Return the nodes at which the trace's work would use `LOAD` of them, if it came evenly."""
    work, span = sum(seconds * gpus for _, seconds, gpus in rows), rows[-1][0] - rows[0][0]
    return math.ceil(max(work / span / LOAD, *(gpus for *_, gpus in rows)) / PER_NODE)


class Play:
    def __init__(self, rows, nodes, policy, slack):
        def job(submitted, seconds, gpus):
            shape = Shape((("gpu", min(gpus, PER_NODE)),))
            return Job(submitted, seconds, gpus, Counter({shape: math.ceil(gpus / PER_NODE)}))

        self.jobs, self.policy, self.slack = [job(*row) for row in rows], policy, slack
        self.pool = Pool(Eligibility([Node()] * nodes), [{"gpu": PER_NODE}] * nodes)
        self.line, self.running, self.now = [], [], 0

    def run(self):
        coming = deque(self.jobs)
        while coming or self.running:
            self.now = min(
                coming[0].submitted if coming else math.inf,
                self.running[0][0] if self.running else math.inf,
            )
            while self.running and self.running[0][0] <= self.now:
                back = heapq.heappop(self.running)[2].taken
                self.pool = self.pool.less(
                    {n: Counter(gpu=-each["gpu"]) for n, each in back.items()}
                )
            while coming and coming[0].submitted <= self.now:
                self.line.append(coming.popleft())
            self.admit()
        return self.jobs

    def start(self, job, taken):
        job.started, job.taken, self.pool = self.now, taken, self.pool.less(taken)
        heapq.heappush(self.running, (self.now + job.seconds, id(job), job))

    def limit(self, job):
        return job.seconds * self.slack + GRACE

    def admit(self):
        waiting, booking, refused, free = [], None, set(), self.pool.free("gpu")
        for number, job in enumerate(self.line):
            if not free:
                waiting += self.line[number:]
                break
            until = self.now + self.limit(job)
            kind = (job.gpus, booking is not None and until > booking.at)
            if job.gpus <= free and kind not in refused:
                closed = booking.closed_to(job.shapes, self.pool, until=until) if booking else 0
                if (packing := self.pool.closing(closed).pack(job.shapes)).complete:
                    self.start(job, packing.taken)
                    free = self.pool.free("gpu")
                    continue
                refused.add(kind)
            waiting.append(job)
            if self.policy == "strict" or (
                self.policy == "hold" and self.now >= job.submitted + STARVATION
            ):
                waiting += self.line[number + 1 :]
                break
            if self.policy == "backfill" and booking is None:
                booking = self.reserve(job)
        self.line = waiting

    def reserve(self, job):
        def attempt(pool, _):
            return packing.taken if (packing := pool.pack(job.shapes)).complete else None

        endings = (Ending(each.started + self.limit(each), each) for *_, each in self.running)
        timetable = Timetable(self.pool, endings, lambda each: each.taken, now=self.now)
        return timetable.book(job, job.shapes, attempt, lambda _: math.inf)


class WholePlay(Play):
    """Has the admitter decide. Under `hold` no gang has a limit. Pods are placed at once, and packed."""

    def __init__(self, *args):
        super().__init__(*args)
        status = {
            "allocatable": {"gpu": PER_NODE, "pods": 99},
            "conditions": [condition("Ready", "True")],
        }
        names = (f"n{n:03}" for n in range(len(self.pool.room)))
        self.nodes = [view(Node, {"metadata": {"name": name}, "status": status}) for name in names]
        self.gangs, self.previous, self.settings, self.jobs_seen = {}, None, GangSettings(), 0

    def gang(self, job):
        name, ((shape, size),) = f"j{self.jobs_seen:06}", job.shapes.items()
        limit = {keys.MAX_RUNTIME: str(math.ceil(job.seconds * self.slack) or 1)}
        made = gang(name, size, requests=dict(shape.requests), age=-job.submitted)
        return Gang(
            merged(
                made.group, {"metadata": {"annotations": limit if self.policy != "hold" else {}}}
            ),
            made.pods,
        )

    def store(self, job, record, pods):
        patch = {
            "metadata": {"annotations": {keys.ADMISSION: record.encode()}},
            "status": {"phase": record.phase},
        }
        self.gangs[job] = Gang(merged(self.gangs[job].group, patch), pods)

    def admit(self):
        there = [*(job for *_, job in self.running), *self.line]
        for job in (each for each in self.line if each not in self.gangs):
            self.jobs_seen += 1
            self.gangs[job] = self.gang(job)
        self.gangs = {job: self.gangs[job] for job in there}
        while (
            self.line
            and self.pool.free("gpu") >= min(job.gpus for job in self.line)
            and self.one_pass()
        ):
            pass

    def one_pass(self):
        used = {
            node.name: Counter(gpu=PER_NODE - room["gpu"])
            for node, room in zip(self.nodes, self.pool.room, strict=True)
        }
        snapshot = Snapshot(
            list(self.gangs.values()), self.nodes, used, used, previous=self.previous
        )
        list((work := AdmissionPass(snapshot, self.settings, at(self.now))).steps())
        self.previous, jobs, admitted = (
            work.ledger.room,
            {id(g): job for job, g in self.gangs.items()},
            False,
        )
        for each in (e for e in work.outcome.decisions if e.record != e.gang.record):
            job, record, pods = jobs[id(each.gang)], each.record, each.gang.pods
            if record.phase == "Inqueue":
                taken = self.pool.closing(work.ledger.avoided(record)).pack(job.shapes).taken
                self.start(job, taken)
                self.line.remove(job)
                placed = [
                    {
                        "spec": {"nodeName": self.nodes[n].name, "schedulingGates": None},
                        "status": {"phase": "Running"},
                    }
                    for n in taken
                ]
                pods, admitted = [merged(*pair) for pair in zip(pods, placed, strict=True)], True
                record = replace(record, phase="Running", room={"gpu": job.gpus, "pods": len(pods)})
            self.store(job, record, pods)
        return admitted


def figures(jobs, nodes):
    """Return the mean wait and the large jobs' 99th percentile, in hours, and the use while jobs come."""
    large = sorted(job.started - job.submitted for job in jobs if job.gpus >= LARGE)
    first, last = jobs[0].submitted, jobs[-1].submitted
    used = sum(
        job.gpus * max(min(job.started + job.seconds, last) - job.started, 0) for job in jobs
    )
    return (
        statistics.fmean(job.started - job.submitted for job in jobs) / 3600,
        large[math.ceil(0.99 * len(large)) - 1] / 3600 if large else math.nan,
        used / (nodes * PER_NODE * (last - first)),
    )


def main(path, *clusters):
    runs = [("strict", 1), ("passing", 1), ("hold", 1), ("backfill", 1), ("backfill", 3)]
    play, runs = (WholePlay, runs[2:]) if clusters else (Play, runs)
    waits, spent, jobs = Counter(), Counter(), 0
    print("each cell: the mean wait in hours / the 99th percentile for 16 GPUs or more / use")
    for name, rows in (each for each in read(Path(path)) if each[0] in clusters or not clusters):
        nodes, cells, jobs = size_for(rows), [], jobs + len(rows)
        for run in runs:
            began = time.process_time()
            mean, large, use = figures(play(rows, nodes, *run).run(), nodes)
            spent[run] += time.process_time() - began
            waits[run] += mean * len(rows)
            cells.append(f"{run[0]} x{run[1]:g} {mean:.1f} / {large:.0f} / {use:.0%}")
        print(f"{name}, {len(rows)} jobs on {nodes} nodes: {'; '.join(cells)}", flush=True)
    for run in runs:
        print(
            f"all {jobs:,}, {run[0]} x{run[1]:g}: {waits[run] / jobs:.1f} h, in {spent[run]:.0f} s of CPU"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
