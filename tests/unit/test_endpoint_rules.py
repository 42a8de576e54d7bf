"""What the webhook makes of the Endpoints of a Service whose pods drain."""

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from podsteward.core.patch import apply_patch, build_patch
from podsteward.core.review import Draft
from podsteward.features.drain import keys
from podsteward.features.drain.rules.traffic.endpoints import Withdrawal, encode, rewrite
from tests.support.objects import NOW, at

UIDS = st.lists(st.sampled_from("abcdefghijkl"), unique=True)
LISTS = ("addresses", "notReadyAddresses")


def subset(port, *uids_by_list):
    lists = ([{"ip": "10.0.0.1", "targetRef": {"uid": uid}} for uid in us] for us in uids_by_list)
    return {"ports": [{"port": port}], **dict(zip(LISTS, lists, strict=True))}


@given(st.lists(st.tuples(UIDS, UIDS), min_size=1, max_size=12), UIDS.filter(len))
def test_only_draining_pods_leave_the_endpoints_and_no_subset_stays_empty(subsets, draining):
    entries = encode({uid: Withdrawal(uid, at(30)) for uid in draining})
    endpoints = {
        "metadata": {"annotations": {keys.TERMINATING: entries}},
        "subsets": [subset(port, *lists) for port, lists in enumerate(subsets)],
    }
    draft = msgspec.json.decode(msgspec.json.encode(endpoints), type=Draft)

    apply_patch(endpoints, build_patch(draft, rewrite(draft, now=NOW).edits))

    kept = [[[uid for uid in uids if uid not in draining] for uids in lists] for lists in subsets]
    assert endpoints["subsets"] == [
        subset(port, *lists) for port, lists in enumerate(kept) if any(lists)
    ]
