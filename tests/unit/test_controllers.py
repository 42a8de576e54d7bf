"""The leader and its controllers on virtual time: failed writes, stale caches and lost leadership."""

import asyncio
from datetime import timedelta
from random import Random

import pytest

from podsteward.core import traffic
from podsteward.core.lease import LEADER_LEASE, STUCK, Lease
from podsteward.core.objects import micro_timestamp, timestamp
from podsteward.core.pod import Pod
from podsteward.features.drain import keys as drain
from podsteward.features.drain.rules.pod.records import Mark
from podsteward.features.gang import keys as gang
from podsteward.features.gang.controller.loop import GangController
from podsteward.features.gang.controller.writes import GroupBackoff
from podsteward.features.gang.crds import POD_GROUPS, QUEUES, definitions
from podsteward.features.liveness import keys as liveness
from podsteward.features.liveness.rules.restart import RestartRequest
from podsteward.kube.errors import TimedOut, Unreachable
from podsteward.kube.resources import CRDS, LEASES, NODES, PODS
from podsteward.manager.config import Config
from podsteward.manager.leader import Leader
from podsteward.runtime import clock
from podsteward.runtime.cluster import WatchedCluster
from podsteward.runtime.election import Election, LeadershipLost
from podsteward.runtime.expectations import Expectations
from podsteward.runtime.leader_watch import LeaderWatch
from podsteward.runtime.stuck import Failures
from podsteward.sandbox.lab import Lab, until
from tests.support.memory_api import MemoryApi, MemoryClient
from tests.support.objects import NOW, condition, owner
from tests.support.steward import HOME

pytestmark = pytest.mark.looptime

GRANT = liveness.GRANT_PREFIX + "c"
SEEDS = range(5)
LASTING_FAULTS = ["fails", "conflicts", "hangs", "is undone"]


def seconds():
    return asyncio.get_running_loop().time()


def follow_the_gate(plural, found):
    """The kubelet's part: a pod is Ready while its gate is open."""
    conditions = {each["type"]: each for each in found.get("status", {}).get("conditions", ())}
    if (gate := conditions.get(traffic.GATE)) and gate["status"] != conditions["Ready"]["status"]:
        conditions["Ready"] |= {
            "status": gate["status"],
            "lastTransitionTime": timestamp(clock.now()),
        }


class World:
    """One node with 4 GPUs and a live agent, and as many candidates for leader as a test starts."""

    def __init__(self):
        self.api, self.candidates = MemoryApi(), []
        self.api.react = follow_the_gate
        self.client = MemoryClient(self.api)
        self.lab = Lab(self.client, "ns")

    async def set_up(self):
        for crd in definitions():
            await self.client.create(CRDS.at(), crd)
        status = {"allocatable": {"gpu": 4, "pods": 99}, "conditions": [condition("Ready", "True")]}
        await self.client.create(NODES.at(), {"metadata": {"name": "n"}, "status": status})
        beat = {
            "holderIdentity": "n",
            "leaseDurationSeconds": 9999,
            "renewTime": micro_timestamp(NOW),
        }
        metadata = {"name": "agent", "labels": {liveness.AGENT_LABEL: "true"}}
        await self.client.create(LEASES.at(HOME), {"metadata": metadata, "spec": beat})

    async def candidate(self, *, unlistable=""):
        """Start a controller process, and return its link once it has listed everything."""
        client = MemoryClient(self.api)
        client.link.unlistable, cluster = unlistable, WatchedCluster(client)
        self.candidates.append(asyncio.create_task(Leader(Config(), cluster).run()))
        await cluster.synced([] if unlistable else None)
        return client.link

    @property
    def pods(self):
        return self.api.all(PODS, Pod)

    @property
    def lease(self):
        return next(each for each in self.api.all(LEASES, Lease) if each.name == LEADER_LEASE)

    def ever(self, matches):
        """The names that `matches` picked, for each state that the pods went through."""
        return [{p.name for p in pods if matches(p)} for _, pods in self.api.states(PODS, Pod)]

    def when(self, holds):
        return next(moment for moment, pods in self.api.states(PODS, Pod) if holds(pods))

    async def marked_pod(self, name):
        mark = Mark(name, clock.now(), clock.now() + timedelta(seconds=900), "delete")
        metadata = {
            "uid": name,
            "labels": {drain.OPT_IN: "true", drain.TO_DELETE: "1"},
            "annotations": {drain.MARK: mark.encode()},
        }
        serving = [
            condition(traffic.GATE, "True", reason=traffic.SERVING),
            condition("Ready", "True"),
        ]
        await self.lab.create(
            PODS,
            name,
            metadata=metadata,
            spec={"nodeName": "n", "readinessGates": [{"conditionType": traffic.GATE}]},
            status={"phase": "Running", "conditions": serving},
        )

    async def failing_pod(self, name, *, waited=0):
        """One of a workload that may restart one container at a time."""
        request = RestartRequest(name, "old", clock.now() - timedelta(seconds=waited), 900)
        annotations = {
            liveness.REQUEST_PREFIX + "c": request.encode(),
            liveness.MAX_RESTARTING: "1",
        }
        container = {"name": "c", "containerID": "old", "state": {"running": {}}}
        await self.lab.create(
            PODS,
            name,
            metadata={
                "uid": name,
                "annotations": annotations,
                "ownerReferences": owner("ReplicaSet"),
            },
            spec={"nodeName": "n"},
            status={"phase": "Running", "containerStatuses": [container]},
        )

    async def gang_of_three(self, name, *, waited=0):
        born = {"creationTimestamp": timestamp(clock.now() - timedelta(seconds=waited))}
        await self.lab.create(POD_GROUPS, name, metadata=born, spec={"minMember": 3})
        for number in range(3):
            await self.member(f"{name}{number}", name, **born)

    async def member(self, name, group, **metadata):
        spec = {
            "containers": [{"name": "c", "resources": {"requests": {"gpu": 1}}}],
            "schedulingGates": [{"name": gang.GATE}],
        }
        metadata["annotations"] = {"scheduling.k8s.io/group-name": group}
        await self.lab.create(PODS, name, metadata=metadata, spec=spec)


