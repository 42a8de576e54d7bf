"""The queues' promises, in a whole cluster that is played on the real rules with default settings."""

from collections import Counter
from random import Random

import pytest

from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import PodGroup, Queue, ResourceQuota
from podsteward.features.gang.rules.group.volcano import cooldown, not_obeyed
from podsteward.workloads.budgets import DisruptionBudget
from podsteward.workloads.kinds import DEPLOYMENT
from tests.support.gang_world import World
from tests.support.objects import owner, view


def test_members_beyond_the_minimum_stay_within_capability_and_off_a_guarantee():
    world = World(4, 4)
    world.queue("small", capability=2)
    world.queue("sure", guarantee=4)
    world.job("elastic", 2, "small", size=8)
    world.job("greedy", 1, size=8)
    world.run(30)
    assert world.counts("elastic", "greedy") == [2, 2]
    assert world.wait_of("elastic").reason in ("QueueFull", "NotEnoughResources", "KeptForAnother")
    world.job("late", 4, "sure")
    assert world.run(15, lambda: world.counts("late") == [4])


def test_the_later_waves_of_a_sweep_let_another_team_in():
    world = World(4, 4)
    world.queue("red", deserved=4)
    world.queue("blue", deserved=4)
    world.job("sweep", 1, "red", size=8, completions=80, lasts=40)
    assert world.run(30, lambda: world.counts("sweep") == [8])
    for pod, seconds in zip(world.running("sweep"), range(0, 40, 5), strict=True):
        world.started[pod.uid] = world.seconds + seconds  # They end one at a time.
    world.job("train", 4, "blue", lasts=60)
    assert world.run(80, lambda: world.counts("sweep", "train") == [4, 4])
    assert world.run(900, lambda: not len(world.jobs))


@pytest.mark.parametrize("least", [1, 3])
def test_a_replacement_keeps_the_place_of_the_member_that_was_lost(least):
    world = World(3)
    world.job("first", least, size=3)
    world.run(20)
    world.queue("other", deserved=3)
    world.job("waiting", 1, "other")
    for _ in range(3):
        world.delete(world.running("first")[-1])
        world.run(30)
        assert world.counts("first", "waiting") == [3, 0]


@pytest.mark.parametrize("unavailable", [0, 1])
def test_rollouts_to_a_larger_template_stay_within_capability(unavailable):
    world = World(8)
    world.queue("small", capability=2)
    for gpus in (0, 1):
        for name in "abc":
            world.roll(name, 2, "small", least=2, gpus=gpus, unavailable=unavailable)
        world.run(120)
    assert world.use("small") == 2


@pytest.mark.parametrize("unavailable", [0, 1])
@pytest.mark.parametrize("least", [0, 1, 3], ids=["plain", "one", "all"])
def test_a_rollout_ends_in_a_full_queue_and_gives_its_room_to_nobody(least, unavailable):
    world, fewest = World(8), []
    world.queue("full", capability=3)
    world.bind("ns", "full")
    world.roll("web", 3, "full", least=least, unavailable=unavailable)
    world.run(30)
    world.job("waiting", 1, "full")
    world.roll("web", 3, "full", least=least)

    def is_rolled():
        fewest.append(len(world.running("web")))
        return [pod.controller.name for pod in world.running("web")] == ["web-v2"] * 3

    assert world.run(300, is_rolled) and min(fewest) == 2 and not world.running("waiting")


def has_rolled(world, replicas):
    return [pod.controller.name for pod in world.running("web")] == ["web-v2"] * replicas


@pytest.mark.parametrize(
    ("terms", "replicas", "gpus"),
    [({"capability": 4}, 2, 2), ({"guarantee": 4}, 4, 1)],
    ids=["larger pods", "the rest is guaranteed"],
)
def test_a_rollout_ends_whenever_its_last_state_fits(terms, replicas, gpus):
    world = World(8)
    world.queue("own", **terms)
    world.queue("other", guarantee=4)
    world.roll("web", replicas, "own")
    world.run(30)
    world.roll("web", replicas, "own", gpus=gpus)
    assert world.run(400, lambda: has_rolled(world, replicas))


