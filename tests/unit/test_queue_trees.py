"""Queues with parents, and with node groups."""

import pytest

from podsteward.features.gang import keys
from podsteward.features.gang.crds import NATIVE_GROUPS
from podsteward.features.gang.rules.group.api import NativeGroup
from podsteward.features.gang.rules.queue.estimates import allotments
from tests.support.gang_world import World


def teams(*gpus, **settings):
    world = World(*gpus, **settings)
    for team in "xy":
        world.queue(team, deserved=4)
        for child in "12":
            world.queue(team + child, team, deserved=2)
    return world


def models(**settings):
    world = World(**settings)
    for group in ("a100", "a100", "h100", "h100"):
        world.add_node(4, **{keys.NODE_GROUP: group})
    return world


def groups_of(world, app):
    nodes = (world.capacity.nodes.get(("", pod.spec.node_name)) for pod in world.running(app))
    return sorted(node.labels[keys.NODE_GROUP] for node in nodes)


def test_a_parents_capability_holds_for_all_its_children_less_what_a_sibling_is_guaranteed():
    world = World(12)
    world.queue("team", capability=6)
    for name, terms in (("a", {}), ("b", {}), ("c", {"guarantee": 2})):
        world.queue(name, "team", **terms)
    world.job("a", 3, "a")
    world.run(10)
    world.job("b", 2, "b")
    world.job("c", 2, "c")
    world.job("top", 1, "team")
    world.run(20)
    assert world.counts("a", "b", "c", "top") == [3, 0, 2, 0]
    assert "1 free in Queue team; held by" in world.wait_of("b").message
    assert "name one: a, b, c" in world.wait_of("top").message


def test_what_a_sibling_leaves_idle_goes_to_its_sibling_before_another_team():
    world = teams(8)
    for queue in ("y1", "y2", "x1"):
        world.job(queue, 1, queue, size=8)
    world.run(40)
    assert world.counts("x1", "y1", "y2") == [4, 2, 2]


def test_a_team_takes_back_its_share_but_not_what_another_team_lends_within_itself():
    world = teams(8, preemption=True)
    world.job("x1", 1, "x1", size=8)
    world.run(30)
    world.job("y1", 1, "y1", size=8)
    world.run(400)
    assert world.counts("x1", "y1") == [4, 4]
    world.job("x2", 2, "x2")
    world.run(200)
    assert world.counts("x1", "x2", "y1") == [2, 2, 4]


@pytest.mark.parametrize(
    ("queues", "says"),
    [
        ({"a": ("b", {}), "b": ("a", {})}, "circle through Queue a, b"),
        ({"a": ("b", {}), "b": ("gone", {})}, "parent of Queue b, 'gone'"),
        (
            {
                "a": ("p", {"guarantee": 3}),
                "b": ("p", {"guarantee": 2}),
                "p": ("", {"guarantee": 4}),
            },
            "guarantee of Queue a, b comes to 5 gpu, and the parent p has 4",
        ),
    ],
)
def test_a_wrong_tree_is_named_and_stops_no_other(queues, says):
    world = World(8)
    world.queue("sound", "root")
    for name, (parent, terms) in queues.items():
        world.queue(name, parent, **terms)
    world.job("a", 1, "a")
    world.job("sound", 2, "sound")
    world.run(20)
    assert world.counts("a", "sound") == [0, 2]
    assert says.replace("'", '"') in world.wait_of("a").message.replace("'", '"')


def test_a_namespace_may_use_the_children_of_its_queue_and_no_other_may():
    world = teams(8)
    world.bind("own", "x")
    world.job("mine", 1, "x1", namespace="own")
    world.job("plain", 0, size=1, namespace="own")
    world.job("theirs", 1, "x1")
    world.run(20)
    assert world.counts("mine", "plain", "theirs") == [1, 1, 0]


@pytest.mark.parametrize("seed", range(3))
def test_a_queue_keeps_to_its_node_group_and_its_share_is_counted_there(seed):
    world = models(seed=seed)
    for group in ("a100", "h100"):
        world.queue(group, groups=[group], **{"guarantee": 8} if group == "h100" else {})
    world.job("a", 2, "a100", size=12)
    world.run(30)
    assert groups_of(world, "a") == ["a100"] * 8
    (share,) = (
        e for e in allotments(world.outcome.ledger) if (e.queue, e.resource) == ("a100", "gpu")
    )
    assert (share.share, share.whole) == (8, 8)


@pytest.mark.parametrize("seed", range(3))
def test_a_guarantee_is_kept_on_the_nodes_that_its_queue_may_use(seed):
    world = models(seed=seed)
    world.queue("h100", groups=["h100"], guarantee=4)
    world.job("any", 6, size=16)
    world.run(40)
    assert world.counts("any") == [12]
    world.job("h", 4, "h100")
    world.run(20)
    assert groups_of(world, "h") == ["h100"] * 4


def test_a_guarantee_on_nodes_that_are_not_there_takes_nothing_from_others():
    world = models()
    world.queue("b200", groups=["b200"], guarantee=8)
    world.job("any", 16)
    world.run(20)
    assert world.counts("any") == [16]


@pytest.mark.parametrize(("policy", "running"), [("basic", 2), ("gang", 4)])
def test_only_a_gang_of_the_schedulers_own_is_left_to_it(policy, running):
    world = World(8)
    world.queue("q", deserved=2, guarantee=0)
    world.queue("other", guarantee=6)
    world.bind("ns", "q")
    native = world.cluster.store(NATIVE_GROUPS[-1], NativeGroup, optional=True)
    world.add(native, NativeGroup, "theirs", spec={"schedulingPolicy": {policy: {}}})
    world.job("j", 0, size=4, schedulingGroup={"podGroupName": "theirs"})
    world.run(20)
    assert world.counts("j") == [running]
