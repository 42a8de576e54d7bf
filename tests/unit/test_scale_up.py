"""Which gangs ask for nodes, and for how much."""

import json

import msgspec
import pytest

from podsteward.core.pod import Pod
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.features.gang.rules.group.status import status_of_group
from podsteward.features.gang.rules.queue.ledger import Autoscaling
from podsteward.features.gang.rules.queue.placeholders import pod_sets
from tests.support import claims
from tests.support.gang_world import World, put
from tests.support.objects import at, condition
from tests.support.random_gangs import HOST, REQUIRED


def autoscaled(*gpus, ways=("placeholders",), **settings):
    world = World(*gpus, **settings)
    world.autoscaling = Autoscaling(ways)
    return world


def asked(world):
    asks = world.outcome.asks.wanted
    return {
        ask.decision.gang.group.name.removeprefix("podgroup-"): len(ask.members) for ask in asks
    }


def test_with_no_autoscaler_the_message_says_so():
    world = World(2)
    world.job("a", 3)
    world.run(10)
    assert "no node autoscaler was found" in world.wait_of("a").message


def test_a_gang_asks_for_what_is_missing_and_two_never_count_on_the_same_room():
    world = autoscaled(2)
    world.job("a", 8)
    world.job("b", 3)
    world.run(130)
    assert asked(world) == {"a": 6, "b": 3}
    group = world.groups.get(("ns", "podgroup-a"))
    assert status_of_group(group, world.now).waiting_for == ("waiting for 3 nodes; asked 2 m ago",)


def test_placeholders_keep_off_an_old_node_that_is_not_ready_just_now():
    world = autoscaled(2, 2, 0)
    away = {"status": {"conditions": [condition("Ready", "Unknown")]}}
    for node in list(world.capacity.nodes)[1:]:
        world.patch(world.capacity.nodes, node, away)
    world.job("a", 4)
    world.run(10)
    (ask,) = world.outcome.asks.wanted
    assert [each.name for each in ask.old_nodes] == ["n0", "n1"]


def test_only_what_the_queue_would_admit_is_asked_for():
    world = autoscaled()
    world.queue("q", capability=5)
    for name in "ab":
        world.job(name, 3, "q")
    world.job("huge", 6, "q")
    world.run(10)
    assert asked(world) == {"a": 3}


def test_nothing_is_asked_for_room_that_a_job_is_about_to_free():
    world = autoscaled(4)
    world.job("old", 4)
    world.run(10)
    ends = {"spec": {"activeDeadlineSeconds": 100}, "status": {"startTime": at(0)}}
    world.patch(world.jobs, world.jobs.get(("ns", "old")), ends)
    world.job("new", 4)
    world.run(10)
    assert asked(world) == {}


def test_the_nodes_that_have_come_are_kept_from_others_until_all_are_there():
    world = autoscaled(ways=("provisioning-request",))
    world.job("a", 4)
    world.run(10)
    world.add_node(2)
    world.job("small", 1)
    world.run(20)
    assert world.counts("a", "small") == [0, 0]
    world.add_node(2)
    world.run(20)
    assert world.counts("a", "small") == [4, 0]


def test_by_default_it_gives_up_after_15_minutes_and_pauses_ever_longer():
    world, asking = autoscaled(), []
    world.job("a", 2)
    while world.seconds < 4600:
        world.step()
        asking += [world.seconds // 300] if asked(world) and world.seconds % 300 == 150 else []
    assert asking == [0, 1, 2, 6, 7, 8]
    assert world.reasons("NodesDidNotCome") == ["a", "a"] and asked(world)


def test_a_placeholder_has_a_members_size_and_place_and_nothing_else_of_it():
    world = autoscaled(0)
    own = {
        "serviceAccountName": "users",
        "volumes": [{"name": "users", "secret": {"secretName": "users"}}],
    }
    world.job("a", 2, gpus=2, nodeSelector={"pool": "p"}, **own)
    world.run(10)
    (pods,) = pod_sets(world.outcome.asks.wanted[0], world.settings)
    spec = json.loads(msgspec.json.encode(pods.spec))
    assert (pods.size, spec["nodeSelector"]) == (2, {"pool": "p"})
    assert spec["containers"][0]["resources"]["limits"] == {"gpu": "2"}
    assert "users" not in json.dumps(spec) and spec["automountServiceAccountToken"] is False


def test_nodes_that_have_come_for_a_gang_are_not_owed_to_an_idle_guarantee():
    world = autoscaled()
    world.queue("idle", guarantee=2)
    world.job("a", 4)
    world.run(10)
    world.add_node(4)
    world.run(20)
    assert world.counts("a") == [4]


def test_a_later_ask_does_not_take_the_first_nodes_of_an_earlier_one():
    world = autoscaled(ways=("provisioning-request",))
    for name, size in (("a", 4), ("b", 2)):
        world.job(name, size)
        world.run(10)
    world.add_node(2)
    world.run(20)
    assert world.counts("a", "b") == [0, 0] and asked(world) == {"a": 4, "b": 2}


def test_no_node_is_asked_for_that_could_not_help():
    world = autoscaled(2)
    beside = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}}
    world.job("a", 2, affinity={"podAffinity": {REQUIRED: [beside]}})
    world.run(10)
    assert asked(world) == {}


