"""The admitter's rules in a random world, with a careless scheduler and crashes at any write."""

import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from podsteward.core.node import Node
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import PodGroup, Queue
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.owner import Owner
from podsteward.features.gang.rules.group.patches import group_patch
from podsteward.features.gang.rules.queue.cycle import Snapshot, admission_pass
from podsteward.features.gang.settings import GangSettings
from podsteward.workloads.kinds import JOB
from tests.support.objects import at, condition, merged, owner, pod, view

STEP, PLACEMENT, STARVATION = 2, 30, 20


@dataclass
class Member:
    name: str
    size: int
    gated: bool = True
    node: str = ""
    unschedulable: bool = False


@dataclass
class Job:
    group: PodGroup
    sizes: list
    zone: str | None
    lasts: int
    members: list = field(default_factory=list)
    started: int | None = None
    partial_for: int = 0
    haste: float = 0.8  # A slow owner outlasts its turn, and has only its reservation then.


class World:
    def __init__(self, seed, *, mixed=False, hold="gate", rooms=None, starvation=STARVATION):
        self.random = chance = random.Random(seed)
        rooms = rooms or [chance.randint(1, 8) for _ in range(chance.randint(2, 5))]
        self.nodes = {f"n{n}": (room, chance.choice("xy")) for n, room in enumerate(rooms)}
        self.capability = chance.choice([999, sum(rooms), sum(rooms) * 2 // 3])
        self.settings = GangSettings(
            hold=hold, placement_seconds=PLACEMENT, backoff_seconds=4, starvation_seconds=starvation
        )
        self.mixed, self.jobs, self.finished, self.now, self.serial = mixed, {}, set(), 0, 0

    def submit(self, name, sizes, zone=None, lasts=10):
        metadata = {"name": name, "namespace": "ns", "uid": name, "creationTimestamp": at(self.now)}
        self.jobs[name] = Job(
            view(PodGroup, {"metadata": metadata, "spec": {"minMember": len(sizes)}}),
            sizes,
            zone,
            lasts,
        )

    def submit_random(self):
        count, size = self.random.randint(1, 4), self.random.randint(1, 4)
        sizes = [self.random.randint(1, 4) if self.mixed else size for _ in range(count)]
        self.submit(
            f"g{self.now}",
            sizes,
            self.random.choice([None, None, "x", "y"]),
            self.random.randint(2, 20),
        )
        self.jobs[f"g{self.now}"].haste = self.random.choice([0.8, 0.15])

    def used(self):
        used = Counter()
        for member in (
            member for job in self.jobs.values() for member in job.members if member.node
        ):
            used[member.node] += member.size
        return used

    def open_to(self, job, size):
        used = self.used()
        return [
            n
            for n, (room, zone) in self.nodes.items()
            if job.zone in (None, zone) and room - used[n] >= size
        ]

    def step(self):
        self.now += STEP
        self.create_pods()
        self.admit()
        self.schedule()
        for name, job in list(self.jobs.items()):
            placed = sum(bool(member.node) for member in job.members)
            job.partial_for = job.partial_for + STEP if 0 < placed < len(job.sizes) else 0
            assert job.partial_for <= PLACEMENT + 30 * STEP, f"{name} is a lasting partial gang"
            if placed == len(job.sizes):
                job.started = job.started or self.now
                if self.now >= job.started + job.lasts:
                    self.finished.add(name)
                    del self.jobs[name]
            else:
                job.started = None

    def create_pods(self):
        for job in self.jobs.values():
            missing = Counter(job.sizes) - Counter(member.size for member in job.members)
            refused = self.settings.hold == "deny" and job.group.waiting
            for size in () if refused else missing.elements():
                if self.random.random() < job.haste:
                    self.serial += 1
                    job.members.append(Member(f"p{self.serial:05}", size))

    def schedule(self):
        loose = [
            (job, m)
            for job in self.jobs.values()
            for m in job.members
            if not m.gated and not m.node
        ]
        self.random.shuffle(loose)
        for job, member in loose:
            nodes = self.open_to(job, member.size)
            # Pods of one size fit wherever the scheduler puts them, unless the room was given twice.
            assert nodes or self.mixed, (
                f"{member.name} of {job.group.name} was released into no room"
            )
            member.unschedulable = not nodes
            if nodes and self.random.random() < 0.9:
                member.node = self.random.choice(nodes)

    def gang(self, job):
        def spec(size):
            selector = {"zone": job.zone} if job.zone else None
            return {
                "containers": [{"resources": {"requests": {"gpu": size}}}],
                "nodeSelector": selector,
            }

        def parent(size):
            return f"{job.group.name}-{size}"

        pods = [
            pod(
                m.name,
                status={
                    "conditions": [condition("PodScheduled", "False", reason="Unschedulable")]
                    * m.unschedulable
                },
                ownerReferences=owner("Job", parent(m.size)),
                spec=spec(m.size)
                | {"nodeName": m.node, "schedulingGates": [{"name": keys.GATE}] * m.gated},
            )
            for m in job.members
        ]
        owners = [
            view(
                Workload,
                {
                    "metadata": {"uid": parent(size), "creationTimestamp": job.group.created},
                    "spec": {"parallelism": n, "template": {"spec": spec(size)}},
                },
            )
            for size, n in Counter(job.sizes).items()
        ]
        return Gang(job.group, pods, [Owner(JOB, each) for each in owners])

    def admit(self):
        """Nothing is carried from pass to pass, so a crash is a pass that loses some of its writes."""
        status = {"conditions": [condition("Ready", "True")]}
        nodes = [
            view(
                Node,
                {
                    "metadata": {"name": name, "labels": {"zone": zone}},
                    "status": status | {"allocatable": {"gpu": room, "pods": 99}},
                },
            )
            for name, (room, zone) in self.nodes.items()
        ]
        used = {name: Counter(gpu=number) for name, number in self.used().items()}
        queue = view(
            Queue,
            {"metadata": {"name": "default"}, "spec": {"capability": {"gpu": self.capability}}},
        )
        snapshot = Snapshot(
            [self.gang(job) for job in self.jobs.values()], nodes, used, used, [queue]
        )
        crashes = self.random.random() < 0.2
        for decision in admission_pass(snapshot, self.settings, now=at(self.now)).decisions:
            job = self.jobs[decision.gang.group.name]
            stored = decision.record == job.group.admission

            def lands(crashes=crashes):
                return not crashes or self.random.random() < 0.5

            if (patch := group_patch(decision, self.settings, now=at(self.now))) and lands():
                job.group = merged(job.group, patch)
            for member in list(job.members) if stored else ():
                if member.name in {each.name for each in decision.release} and lands():
                    member.gated = False
                if decision.suspend and not member.gated and lands():
                    job.members.remove(member)
        admitted = sum(sum(job.sizes) for job in self.jobs.values() if not job.group.waiting)
        assert admitted <= self.capability

    def could_fit(self, job):
        slots = sum(
            room // job.sizes[0] for room, zone in self.nodes.values() if job.zone in (None, zone)
        )
        return slots >= len(job.sizes) and sum(job.sizes) <= self.capability


@pytest.mark.parametrize("hold", ["gate", "deny"])
@pytest.mark.parametrize("seed", range(25))
def test_no_overbooking_and_every_gang_that_can_fit_runs(seed, hold):
    world = World(seed, hold=hold)
    for step in range(400):
        if step < 40 and world.random.random() < 0.3:
            world.submit_random()
        world.step()
        if step > 40 and not any(map(world.could_fit, world.jobs.values())):
            break
    assert [name for name, job in world.jobs.items() if world.could_fit(job)] == []
    assert all(not any(member.node for member in job.members) for job in world.jobs.values())


def test_a_partial_gang_is_undone_when_the_scheduler_fragments_the_nodes():
    retried = 0
    for seed in range(25):
        world = World(seed, mixed=True, rooms=[4, 3, 2])
        world.capability = 9
        world.submit("tight", [4, 2, 2, 1])
        job = world.jobs["tight"]
        for step in range(120):
            if step < 20 and world.random.random() < 0.2:
                world.submit_random()
            world.step()
        retried += job.group.admission.attempt > 1
    assert retried > 5


@pytest.mark.parametrize(("starvation", "runs"), [(STARVATION, True), (86400, False)])
@pytest.mark.parametrize("seed", range(5))
def test_a_stream_of_small_gangs_starves_a_large_one_only_without_the_guard(seed, starvation, runs):
    world = World(seed, rooms=[4, 4], starvation=starvation)
    world.capability = 8
    for step in range(90):
        if step % 6 == 0:
            world.submit(f"small{step}", [1], lasts=40)
        if step == 12:
            world.submit("large", [4, 4])
        world.step()
    assert ("large" in world.finished) == runs
