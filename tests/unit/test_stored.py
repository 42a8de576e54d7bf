"""What a release has stored, to the letter. Every later release must read these whole."""

import hashlib

import msgspec
import pytest

from podsteward.certs import pki
from podsteward.certs.rotation import Authority
from podsteward.core.lease import Lease
from podsteward.core.traffic import Claim
from podsteward.features.drain.rules.budget.eviction_cap import reservations_on
from podsteward.features.drain.rules.pod.records import (
    Lapse,
    Mark,
    Replacement,
    Report,
    Retry,
    Turn,
    records_of,
)
from podsteward.features.drain.rules.traffic.endpoints import encode, withdrawals_on
from podsteward.features.gang.rules.group.api import Admission
from podsteward.features.liveness.rules.replacement import Replaced
from podsteward.features.liveness.rules.restart import (
    RestartGrant,
    RestartHistory,
    RestartOrder,
    RestartRequest,
)
from podsteward.features.mesh.names import Names
from podsteward.features.mesh.rules.entries import Entry, Token
from podsteward.features.mesh.rules.naming import Registered
from podsteward.features.mesh.settings import MeshSettings
from podsteward.runtime.store import Store
from podsteward.runtime.tally import tally_on
from tests.support.objects import NOW, pod, view

T = '"2030-01-01T00:00:00.250000Z"'
RECORDS = {
    Claim: f'"until":{T}',
    Mark: f'"started":{T},"deadline":{T},"verb":"evict","requester":"r","byOwner":true,'
    '"gracePeriodSeconds":0,"propagationPolicy":"Orphan","deletionCost":"7",'
    '"tentative":true,"readyAgain":true',
    Retry: f'"until":{T},"held":true,"allowed":true',
    Lapse: f'"at":{T},"verb":"evict","requester":"r"',
    Replacement: f'"others":2,"failure":"why","failed":{T}',
    Report: f'"started":{T},"until":{T},"node":"n","traffic":"quiet",'
    '"trafficSeconds":1.5,"check":"why","kept":1',
    Turn: f'"at":{T},"since":{T},"last":true,"spares":"p"',
    RestartRequest: f'"containerId":"containerd://1","since":{T},"seconds":30,"stoppingUntil":{T},'
    '"failure":"why","period":10,"restarts":2,"ordered":true,"restartCount":3',
    RestartOrder: f'"containerId":"containerd://1","until":{T},"wasReady":false',
    RestartHistory: f'"containerId":"containerd://1","at":{T},"failures":[{{"at":{T},"output":"why"}}]',
    Replaced: f'"pod":"uid","at":{T},"count":2,"name":"n","failures":[{{"at":{T},"output":"why"}}]',
    RestartGrant: f'"containerId":"containerd://1","expires":{T},"drainUntil":{T}',
    Registered: '"service":"api","id":"p-api"',
    Admission: f'"phase":"Inqueue","attempt":2,"admitted":{T},"released":{T},"rollingBack":true,'
    f'"retryAt":{T},"refusing":true,"claimed":{T},"victims":{{"v":1}},"preemptedBy":"job/a",'
    f'"shortSince":{T},"neverStarted":true,"preemptions":1,'
    f'"room":{{"pods":2}},"succeeded":1,"leaving":["u"],"kept":{T},"earlier":{T},'
    f'"asked":{T},"placeholders":true,"asks":1,"askAt":{T},'
    f'"ends":{T},"warned":true,"stopped":true,"reserved":true,"avoid":["n"]',
}


@pytest.mark.parametrize("kind", RECORDS, ids=lambda kind: kind.__name__)
def test_a_record_is_read_whole_on_its_own_object_and_on_no_other(kind):
    stored = f'{{"uid":"p",{RECORDS[kind]}}}'
    newer = stored.replace("{", '{"ofALaterRelease":1,', 1)
    for text in (stored, newer):
        assert kind.read(pod("p", annotations={"key": text}), "key").encode() == stored
    assert kind.read(pod("copy", annotations={"key": stored}), "key") is None
    assert len(msgspec.json.decode(stored)) == len(kind.__struct_fields__)