def limit(seconds):
    return {"annotations": {keys.MAX_RUNTIME: str(seconds)}}


def test_nothing_is_asked_for_freed_room_that_takes_a_search_to_fill():
    world = autoscaled(6, 4)
    world.job("old", 10, lasts=60, **limit(70))
    world.run(10)
    world.add(world.groups, PodGroup, "podgroup-new", spec={"minMember": 3})
    for gpus in (4, 3, 3):
        world.create(world.template("new", 0, "", gpus, {keys.GROUP_NAME: "podgroup-new"}))
    assert not world.run(80, until=lambda: world.seconds > 10 and asked(world))
    assert world.counts("new") == [3]


def reserved_for_big(**settings):
    """Half of the only H100 node is free, and `big` has all of it reserved from 630 s."""
    world = autoscaled(**settings)
    world.add_node(4, model="h100")
    world.run(5)
    world.job("old", 2, lasts=600, **limit(620))
    world.run(10)
    world.job("big", 4, nodeSelector={"model": "h100"})
    world.run(10)
    assert world.decisions["podgroup-big"].record.reserved
    return world


@pytest.mark.parametrize("way", ["placeholders", "provisioning-request"])
@pytest.mark.parametrize("size", [2, 4])
def test_a_gang_asks_for_nodes_in_place_of_reserved_room_and_starts_only_on_those(way, size):
    world = reserved_for_big(ways=(way,))
    world.job("small", size)
    for _ in range(size // 2):
        world.run(20)
        assert (asked(world)["small"], world.counts("small")) == (size, [0])
        world.add_node(2, model="a100")
    world.run(20)
    assert world.counts("small") == [size]
    assert world.run(620, until=lambda: world.counts("big") == [4])


def test_a_gang_whose_new_node_was_taken_keeps_no_other_from_its_reservation():
    world = reserved_for_big()
    world.job("small", 2)
    world.run(20)
    node = world.add_node(2, model="a100")
    spec = {"nodeName": node.name, "containers": [{"resources": {"requests": {"gpu": 2}}}]}
    world.add(world.pods, Pod, "plain", metadata={"labels": {"app": "plain"}}, spec=spec)
    world.run(20)
    assert "small" in asked(world) and not world.outcome.asks.handing_over
    assert world.run(620, until=lambda: world.counts("big") == [4])


def test_no_node_is_asked_for_while_the_room_in_the_queue_is_reserved():
    world = autoscaled(2)
    world.queue("q", capability=4)
    world.job("old", 2, "q", lasts=600, **limit(620))
    world.run(10)
    world.add_node(4, model="h100")
    world.job("big", 4, "q", nodeSelector={"model": "h100"})
    world.run(10)
    world.job("small", 2, "q", nodeSelector={"model": "a100"})
    world.run(20)
    assert world.decisions["podgroup-big"].record.reserved and asked(world) == {}


def test_an_ask_outlasts_the_start_of_the_gang_for_which_the_old_room_was_reserved():
    world = autoscaled()
    world.add_node(4, model="h100")
    world.job("old", 4, lasts=240, **limit(250))
    world.run(10)
    world.job("big", 4, nodeSelector={"model": "h100"})
    world.run(10)
    world.job("small", 4)
    world.run(10)
    since = world.decisions["podgroup-small"].record.asked
    world.run(300)
    assert world.counts("big") == [4]
    assert since and world.decisions["podgroup-small"].record.asked == since


def with_a_small_queue():
    """One H100 node of 4, and a queue in which two gangs of 4 cannot both run."""
    world = autoscaled()
    world.add_node(4, model="h100")
    world.queue("q", capability=6)
    return world


def test_no_later_gang_reserves_the_room_in_a_queue_for_which_nodes_are_on_their_way():
    world = with_a_small_queue()
    world.job("old", 2, lasts=3000, **limit(3040))
    world.run(20)
    world.job("first", 4, "q", nodeSelector={"model": "a100"})
    world.job("later", 4, "q", nodeSelector={"model": "h100"})
    world.run(60)
    world.add_node(4, model="a100")
    world.run(10)
    assert world.counts("first") == [4]


def test_roles_of_one_size_get_placeholders_with_their_own_rules():
    world = autoscaled()
    world.add(world.groups, PodGroup, "podgroup-g", spec={"minMember": 4})
    apart = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "server"}}}
    rules = {"podAntiAffinity": {REQUIRED: [apart]}}
    for app in ("worker", "worker", "worker", "server"):
        world.create(world.template(app, 0, "", 1, {keys.GROUP_NAME: "podgroup-g"}, affinity=rules))
    world.run(10)
    sets = {each.size: each for each in pod_sets(world.outcome.asks.wanted[0], world.settings)}
    (term,) = sets[3].spec["affinity"]["podAntiAffinity"][REQUIRED]
    assert term["labelSelector"]["matchExpressions"][0]["values"] == [sets[1].name]


