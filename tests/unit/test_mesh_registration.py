from unittest.mock import AsyncMock, Mock

import msgspec
import pytest

from podsteward.core import traffic
from podsteward.features.mesh.backends import Agent, Site
from podsteward.features.mesh.consul import ConsulError
from podsteward.features.mesh.keys import HOLD
from podsteward.features.mesh.registrar import Refusal, Registrar
from podsteward.features.mesh.rules.entries import Check, Entry, Registrations
from podsteward.features.mesh.rules.health import (
    Health,
    awaits_release,
    health_of,
    hold_annotations,
)
from podsteward.features.mesh.rules.naming import Registered, Service
from podsteward.features.mesh.rules.registration import plan_entries, recording
from podsteward.features.mesh.rules.trial import TrialPod
from podsteward.features.mesh.settings import MeshSettings
from tests.support.objects import NOW, at, condition, pod

C, RECORD = "consul.hashicorp.com/", "podsteward.io/consul-service"
STARTED = {
    "initContainerStatuses": [{"name": "consul-connect-inject-init", "containerID": "c://1"}]
}


def service(name, age, spec=(), **labels):
    selector = {"selector": {"app": "a"}} | dict(spec)
    return pod(name, kind=Service, spec=selector, creationTimestamp=at(-age), labels=labels)


def plan(services=(), *, given=None, held=None, settings=None, **annotations):
    annotations = {C + key.replace("_", "-"): value for key, value in annotations.items()}
    annotations |= {RECORD: Registered("p", *given).encode()} if given else {}
    member = pod(labels={"app": "a"}, annotations=annotations, status=STARTED if given else {})
    settings = MeshSettings("consul", **settings or {})
    return member, plan_entries(member, services, held or Registrations(), settings, cluster="c")


OLD, NEW = service("old", 9), service("new", 1)
IGNORED = service("old", 9, **{C + "service-ignore": "true"})


@pytest.mark.parametrize(
    ("services", "options", "name", "reason"),
    [
        ([NEW, OLD], {}, "old", "SeveralServices"),
        ([NEW, OLD], {"kubernetes_service": "new"}, "new", None),
        ([NEW, IGNORED], {}, "new", None),
        ([IGNORED], {"connect_service": "own"}, None, "NotRegistered"),
        ([], {"connect_service": "own"}, "own", None),
        ([], {}, None, "NotRegistered"),
        ([OLD], {"settings": {"auth_method": "k"}}, None, "NotRegistered"),
        # A pod whose connect-init has started keeps its name, or leaves.
        ([NEW, OLD], {"given": ("new", "p-new")}, "new", "SeveralServices"),
        ([NEW], {"given": ("old", "p-old")}, None, "NotRegistered"),
        ([], {"given": ("was", "p-was"), "connect_service": "own"}, "was", "NotRenamed"),
        # Whoever may annotate the pod may write that record, so under ACLs it names nobody else.
        (
            [],
            {
                "given": ("db", "p-db"),
                "connect_service": "default",
                "settings": {"auth_method": "k"},
            },
            None,
            "NotRegistered",
        ),
    ],
)
def test_the_name(services, options, name, reason):
    _, found = plan(services, **options)
    assert (found.pair and found.pair.name, found.notice and found.notice.reason) == (name, reason)


def test_an_id_is_never_taken_from_another_and_is_kept_when_the_agent_forgets():
    member, first = plan(
        [OLD], held=Registrations({"p-old-sidecar-proxy": Entry("p-old-sidecar-proxy")})
    )
    assert recording(member, first.pair) == {RECORD: '{"uid":"p","service":"old","id":"p-old-p"}'}
    member, again = plan([OLD], given=("old", "p-old-p"))
    assert (again.pair.service["ID"], recording(member, again.pair)) == ("p-old-p", {})