@pytest.fixture
async def world(monkeypatch, caplog):
    monkeypatch.setattr(clock, "now", lambda: NOW + timedelta(seconds=seconds()))
    await (world := World()).set_up()
    yield world
    for each in world.candidates:
        assert each.cancel(), each.exception()
    await asyncio.gather(*world.candidates, return_exceptions=True)
    assert [each.message for each in caplog.get_records("call") if each.exc_info] == []


def unreliable(link, seed):
    """Of its writes to our namespace, a third fail and a third land unheard. Its watches lag."""
    chance = Random(seed)
    link.lag = chance.choice([0, 3, 20])
    outcomes = ["fails", "loses the reply", None]
    link.fault = lambda _, path: "/namespaces/ns/" in path and chance.choice(outcomes)


def granted(pod):
    return GRANT in pod.annotations


def released(pod):
    return not pod.spec.scheduling_gates


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_drain_keeps_its_order_and_its_wait_through_failed_writes(world, seed):
    unreliable(await world.candidate(), seed)
    await world.marked_pod("p")
    await until("the deletion", lambda: not world.pods, 600)
    unready = world.when(lambda pods: pods and not pods[0].ready)
    assert world.when(lambda pods: not pods) - unready >= 5


async def test_a_drain_that_was_cancelled_is_not_finished_from_a_stale_cache(world):
    link, deletes = await world.candidate(), []
    link.fault = lambda method, path: deletes.append(path) if method == "DELETE" else None
    await world.marked_pod("p")
    await until("the gate to close", lambda: not world.pods[0].ready)
    await asyncio.sleep(1)
    link.lag = 30
    await world.client.patch(PODS.at("ns", "p"), {"metadata": {"labels": {drain.TO_DELETE: None}}})
    await until("the pod to serve again", lambda: world.pods[0].ready, 600)
    assert deletes and drain.MARK not in world.pods[0].annotations