@pytest.mark.parametrize(("paused", "gpus"), [(True, 1), (False, 2)], ids=["paused", "too large"])
def test_no_old_pod_goes_for_a_rollout_that_cannot_end(paused, gpus):
    world = World(8)
    world.queue("full", capability=3)
    world.add(world.workloads.stores[DEPLOYMENT], Workload, "web", spec={"paused": paused})
    world.roll("web", 3, "full")
    world.run(30)
    old = world.running("web")
    world.roll("web", 3, "full", gpus=gpus)
    world.run(200)
    assert world.running("web") == old


def test_a_rollout_does_not_wait_behind_a_gang():
    world = World(8)
    world.job("long", 4)
    world.roll("web", 2)
    world.run(30)
    world.job("large", 6)
    world.run(700)
    world.roll("web", 2)
    assert world.run(100, lambda: has_rolled(world, 2))


def test_no_node_is_kept_for_a_gang_that_its_own_queue_blocks():
    world = World(8)
    world.queue("red", capability=6)
    world.job("long", 1, "red")
    world.job("other", 3)
    world.run(20)
    world.job("large", 6, "red")
    world.run(700)
    world.job("small", 2)
    assert world.run(20, lambda: world.running("small"))


def test_a_job_follows_its_namespace_to_another_queue():
    world = World(8)
    for name in "ab":
        world.queue(name, capability=2)
    world.bind("ns", "a")
    world.job("waves", 0, size=2, completions=8, lasts=20)
    world.run(20)
    world.bind("ns", "b")
    assert world.run(200, lambda: not len(world.jobs))


def test_room_that_is_kept_for_a_gang_is_kept_from_every_queue():
    world = World(4, 4, 4, 4)
    world.queue("red", deserved=8)
    world.queue("blue", deserved=8)
    world.job("long", 4, "red")
    for number in range(100):
        world.job(f"small{number}", 2, "blue", lasts=60 + number % 5 * 10)
        if number == 6:
            world.run(20)
            world.job("large", 12, "red")
    assert world.run(600 + 150, lambda: world.counts("large") == [12])
    assert len(world.jobs) > 2  # Blue had more to run.


@pytest.mark.parametrize(("kind", "passes"), [("RayCluster", True), ("PyTorchJob", False)])
def test_no_room_is_kept_behind_a_gang_that_may_never_end(kind, passes):
    world = World(8)
    world.create(
        world.template("it", 1, "default", 1, restartPolicy="Never"), owner(kind, "it", "a.io/v1")
    )
    world.run(10)
    world.job("large", 8)
    world.run(620)
    world.job("small", 1)
    assert world.run(20, lambda: world.running("small")) == passes


@pytest.mark.parametrize("ending", ["deleted", "deleted unseen", "succeeded"])
def test_pods_that_come_to_an_empty_group_are_a_new_gang(ending):
    world = World(2)
    world.add(world.groups, PodGroup, "ray", spec={"minMember": 2, "minResources": {"gpu": 2}})
    member = world.template("ray", 0, "", 1, {keys.GROUP_NAME: "ray"})
    for _ in range(2):
        world.create(member)
    assert world.run(20, lambda: world.counts("ray") == [2])
    if ending == "succeeded":
        world.lasts["ray"] = 5
        world.run(20)
        del world.lasts["ray"]
    for pod in world.running("ray"):
        world.pods.put(pod.key, None)
    if ending == "deleted unseen":
        world.create(world.template("other", 0, "", 1))
        world._scheduler()
    else:
        world.job("other", 1)
        assert world.run(20, lambda: world.running("other"))
    for _ in range(2):
        world.create(member)
        assert not world.run(30, lambda: world.running("ray"))
    world.add_node(1)
    assert world.run(20, lambda: world.counts("ray") == [2])