def test_placeholders_stay_together_only_where_their_members_share_a_claim():
    world = autoscaled()
    one = claims.devices(claims.wish("gpu"))
    put(world, claims.device_class("gpu", "d.io"), *(claims.claim(each, one) for each in "ab"))
    world.add(world.groups, PodGroup, "podgroup-g", spec={"minMember": 4})
    for claim in "aabb":
        member = {keys.GROUP_NAME: "podgroup-g"}
        world.create(world.template("worker", 0, "", 1, member, **claims.claiming(shared=claim)))
    world.run(10)
    sets = pod_sets(world.outcome.asks.wanted[0], world.settings)
    together = set()
    for each in sets:
        (term,) = each.spec["affinity"]["podAffinity"][REQUIRED]
        together.add(frozenset(term["labelSelector"]["matchExpressions"][0]["values"]))
    assert [sum(each.size for each in sets if each.name in names) for names in together] == [2, 2]


@pytest.mark.parametrize("node", ["", "elsewhere"], ids=["shared", "local"])
def test_placeholders_leave_the_devices_that_nodes_share_to_their_gang(node):
    world = autoscaled()
    put(
        world,
        claims.device_class("link", "d.io"),
        claims.resource_slice("d.io", node, [claims.device()] * 2),
        claims.claim("one", claims.devices(claims.wish("link"))),
    )
    world.job("a", 1, **claims.claiming(shared="one"))
    world.run(10)
    (pods,) = pod_sets(world.outcome.asks.wanted[0], world.settings)
    assert pods.spec["containers"][0]["resources"]["limits"] == {"gpu": "1"}
    assert len(pods.claims) == bool(node)


@pytest.mark.parametrize(("old", "missing", "most"), [((4,), 4, 5), ((4, 0), 7, 1), ((1, 2), 5, 2)])
def test_placeholders_take_a_new_node_as_far_as_a_spread_by_host_allows(old, missing, most):
    world = autoscaled(*old)
    world.run(5)
    selector = {"labelSelector": {"matchLabels": {"app": "a"}}}
    world.job("a", 8, topologySpreadConstraints=[{"topologyKey": HOST, "maxSkew": 1} | selector])
    world.run(10)
    (pods,) = pod_sets(world.outcome.asks.wanted[0], world.settings)
    (spread,) = pods.spec["topologySpreadConstraints"]
    assert (pods.size, spread["maxSkew"], spread["minDomains"]) == (missing, most, missing)


def test_a_short_gang_that_asks_for_nodes_takes_no_reservation_from_one_ahead_of_it():
    world = with_a_small_queue()
    world.job("old", 2, lasts=100, **limit(105))
    world.run(10)
    world.job("big", 4, "q", nodeSelector={"model": "h100"})
    world.run(10)
    world.job("short", 4, "q", nodeSelector={"model": "a100"}, **limit(50))
    world.run(10)
    assert "short" in asked(world) and world.decisions["podgroup-big"].record.reserved
    world.run(50)
    world.add_node(4, model="a100")  # Too late for it to end in time.
    assert world.run(60, until=lambda: world.counts("big", "short") == [4, 0])


def test_an_ask_ahead_of_a_reservation_in_a_full_queue_comes_to_rest():
    world = autoscaled()
    world.add_node(8, model="h100")
    world.queue("q", capability=8)
    world.job("a", 3, "q", **limit(340))
    world.job("b", 4, **limit(100))
    world.run(10)
    world.job("d", 3, "q", nodeSelector={"model": "a100"})
    world.job("e", 3, "q", nodeSelector={"model": "h100"}, **limit(140))
    world.run(10)
    before = asked(world)
    assert not world.run(40, until=lambda: asked(world) != before)