@pytest.mark.parametrize("fault", LASTING_FAULTS)
async def test_a_write_that_keeps_failing_is_reported_and_holds_up_no_other_pod(world, fault):
    link = await world.candidate()
    link.fault = lambda _, path: "/pods/broken" in path and fault
    await world.marked_pod("broken")
    await world.marked_pod("sound")
    await until("the sound pod to go", lambda: len(world.pods) == 1, 10)
    await until("the report", lambda: "broken" in world.lease.annotations.get(STUCK, ""), 600)
    link.fault = lambda *_: None
    await until("the other to go", lambda: not world.pods, 30)
    await until("the report to go", lambda: STUCK not in world.lease.annotations, 10)


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_one_restart_slot_is_never_given_twice(world, seed):
    unreliable(await world.candidate(), seed)
    for number in range(6):  # Each has waited longer than the last, and so would be preferred.
        await world.failing_pod(f"p{number}", waited=10 * number)
        await asyncio.sleep(1)
    await asyncio.sleep(200)
    assert max(map(len, world.ever(granted))) == 1


@pytest.mark.parametrize("seed", SEEDS)
async def test_room_for_one_gang_is_never_given_to_two(world, seed):
    unreliable(await world.candidate(), seed)
    for number, name in enumerate("abcd"):
        await world.gang_of_three(name, waited=10 * number)
        await asyncio.sleep(1)
    await until("a whole gang", lambda: sum(map(released, world.pods)) >= 3, 600)
    await asyncio.sleep(30)
    assert len({name[0] for names in world.ever(released) for name in names}) == 1


@pytest.mark.parametrize("seed", range(40))
async def test_a_late_member_that_sorts_first_takes_no_place_that_is_given_away(
    world, monkeypatch, seed
):
    """The cache may show it, and the others' releases, before a pass or in the middle of one."""
    chance, estimate = Random(seed), GangController._estimate

    async def slowly(*arguments):
        await asyncio.sleep(chance.uniform(0, 0.05))
        await estimate(*arguments)

    def schedule(plural, found):
        if plural == "pods" and not found["spec"].get("schedulingGates"):
            found["spec"]["nodeName"] = "n"

    monkeypatch.setattr(GangController, "_estimate", slowly)
    world.api.react = schedule
    queue = {"metadata": {"name": "q"}, "spec": {"capability": {"gpu": 2}}}
    await world.client.create(QUEUES.at(), queue)
    (await world.candidate()).lag = chance.choice([0, 0.01, 0.05])
    await world.lab.create(POD_GROUPS, "g", spec={"minMember": 2, "queue": "q"})
    await asyncio.sleep(5)
    for name in "dcba":
        await world.member(name, "g", creationTimestamp=timestamp(NOW))
        await asyncio.sleep(chance.uniform(0, 0.2))
    await asyncio.sleep(5)
    assert len(world.ever(released)[-1]) == 2


async def test_a_release_of_unknown_outcome_is_sent_again_though_a_late_member_has_come(
    world, monkeypatch
):
    async def cannot_tell(self, target):
        return False

    link = await world.candidate()
    link.fault = lambda method, path: path.endswith("/pods/g2") and "fails"
    with monkeypatch.context() as patch:
        patch.setattr(Expectations, "_is_unchanged", cannot_tell)
        await world.gang_of_three("g")
        await until("two releases", lambda: sum(map(released, world.pods)) == 2)
        await world.member("a", "g", creationTimestamp=timestamp(world.pods[0].created))
        await asyncio.sleep(0.1)
    link.fault = lambda method, path: None
    await until("the third", lambda: sum(map(released, world.pods)) == 3, 30)


@pytest.mark.parametrize("fault", LASTING_FAULTS)
async def test_a_member_whose_release_fails_is_reported_and_released_later(world, fault):
    link = await world.candidate()
    link.fault = lambda _, path: path.endswith("/pods/a0") and fault
    await world.gang_of_three("a")
    await until("the report", lambda: "ns/a" in world.lease.annotations.get(STUCK, ""), 100)
    link.fault = lambda *_: None
    await until("the whole gang", lambda: all(map(released, world.pods)), 40)


@pytest.mark.parametrize("fault", LASTING_FAULTS)
async def test_many_broken_groups_do_not_keep_a_sound_one_out(world, fault):
    for name in "bcde":
        await world.gang_of_three(f"bad-{name}", waited=100)
    await world.gang_of_three("sound")
    (await world.candidate()).fault = lambda _, path: "/podgroups/bad-" in path and fault
    await until("the sound gang", lambda: sum(map(released, world.pods)) == 3, 30)