def test_a_group_with_no_pod_soon_gives_its_room_back():
    world = World(2)
    world.add(world.groups, PodGroup, "empty", spec={"minMember": 2, "minResources": {"gpu": 2}})
    world.run(10)
    world.job("other", 1)
    assert not world.run(15, lambda: world.running("other"))
    assert world.run(30, lambda: world.running("other"))


def test_a_gang_that_cannot_become_whole_gives_up_its_room_only_to_help():
    world = World(2, 2)
    world.job("stranded", 4)
    world.run(20)
    world.add_node(1)
    world.queue("full", capability=1)
    world.job("elastic", 1, "full", size=2)  # No room would help its second member.
    world.run(20)
    world.lose(next(iter(world.capacity.nodes)))
    world.run(300)
    assert world.counts("stranded") == [2] and not world.reasons("GaveUpRoom")
    world.job("other", 2)
    assert world.run(60, lambda: world.counts("stranded", "other") == [0, 2])


def test_a_stranded_gang_moves_to_a_zone_where_it_is_whole():
    world = World()
    first, _ = (world.add_node(1, zone="a") for _ in range(2))
    world.job("train", 2, annotations={keys.TOPOLOGY_REQUIRED: "zone"})
    world.run(20)
    other = world.add_node(2, zone="b")
    world.lose(first)
    assert world.run(
        200, lambda: [p.spec.node_name for p in world.running("train")] == [other.name] * 2
    )


def test_a_slow_image_pull_is_no_reason_to_give_up():
    world = World(2)
    world._kubelets = lambda: None
    world.job("pulling", 2)
    world.run(20)
    world.job("other", 2)
    world.run(900)
    assert world.counts("pulling", "other") == [2, 0] and not world.reasons("GaveUpRoom")


def test_pods_with_no_owner_or_with_one_each_are_told_what_to_write():
    world = World(8)
    world.create(world.template("executor", 2, "default", 1))
    world.roll("worker", 1, least=2)
    world.step()
    for wait in map(world.wait_of, ("executor", "worker")):
        assert wait.needs_a_person and "create a PodGroup with minMember: 2" in wait.message


def test_a_label_binds_a_namespace_to_its_queue_and_charges_its_plain_pods():
    world = World(8)
    world.queue("team", capability=3)
    world.job("before", 0, size=1)
    world.run(10)
    world.bind("ns", "team")
    world.job("plain", 0, size=4)
    world.job("no-gpu", 0, size=2, gpus=0)
    world.job("astray", 1, "elsewhere")
    world.job("intruder", 1, "team", namespace="other")
    world.job("free", 0, size=1, namespace="other")
    world.run(20)
    assert world.counts("before", "plain", "no-gpu", "astray", "intruder", "free") == [
        1,
        2,
        2,
        0,
        0,
        1,
    ]
    assert {world.wait_of(app).reason for app in ("astray", "intruder")} == {"QueueForbidden"}
    world.bind("ns", "")
    assert world.run(20, lambda: world.counts("plain") == [4])


def contested(*, victim=(), claimant=(), prepare=lambda world: None):
    """Return whether a gang of a high priority takes the room of another."""
    world = World(2, preemption=True)
    world.priority("high", 9)
    world.priority("polite", 9, preemptionPolicy="Never")
    world.priority("system-node-critical", 2000)
    world.job("victim", 2, **dict(victim))
    world.run(20)
    prepare(world)
    world.job("claimant", 2, **{"priorityClassName": "high"} | dict(claimant))
    return world, world.run(60, lambda: world.running("claimant"))


