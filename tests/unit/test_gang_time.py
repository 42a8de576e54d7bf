"""Time limits, backfill, and use over time."""

from collections import Counter
from random import Random

import pytest

from podsteward.features.gang import keys
from podsteward.features.gang.rules.queue.usage import Day, Held, added_up, carried_on, date_of
from tests.support.gang_world import World
from tests.support.objects import at

DAY = 86400


def job(world, name, size, limit=None, queue="default", **options):
    asked = {keys.MAX_RUNTIME: str(limit)} if limit else {}
    world.job(name, size, queue, annotations=asked, terminationGracePeriodSeconds=10, **options)
    world.run(10)


def start_of(world, name):
    return world.decisions[f"podgroup-{name}"].start


def test_a_gang_is_warned_ten_minutes_before_its_limit_and_then_its_job_fails():
    world = World(2)
    world.queue("q", annotations={keys.MAX_RUNTIME: "3600"})
    job(world, "a", 2, queue="q")
    assert world.run(4000, lambda: world.reasons("TimeLimitNear")) and 3000 <= world.seconds <= 3010
    assert world.run(700, lambda: world.counts("a") == [0]) and 3600 <= world.seconds <= 3615
    (failure,) = world.jobs.get(("ns", "a")).status.conditions
    assert failure.reason == "TimeLimitExceeded" and world.reasons("TimeLimitExceeded") == ["a"]


def test_a_service_returns_to_the_line_at_its_limit():
    world = World(1)
    world.queue("q", annotations={keys.MAX_RUNTIME: "100"})
    world.roll("web", 1, "q")
    world.run(20)
    world.roll("web", 1, "q", unavailable=1)
    world.run(40)
    job(world, "a", 1, queue="q")
    assert world.run(70, lambda: world.counts("web", "a") == [0, 1])


@pytest.mark.parametrize(
    ("asked", "says"), [("7200", "allows 3600 s"), ("2h", "number of seconds")]
)
def test_a_limit_that_cannot_be_kept_is_refused(asked, says):
    world = World(2)
    world.queue("q", annotations={keys.MAX_RUNTIME: "3600"})
    job(world, "a", 1, asked, "q")
    assert world.counts("a") == [0] and says in world.wait_of("a").message


def test_a_jobs_own_deadline_does_not_run_while_it_waits():
    world = World(2)
    job(world, "old", 2, lasts=100)
    world.job("new", 2)
    world.patch(world.jobs, world.jobs.get(("ns", "new")), {"spec": {"activeDeadlineSeconds": 30}})
    world.run(10)
    for _ in range(10):
        assert world.jobs.get(("ns", "new")).spec.suspend
        world.step()
    assert world.run(100, lambda: world.counts("new") == [2])