async def test_a_gang_keeps_its_turn_through_one_failed_write(world):
    await world.gang_of_three("first", waited=20)
    await world.gang_of_three("second", waited=10)
    faults = iter(["fails"])
    (await world.candidate()).fault = lambda _, path: "/first" in path and next(faults, None)
    await until("a whole gang", lambda: sum(map(released, world.pods)) == 3)
    assert world.ever(released)[-1] == {"first0", "first1", "first2"}


@pytest.mark.parametrize("outage", [True, False])
async def test_writes_that_keep_failing_count_against_a_group_except_in_an_outage(world, outage):
    async def write():
        raise TimedOut("no answer")

    world.client.link.down, backoff = outage, GroupBackoff(world.client, events=None)
    for _ in range(2):
        with pytest.raises(Unreachable):
            await backoff.attempt(("ns", "g"), write(), POD_GROUPS, about=None)
    assert (("ns", "g") in backoff) == (("ns", "g") in backoff.failures) == (not outage)


async def test_a_failure_is_forgotten_when_nobody_tries_its_key_again():
    failures = Failures("test")
    failures.failed("key", ValueError())
    assert "key" in failures
    await asyncio.sleep(121)
    assert "key" not in failures


@pytest.fixture
async def watch(world):
    """What a webhook replica knows of drain's controller."""
    cluster = WatchedCluster(client := MemoryClient(world.api))
    watch = LeaderWatch(cluster, client, home=HOME, controller="drain")
    world.candidates.append(asyncio.create_task(cluster.run()))
    return watch


async def test_a_leader_that_cannot_start_drain_does_not_count_as_alive(world, watch):
    link = await world.candidate(unlistable="daemonsets")
    await asyncio.sleep(10)
    assert world.lease.holder(clock.now())
    assert not await watch.is_alive() and not await watch.is_expected()
    link.unlistable = ""
    await until("it to count", watch.is_alive, 60)


async def test_a_dead_leaders_successor_is_expected_for_thirty_seconds(world, watch):
    assert not await watch.is_expected()
    link = await world.candidate()
    await asyncio.sleep(10)
    link.down = True
    await asyncio.sleep(20)
    assert not await watch.is_alive() and await watch.is_expected()
    await asyncio.sleep(11)
    assert not await watch.is_expected()


async def test_a_new_leader_whose_cache_lacks_the_last_grant_gives_no_second(world):
    first, second = await world.candidate(), await world.candidate()
    holder = world.lease.spec.holder_identity
    first.fault = lambda _, path: "/pods/preferred" in path and "fails"
    await world.failing_pod("preferred", waited=60)
    await asyncio.sleep(0.5)
    second.lag = 300  # So all that it knows is that one pod waits.
    await world.failing_pod("other")
    await until("a grant", lambda: any(map(granted, world.pods)))
    first.down = True
    await until("a new leader", lambda: world.lease.spec.holder_identity != holder)
    await asyncio.sleep(60)
    assert set().union(*world.ever(granted)) == {"other"}


async def test_a_leader_that_cannot_renew_stops_writing_before_its_successor_starts(world):
    first, second = await world.candidate(), await world.candidate()
    first.fault = lambda _, path: "/leases" in path and "fails"
    for number in range(40):
        await world.marked_pod(f"p{number}")
        await asyncio.sleep(1)
    await until("every drain to end", lambda: not world.pods)
    last = max(moment for moment, path in first.writes if "/ns/pods" in path)
    assert last < min(moment for moment, _ in second.writes)


async def test_a_leader_that_was_cut_off_leads_again_and_sees_its_work_out(world):
    link = await world.candidate()
    await world.marked_pod("p")
    await until("the gate to close", lambda: not world.pods[0].ready)
    link.down = True
    await world.gang_of_three("a")
    await asyncio.sleep(120)
    assert len(world.pods) == 4
    link.down = False
    await until("the drain and the gang", lambda: [*map(released, world.pods)] == [True] * 3, 60)


async def test_a_leader_that_is_stopped_as_it_loses_its_lease_does_end(world, monkeypatch):
    async def lose_it(_):
        await asyncio.sleep(1)
        leader.cancel()
        raise LeadershipLost

    monkeypatch.setattr(Election, "hold", lose_it)
    await world.candidate()
    await until("it to end", (leader := world.candidates.pop()).done, 5)