@pytest.mark.parametrize(
    ("address", "ports", "virtual"),
    [
        ("10.0.0.1", [{"port": 9}, {"port": 80, "targetPort": 8080}], 80),
        ("10.0.0.1", [{"port": 8080}], 8080),
        ("10.0.0.1", [{"port": 8080, "targetPort": 9}], None),
        ("None", [{"port": 8080}], None),
    ],
)
def test_the_virtual_address_is_the_services_way_to_the_port(address, ports, virtual):
    api = service("api", 1, {"clusterIP": address, "ports": ports})
    _, found = plan([api], connect_service_port="8080")
    expected = virtual and {"virtual": {"Address": address, "Port": virtual}}
    assert found.pair.service.get("TaggedAddresses") == expected
    assert found.pair.proxy.get("TaggedAddresses") == expected


TWO = {"connect_service": "default,new", "connect_service_port": "80,81"}


def test_a_multi_port_pod_has_a_pair_and_a_record_for_each_service():
    member, found = plan([OLD, NEW], connect_service_upstreams="db:1", **TWO)
    assert [
        (
            each.name,
            each.service["Port"],
            each.proxy["Port"],
            each.service["Meta"]["k8s-service-name"],
            "Upstreams" in each.proxy["Proxy"],
            *recording(member, each),
        )
        for each in found.pairs
    ] == [("default", 80, 20000, "", True, RECORD), ("new", 81, 20001, "new", False, f"{RECORD}-1")]


def test_a_multi_port_pod_is_never_renamed_and_under_acls_takes_no_name_without_a_service():
    _, edited = plan([NEW], given=("new", "p-new"), **TWO)
    assert (edited.pairs, edited.remove, edited.notice.reason) == ((), (), "BadConsulAnnotation")
    assert len(plan([NEW], settings={"auth_method": "k"}, **TWO)[1].pairs) == 2
    assert plan([OLD], settings={"auth_method": "k"}, **TWO)[1].notice.reason == "NotRegistered"


@pytest.mark.parametrize(("proxy", "count"), [("builtin", 1), ("envoy", 2)])
def test_consul_hears_of_a_peer_only_if_the_proxy_can_use_it(proxy, count):
    _, found = plan(
        [OLD], settings={"proxy": proxy}, connect_service_upstreams="a:1,b.svc.x.peer:2"
    )
    assert len(msgspec.to_builtins(found.pair.proxy)["Proxy"]["Upstreams"]) == count


@pytest.mark.parametrize(
    ("ready", "gate", "terminating", "passing", "released"),
    [
        ("True", "True", False, True, False),
        ("False", "True", False, False, False),
        ("True", "False", False, False, True),
        ("True", "True", True, False, False),
    ],
)
def test_health_and_the_hold(ready, gate, terminating, passing, released):
    fields = {
        "spec": {"readinessGates": [{"conditionType": traffic.GATE}]},
        "status": {"conditions": [condition("Ready", ready), condition(traffic.GATE, gate)]},
        "deletionTimestamp": NOW if terminating else None,
    }
    assert (
        health_of(pod(**fields)).passing
        == bool(hold_annotations(pod(**fields), now=NOW))
        == passing
    )
    held = pod(
        annotations={"hold.podsteward.io/consul": traffic.Claim("p", at(9e6)).encode()}, **fields
    )
    assert (awaits_release(held), hold_annotations(held, now=NOW)) == (released, {})
    assert bool(hold_annotations(held, now=at(8e6))) == passing


def registrar(consul, client, orphans=None, events=None):
    return Registrar(
        MeshSettings("consul"),
        cluster="c",
        consul=consul,
        client=client,
        events=events or Mock(),
        services={"ns": []},
        serving={},
        orphans=orphans,
        names=Mock(holder=lambda _: None, record=AsyncMock()),
    )