def test_a_short_job_passes_a_reservation_and_a_long_one_or_one_with_no_limit_does_not():
    world = World(8)
    job(world, "old", 1, 1000)
    job(world, "large", 8)
    for name, limit in (("long", 2000), ("endless", None), ("short", 120)):
        job(world, name, 2, limit)
    assert world.counts("long", "endless", "short") == [0, 0, 2]
    assert keys.MAX_RUNTIME in world.wait_of("endless").message
    promised = start_of(world, "large")
    assert promised.reserved and str(promised).endswith("at the latest")
    assert "job/large has no time limit" in str(start_of(world, "long"))
    assert world.run(1100, lambda: world.counts("large") == [8]) and world.now <= promised.at + (
        at(10) - at(0)
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_job_with_no_limit_may_use_the_room_that_the_first_will_not_need(seed):
    world = World(4, 4, 3, seed=seed)
    job(world, "old", 1, 500, gpus=4)
    job(world, "large", 2, gpus=4)
    job(world, "endless", 3)
    world.delete(world.running("endless")[0])
    world.run(40)
    assert [pod.spec.node_name for pod in world.running("endless")] == ["n2"] * 3
    assert world.run(600, lambda: world.counts("large") == [2])


@pytest.mark.parametrize(("priority", "running"), [("", 0), ("high", 2)])
def test_only_a_higher_priority_gets_past_a_reservation(priority, running):
    world = World(4)
    world.priority("high", 10)
    world.queue("idle")
    job(world, "old", 1, 500)
    job(world, "large", 4)
    job(world, "other", 2, queue="idle", priorityClassName=priority)
    assert world.counts("other") == [running]


def test_a_reservation_holds_when_the_last_gang_with_a_time_limit_is_gone():
    """A gang may be behind in line by then, as for its queue's share or for one failed write."""
    world = World(4)
    world.queue("idle")
    job(world, "steady", 1)
    job(world, "old", 1, 100)
    job(world, "large", 3)
    job(world, "other", 2, queue="idle")
    assert start_of(world, "large").reserved
    world.jobs.put(("ns", "old"), None)
    world.groups.put(("ns", "podgroup-old"), None)
    world.pods.put(world.of("old")[0].key, None)
    world.run(20)
    assert world.counts("large", "other") == [3, 0]


@pytest.mark.parametrize("seed", [*range(4), 74, 148])
def test_a_reservation_holds_whatever_goes_ahead_of_it_for_another_resource(seed):
    chance, world = Random(seed), World(2, 0, seed=seed, preemption=True)
    world.priority("high", 10)
    world.queue("idle")

    def others():
        for _ in range(chance.randint(0, 2)):
            world.job(
                f"cpu{chance.random()}",
                least := chance.randint(1, 2),
                chance.choice(["default", "idle"]),
                size=least * chance.randint(1, 2),
                gpus=0,
                cpu=chance.choice([0, 4, 9]),
                lasts=chance.randint(5, 60),
                priorityClassName=chance.choice(["", "high"]),
                annotations=chance.choice([{}, {keys.MAX_RUNTIME: "60"}]),
            )

    job(world, "first", 1, 100)
    job(world, "both", 2)
    assert start_of(world, "both").reserved
    world.queue("late")  # Its share puts it ahead in line.
    world.job("late", 1, "late" if seed % 2 else "default")
    while world.counts("both", "late") == [0, 0] and world.seconds < 1000:
        if world.seconds < 100:
            others()
        world.step()
    assert world.counts("both", "late") == [2, 0]


def test_a_reservation_passes_to_a_higher_priority_that_needs_the_same_room():
    world = World(4)
    world.priority("high", 10)
    job(world, "old", 1, 100)
    job(world, "large", 4, 100)
    job(world, "urgent", 4, 100, priorityClassName="high")
    assert [start_of(world, each).reserved for each in ("urgent", "large")] == [True, False]
    assert world.run(150, lambda: world.counts("urgent") == [4])
    assert world.run(150, lambda: world.counts("large") == [4])


def test_gangs_that_came_while_no_controller_ran_keep_their_order():
    """Their groups are all made in the same second."""
    world = World(1)
    for name in "cab":
        world.job(name, 1)
        world._owners()
        world.seconds += 5
    world.run(20)
    assert world.counts("a", "b", "c") == [0, 0, 1]


def test_a_gang_that_is_held_for_another_is_promised_nothing():
    world = World(8, starvation_seconds=0)
    job(world, "endless", 2)
    job(world, "timed", 1, 900)
    job(world, "large", 8)
    job(world, "small", 1, 100)
    assert world.counts("small") == [0] and start_of(world, "small").at is None


def test_a_reservation_holds_its_queues_capability_too():
    world = World(8, 8)
    world.queue("q", capability=4)
    job(world, "old", 1, 500, "q")
    job(world, "large", 4, queue="q")
    job(world, "endless", 1, queue="q")
    job(world, "other", 4)
    assert world.counts("endless", "other") == [0, 4]


@pytest.mark.parametrize("seed", range(6))
def test_no_reservation_is_ever_put_off(seed):
    chance, world, promised = Random(seed), World(4, 4, 4, seed=seed, crashes=0.05 * (seed % 2)), {}
    for number in range(14):
        limit = chance.choice([40, 100, 300])
        size, gpus = chance.choice([(1, 1), (2, 1), (1, 2), (2, 4), (3, 4)])
        job(world, f"j{number:02}", size, limit, gpus=gpus, lasts=chance.randint(10, limit + 20))
        for name, decision in world.decisions.items():
            if decision.start and decision.start.at and decision.start.reserved:
                promised.setdefault(name, decision.start.at)

    def all_have_started():
        for name, decision in world.decisions.items():
            is_late = name in promised and (world.now - promised[name]).total_seconds() > 20
            assert not (is_late and decision.record.phase == "Pending"), name
        return all(each.record.phase != "Pending" for each in world.decisions.values())

    assert promised and world.run(3000, all_have_started)


def test_a_gang_runs_for_its_queues_minimum_before_it_is_preempted():
    world = World(4, preemption=True)
    world.queue("team", deserved=2, annotations={keys.MIN_RUNTIME: "300"})
    world.queue("red", "team")
    world.queue("blue", deserved=2)
    job(world, "red", 4, queue="red")
    job(world, "blue", 2, queue="blue")
    assert world.run(400, lambda: world.counts("red") == [0]) and world.seconds >= 300


def gpus(queue, number, since, until=None):
    return Held(queue, "ns", Counter(gpu=number), at(since), until and at(until))


@pytest.mark.parametrize("limit", [None, 500])
def test_a_team_that_had_the_cluster_all_weekend_goes_behind_one_that_had_none(limit):
    world = World(4)
    half_life = world.settings.usage_half_life_seconds
    *_, day = carried_on(Day(at(-3 * DAY)), [gpus("red", 4, -3 * DAY, -DAY)], half_life, now=at(0))
    world.past_use = day.average
    for queue in ("red", "blue"):
        world.queue(queue)
    job(world, "old", 4, limit, lasts=60)
    for queue in ("red", "blue"):
        job(world, queue, 4, limit, queue)
    world.run(100)
    assert world.counts("red", "blue") == [0, 4]


def test_use_adds_up_alike_in_one_step_or_many_and_halves_in_a_half_life():
    spans = [gpus("a", 2, 100, 2 * DAY), gpus("a", 1, -50)]
    at_once = list(carried_on(Day(at(0)), spans, DAY, now=at(3 * DAY)))
    days, last = {}, Day(at(0))
    for hour in range(1, 73):
        for day in carried_on(last, spans, DAY, now=at(3600 * hour)):
            days[date_of(day)] = last = day
    expected = 2 * (2 * DAY - 100) + 3 * DAY
    for some in (at_once, days.values()):
        assert added_up(some)["a/ns"]["gpu"] == pytest.approx(expected)
    assert last.average["a"] == pytest.approx(at_once[-1].average["a"])
    *_, later = carried_on(last, [], DAY, now=at(4 * DAY))
    assert later.average["a"]["gpu"] == pytest.approx(last.average["a"]["gpu"] / 2)
