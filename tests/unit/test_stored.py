"""What a release has stored, to the letter. Every later release must read these whole."""

import msgspec
import pytest

from podsteward.core.traffic import Claim
from podsteward.features.drain.rules.mark import Mark
from podsteward.features.gang.rules.objects import Admission
from podsteward.features.liveness.rules.restart import RestartGrant, RestartRequest
from tests.support.objects import pod

T = '"2030-01-01T00:00:00.250000Z"'
RECORDS = {
    Claim: f'"until":{T}',
    Mark: f'"started":{T},"deadline":{T},"verb":"evict","requester":"r","byOwner":true,'
    '"gracePeriodSeconds":0,"propagationPolicy":"Orphan","deletionCost":"7"',
    RestartRequest: f'"containerId":"containerd://1","since":{T},"seconds":30,"stoppingUntil":{T}',
    RestartGrant: f'"containerId":"containerd://1","expires":{T},"drainUntil":{T}',
    Admission: f'"phase":"Inqueue","attempt":2,"admitted":{T},"released":{T},"rollingBack":true,'
    f'"retryAt":{T},"refusing":true',
}


@pytest.mark.parametrize("kind", RECORDS, ids=lambda kind: kind.__name__)
def test_a_record_is_read_whole_on_its_own_object_and_on_no_other(kind):
    stored = f'{{"uid":"p",{RECORDS[kind]}}}'
    newer = stored.replace("{", '{"ofALaterRelease":1,')
    for text in (stored, newer):
        assert kind.read(pod("p", annotations={"key": text}), "key").encode() == stored
    assert kind.read(pod("copy", annotations={"key": stored}), "key") is None
    assert len(msgspec.json.decode(stored)) == len(kind.__struct_fields__)