@pytest.mark.parametrize(
    ("name", "quota", "preempts"),
    [
        ("high", [], True),
        ("high", ["other"], True),
        ("high", ["high"], False),
        ("system-node-critical", [], False),
    ],
)
def test_a_group_cannot_name_a_priority_that_its_pods_are_held_from(name, quota, preempts):
    def prepare(world):
        world.add(world.groups, PodGroup, "g", spec={"minMember": 2, "priorityClassName": name})
        scope = {"scopeName": "PriorityClass", "operator": "In", "values": quota}
        spec = {"hard": {"pods": 0}, "scopeSelector": {"matchExpressions": [scope]}}
        world.add(world.capacity.quotas, ResourceQuota, "q", spec=spec)

    claimant = {"priorityClassName": "", "annotations": {keys.GROUP_NAME: "g"}}
    assert contested(claimant=claimant, prepare=prepare)[1] == preempts


def budget(allowed):
    spec, status = {"selector": {"matchLabels": {"app": "victim"}}}, {"disruptionsAllowed": allowed}
    return lambda w: w.add(w.capacity.budgets, DisruptionBudget, "b", spec=spec, status=status)


@pytest.mark.parametrize(
    ("case", "preempts"),
    [
        ({}, True),
        ({"claimant": {"priorityClassName": "polite"}}, False),
        ({"victim": {"annotations": {keys.PREEMPTABLE: "false"}}}, False),
        ({"victim": {"annotations": {keys.PREEMPTABLE: "true"}}}, True),
        ({"prepare": budget(1)}, False),
        ({"prepare": budget(2)}, True),
    ],
)
def test_what_forbids_a_preemption(case, preempts):
    assert contested(**case)[1] == preempts


def test_a_victim_is_spared_for_its_cooldown():
    world, at_once = contested(victim={"annotations": {keys.COOLDOWN: "2m30s"}})
    assert not at_once and world.run(120, lambda: world.running("claimant"))
    assert [cooldown(text) for text in ("600", "soon", "1d")] == [None] * 3


def test_a_field_of_volcanos_that_does_nothing_gets_a_warning():
    queue = view(Queue, {"spec": {"parent": "team", "dequeueStrategy": "fifo", "weight": 2}})
    assert not_obeyed(queue).note == "podsteward does not obey spec.dequeueStrategy"
    group = view(PodGroup, {"metadata": {"annotations": {"volcano.sh/revocable-zone": "*"}}})
    assert "revocable-zone" in not_obeyed(group).note
    assert not not_obeyed(view(Queue, {"spec": {"parent": "root"}}))


def test_the_lowest_priority_gives_way_first():
    world = World(10, preemption=True)
    for name, value in (("top", 1000), ("mid", 500), ("low", -100)):
        world.priority(name, value)
    world.job("large", 8, priorityClassName="mid")
    for name in ("one", "two"):
        world.job(name, 1, priorityClassName="low")
    world.run(30)
    world.job("urgent", 2, priorityClassName="top")
    world.run(60)
    assert world.counts("large", "one", "two", "urgent") == [8, 0, 0, 2]


def test_an_elastic_gang_shrinks_and_grows_by_the_fair_rule():
    world = World(8, preemption=True)
    world.queue("red", deserved=4)
    world.queue("blue", deserved=4)
    world.job("elastic", 2, "red", size=8)
    world.run(30)
    oldest = world.running("elastic")[:4]
    world.job("one", 1, "blue", lasts=200)
    world.run(40)
    assert world.counts("elastic", "one") == [7, 1]
    world.job("rival", 1, "blue", size=8, lasts=400)
    world.run(180)
    assert [world.use("red"), world.use("blue")] == [4, 4]
    assert world.run(2000, lambda: world.counts("elastic") == [8])
    assert {p.uid for p in oldest} < {p.uid for p in world.running("elastic")}
    assert not world.reasons("Preempted")


def test_a_share_of_cpu_that_nobody_set_stops_no_reclaim():
    world = World(8, preemption=True)
    world.queue("first", deserved=2)
    world.queue("second", deserved=6)
    for number in range(4):
        world.job(f"a{number}", 2, "first", cpu=1)
    world.run(40)
    world.job("claim", 6, "second", cpu=1)
    assert world.run(90, lambda: world.counts("claim") == [6]) and world.use("first") == 2