def test_the_entries_on_a_slice_are_read_whole():
    stored = f'{{"uid":{{"pod":"p","serving":false,"until":{T}}}}}'
    assert encode(withdrawals_on(pod(annotations={"podsteward.io/terminating": stored}))) == stored


@pytest.mark.parametrize(
    "more", ["", f',"periods":[{{"began":{T},"workloads":{{"":{{"drains":1}}}}}}]']
)
def test_the_tally_is_read_whole(more):
    stored = f'{{"since":{T},"namespaces":{{"ns":{{"drains":2}}}}{more}}}'
    assert (
        msgspec.json.encode(tally_on(pod(annotations={"podsteward.io/tally": stored}))).decode()
        == stored
    )


def test_the_cas_secret_is_read_whole():
    pair, retired = pki.new_authority("ca"), f'[{{"certificate":"PEM","until":{T}}}]'.encode()
    stored = {"ca.crt": pair.certificate_pem, "ca.key": pair.key_pem, "retired.json": retired}
    assert Authority.read(stored).encode() == stored


def test_consuls_entries_and_tokens_are_known_as_ours():
    meta = {"managed-by": "podsteward", "podsteward-cluster": "c", "pod-uid": "u"}
    entry = view(Entry, {"ID": "p-s", "Meta": meta | {"k8s-namespace": "ns", "pod-name": "p"}})
    assert (entry.ours("c"), entry.ours("d"), entry.pod, entry.uid) == (
        True,
        False,
        ("ns", "p"),
        "u",
    )
    login = 'token created via login: {"managed-by":"podsteward","pod":"ns/p","pod-uid":"u"}'
    assert Token("id", description=login).holder() == (("ns", "p"), "u")
    assert Token("id", description=login.replace("podsteward", "other")).holder() is None


@pytest.mark.parametrize("since", [',"claimed"', ',"room"'], ids=["f2abe78", "e00df80"])
def test_an_admission_of_an_earlier_release_is_read_whole(since):
    stored = f'{{"uid":"p",{RECORDS[Admission].partition(since)[0]}}}'
    assert Admission.read(pod("p", annotations={"key": stored}), "key").encode() == stored


def test_a_restart_request_of_the_first_release_is_read_whole():
    stored = f'{{"uid":"p","containerId":"c://1","since":{T},"seconds":30,"stoppingUntil":{T}}}'
    assert RestartRequest.read(pod("p", annotations={"key": stored}), "key").encode() == stored


def test_a_name_that_is_kept_for_a_namespace_is_read():
    leases, name = Store(), f"podsteward-mesh-name-{hashlib.sha256(b'db').hexdigest()[:16]}"
    stored = {"metadata": {"namespace": "home", "name": name}, "spec": {"holderIdentity": "prod"}}
    leases.put(("home", name), view(Lease, stored))
    names = Names(MeshSettings(), home="home", leases=leases, namespaces=Store(), pods=Store())
    assert (names.holder("DB").namespace, names.holder("api")) == ("prod", None)


def test_the_reservations_of_evictions_are_read_whole():
    stored = f'[{{"workload":["ns","Deployment","web"],"pod":"p","uid":"u","until":{T}}}]'
    lease = pod(annotations={"podsteward.io/reservations": stored})
    assert msgspec.json.encode(reservations_on(lease, now=NOW)).decode() == stored
    assert reservations_on(lease, now=NOW)[0].workload == ("ns", "Deployment", "web")


def test_a_mark_and_a_retry_of_the_first_two_releases_are_read_whole():
    mark = '{"uid":"p",' + RECORDS[Mark].partition(',"tentative"')[0] + "}"
    retry = f'{{"uid":"p","until":{T}}}'
    stored = {"podsteward.io/drain-mark": mark, "podsteward.io/drain-retry": retry}
    records = records_of(pod("p", annotations=stored))
    assert (records.mark.encode(), records.retry.encode()) == (mark, retry)