async def test_an_orphan_that_consul_will_not_drop_holds_up_no_other_pod():
    consul = AsyncMock(**{"call.return_value": b"null", "get.return_value": []})
    orphans = AsyncMock(**{"remove_entries.side_effect": ConsulError("denied", code=403)})
    member, _ = plan(connect_service="api")
    with pytest.raises(Refusal, match="denied"):
        await registrar(consul, AsyncMock(), orphans).sync(Site("catalog", "n"), [member])
    written = [call.args[1]["Service"]["ID"] for call in consul.put.call_args_list]
    assert written == ["p-api", "p-api-sidecar-proxy"]


@pytest.mark.parametrize(("code", "released"), [(0, True), (403, False)])
async def test_an_empty_list_ends_a_drain_unless_our_token_is_in_doubt(code, released):
    agent = AsyncMock(**{"get.side_effect": ConsulError("no", code=code)})
    consul, client = Mock(agent=lambda _: agent, get=AsyncMock(return_value=[])), AsyncMock()
    annotations = {RECORD: Registered("p", "api", "p-api").encode(), HOLD: "{}"}
    leaving = pod(
        annotations=annotations, status={"conditions": [condition(traffic.GATE, "False")]}
    )
    with pytest.raises(ConsulError):
        await registrar(consul, client).sync(Site("agent", "host"), [leaving])
    assert client.patch.called == released


@pytest.mark.parametrize(
    ("listener", "status", "replaced"),
    [("critical", "passing", True), ("passing", "passing", False), ("critical", "critical", False)],
)
async def test_a_ready_pod_does_not_wait_for_the_agent_to_dial_its_proxy_again(
    listener, status, replaced
):
    consul, member = AsyncMock(), pod(status={"podIP": "10.0.0.1"})
    agent = Agent(consul)
    readiness, dialled, _ = agent.check_ids(member, "p-api")
    held = Registrations(
        {name: Entry(name) for name in ("p-api", "p-api-sidecar-proxy")},
        {readiness: Check(readiness, "critical"), dialled: Check(dialled, listener)},
    )
    await agent.set_health(member, Entry("p-api"), Health(status, "changed"), held)
    calls = [call.args for call in consul.put.call_args_list]
    verbs = ["deregister", "register", "update"] if replaced else ["update"]
    assert [path.split("/")[4] for path, *_ in calls] == verbs
    if replaced:
        assert (calls[1][1]["ID"], calls[1][1]["Status"]) == (dialled, "passing")


@pytest.mark.parametrize(
    ("code", "tried", "reasons"),
    [(400, 2, ["ConsulRefused"] * 2), (503, 2, ["ConsulUnavailable"] * 2), (429, 1, [])],
)
async def test_a_busy_consul_has_refused_nothing_and_is_left_alone_after_a_429(
    code, tried, reasons
):
    consul = AsyncMock(**{"call.return_value": b"null", "get.return_value": []})
    consul.put.side_effect, events = ConsulError("no", code=code), Mock()
    pods = [pod(name, annotations={C + "connect-service": "api"}) for name in "ab"]
    with pytest.raises(ConsulError) as raised:
        await registrar(consul, AsyncMock(), AsyncMock(), events).sync(Site("catalog", "n"), pods)
    assert isinstance(raised.value, Refusal) == (code == 400) and consul.put.call_count == tried
    assert [call.args[2].reason for call in events.record.call_args_list] == reasons


@pytest.mark.parametrize(
    ("name", "state", "words", "remedy"),
    [
        ("envoy-sidecar", {"waiting": {"reason": "ImagePullBackOff"}}, "is in Image", "envoyImage"),
        ("consul-dataplane", {"terminated": {"exitCode": 2}}, "exited with 2", "dataplaneImage"),
        ("check", {"terminated": {"exitCode": 2, "message": "a\nerror: b\x1b\n"}}, "2: b", ""),
    ],
)
def test_the_check_names_a_container_that_cannot_run(name, state, words, remedy):
    status = {"initContainerStatuses": [{"name": name, "state": state}]}
    fault, advice = pod(kind=TrialPod, status=status).fault()
    assert (
        words in fault and fault.isprintable() and remedy in advice and bool(advice) == bool(remedy)
    )