@pytest.mark.parametrize("seed", range(16))
def test_the_promises_hold_in_a_random_cluster(seed):
    chance, sizes, partial_for = Random(seed), {}, Counter()
    gpus = [chance.choice([2, 4]) for _ in range(chance.randint(3, 4))]
    settings = {"preemption": seed % 2 == 1, "starvation_seconds": 60}
    world = World(*gpus, seed=seed, crashes=chance.choice([0, 0.2]), **settings)
    most = {name: chance.choice([3, 5, 99]) for name in "ab"}
    for name, capability in most.items():
        world.queue(name, capability=capability, deserved=min(capability, chance.randint(1, 4)))
    world.queue("sure", guarantee=2)
    world.priority("high", 9)
    world.bind("tenant", "b")
    world.roll("web", 1, "a", unavailable=chance.randint(0, 1))
    world.run(20)
    # It never fits beside the service, so nothing may be kept for it. It may start while that is down.
    world.job("hopeless", sum(gpus) - 2, lasts=50)
    lost = []

    def watch():
        for job in world.jobs:
            least = min(sizes.get(job.name, 0) - job.status.succeeded, job.spec.parallelism)
            is_partial = 0 < len(world.running(job.name)) < least and not lost
            partial_for[job.name] = (partial_for[job.name] + 5) * is_partial
            assert partial_for[job.name] <= world.settings.placement_seconds
        assert world.held() - world.use("sure") <= sum(gpus) - 2

    for number in range(14):
        least, queue = chance.randint(1, 3), chance.choice("ab")
        least = sizes[f"j{number}"] = min(least, most[queue] - 1, sum(gpus) - 3)
        size = least + chance.choice([0, 0, 3])
        waves, lasts = chance.choice([1, 1, 2]), chance.randint(2, 10) * 5
        options = {"size": size, "completions": size * waves, "lasts": lasts}
        options["priorityClassName"] = chance.choice(["", "", "high"])
        if queue == "b":  # A gang that needs one member may as well be a plain Job there.
            least, options["namespace"] = least if least > 1 else 0, "tenant"
        world.job(f"j{number}", least, queue, **options)
        job = chance.choice([job for job in world.jobs if job.name != "hopeless"])
        event = chance.choice(["roll", "suspend", "lose", "evict", ""])
        if event == "roll":
            world.roll("web", 1, "a")
        elif event == "suspend" and not job.spec.suspend:
            world.patch(world.jobs, job, {"spec": {"suspend": True}})
            world.run(15, watch)
            if world.jobs.get(job.key):
                world.patch(world.jobs, job, {"spec": {"suspend": False}})
        elif event == "lose":
            lost.append(node := chance.choice(list(world.capacity.nodes)))
            world.lose(node)
            world.run(chance.choice([10, 90]), watch)
            world.add_node(lost.pop().status.allocatable["gpu"])
        elif event == "evict" and world.running(job.name):
            world.delete(chance.choice(world.running(job.name)))
        elif not world.of("sure"):
            world.job("sure", 2, "sure", lasts=10)
            assert world.run(45, lambda: world.counts("sure") == [2]), "the guarantee is not there"
        world.run(chance.choice([5, 20]), watch)

    def is_over():
        watch()
        newest = world.rollouts["web"].sets[-1]
        is_rolled = [pod.controller.name for pod in world.running("web")] == [newest]
        return is_rolled and all(job.name == "hopeless" for job in world.jobs)

    assert world.run(2400, is_over), {name: each.wait for name, each in world.decisions.items()}
    took = {
        (name, notice.note.split("job/")[1].split(",")[0])
        for name, notice in world.notices
        if notice.reason in ("Preempted", "Shrunk") and "job/" in notice.note
    }
    assert not took & {pair[::-1] for pair in took}
