"""Shows a draining pod's endpoints as terminating, which is the one state that every balancer reads.

The leader lists such pods in an annotation on each of their EndpointSlices and Endpoints. The API
server sends the webhook every write to an object that has it, and no other. So Kubernetes' own
controllers go on writing what they see, and each write comes out the same.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TypeAlias

import msgspec

from podsteward.core import traffic
from podsteward.core.objects import Json, Object, Time, View
from podsteward.core.patch import Edit, RemoveItem, SetField, SetKey
from podsteward.core.pod import Pod
from podsteward.core.review import Draft
from podsteward.core.traffic import is_out
from podsteward.core.verdict import PASS, Allow
from podsteward.features.drain import keys
from podsteward.features.drain.rules.pod.progress import returning_until
from podsteward.features.drain.rules.pod.records import mark_of, retry_of

SERVICE_LABEL, HEADLESS_LABEL = "kubernetes.io/service-name", "service.kubernetes.io/headless"
MANAGED = "endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io"
_OUTLASTS_DEADLINE = timedelta(seconds=30)  # For a new leader to send the DELETE.
_ADDRESS_LISTS = ("addresses", "notReadyAddresses")


class Withdrawal(View, frozen=True):
    """Withdrawal is one pod's entry in the annotation."""

    pod: str
    until: Time  # After that the webhook lets the endpoint be, whatever has become of the leader.
    serving: bool = True


Withdrawals: TypeAlias = dict[str, Withdrawal]  # By the pod's UID.


class _Target(View, frozen=True):
    uid: str = ""


class _Conditions(View, frozen=True):
    ready: bool = False
    terminating: bool = False


class Endpoint(View, frozen=True):
    target_ref: _Target = _Target()
    conditions: _Conditions = _Conditions()


class EndpointSlice(Object, frozen=True):
    endpoints: tuple[Endpoint, ...] | None = None

    @property
    def service(self) -> str:
        return self.labels.get(SERVICE_LABEL, "")

    @property
    def pod_uids(self) -> set[str]:
        return {each.target_ref.uid for each in self.endpoints or ()}

    def sends_to(self, uid: str) -> bool:
        """Return whether balancers take this pod for one in service."""
        found = (each.conditions for each in self.endpoints or () if each.target_ref.uid == uid)
        return any(each.ready and not each.terminating for each in found)


class _Subset(View, frozen=True):
    addresses: tuple[Endpoint, ...] = ()
    not_ready_addresses: tuple[Endpoint, ...] = ()


class Endpoints(Object, frozen=True):
    """Endpoints is the older kind. Its subsets are kept whole, as a patch replaces them all."""

    subsets: tuple[Json, ...] | None = None


def withdrawals_on(holder: Object) -> Withdrawals:
    try:
        return msgspec.json.decode(holder.annotations.get(keys.TERMINATING, "{}"), type=Withdrawals)
    except (msgspec.DecodeError, RecursionError):
        return {}


def encode(withdrawals: Withdrawals) -> str | None:
    return msgspec.json.encode(withdrawals, order="sorted").decode() if withdrawals else None


def withdrawal_of(
    pod: Pod, earlier: Withdrawal | None, *, closing: bool, now: datetime
) -> Withdrawal | None:
    """Return the entry that a pod should have. `closing` says that its gate is about to close."""
    ends = [c.until for c in traffic.live_claims(pod, traffic.WITHDRAW_PREFIX, now=now).values()]
    ends += [mark.deadline + _OUTLASTS_DEADLINE] if (mark := mark_of(pod)) else []
    ends += [retry.until] if mark and (retry := retry_of(pod)) and retry.until > ends[-1] else []
    if pod.active and ends and (closing or is_out(pod)):
        serving = pod.containers_ready and keys.STAY_OFFLINE not in pod.labels
        entry: Withdrawal | None = Withdrawal(pod.name, max(ends), serving)
    else:
        # A pod that is on its way back keeps its entry until it is Ready, or kube-proxy would drop it.
        stays = not pod.active or is_out(pod) or now < (returning_until(pod) or now)
        entry = earlier if stays else None
    return entry if entry and now < entry.until else None


def slice_patch(before: Withdrawals, after: Withdrawals, present: Container[str]) -> Json:
    """Return the merge patch that changes a slice's entries, and brings it to the webhook.

    Only the EndpointSlice controller knows what an endpoint should go back to. A new label makes it
    write the slice afresh, and that write takes the label off again.
    """
    metadata: Json = {"annotations": {keys.TERMINATING: encode(after)}}
    for uid, entry in before.items():
        if uid in present and (uid not in after or after[uid].serving != entry.serving):
            metadata["labels"] = {keys.RESYNC: "true"}
    return {"metadata": metadata}


def rewrite(draft: Draft, *, now: datetime) -> Allow:
    """Return the webhook's edits to an EndpointSlice, or to Endpoints."""
    if keys.TERMINATING not in draft.annotations:
        return PASS
    live = {uid: entry for uid, entry in withdrawals_on(draft).items() if now < entry.until}
    edits: list[Edit] = []
    if draft.subsets:
        subsets = msgspec.json.decode(draft.subsets, type=list[_Subset] | None) or []
        edits += _removals(subsets, live)
    elif draft.endpoints:
        endpoints = msgspec.json.decode(draft.endpoints, type=list[Endpoint] | None) or []
        for index, each in enumerate(endpoints):
            if (entry := live.get(each.target_ref.uid)) and not each.conditions.terminating:
                state = {"ready": False, "serving": entry.serving, "terminating": True}
                edits.append(SetField(f"/endpoints/{index}/conditions", state))
    # The entry of a pod that has gone stays, as it tells an uninstall to look at the Endpoints too.
    edits.append(SetKey("annotations", keys.TERMINATING, encode(live)))
    return Allow("Terminating", tuple(edits), "show the endpoints of draining pods as terminating")


def _removals(subsets: Iterable[_Subset], uids: Container[str]) -> Iterator[RemoveItem]:
    """Take these pods out of the subsets, as Endpoints has no way to say "terminating"."""
    for index, subset in enumerate(subsets):
        lists = (subset.addresses, subset.not_ready_addresses)
        gone = [
            RemoveItem(f"/subsets/{index}/{name}", place)
            for name, addresses in zip(_ADDRESS_LISTS, lists, strict=True)
            for place, each in enumerate(addresses)
            if each.target_ref.uid in uids
        ]
        # The API server refuses a subset with no address.
        yield from gone if len(gone) < sum(map(len, lists)) else [RemoveItem("/subsets", index)]


def without(subsets: Iterable[Json], uids: Container[str]) -> list[Json]:
    """Return the subsets with these pods taken out."""
    kept = []
    for subset in subsets:
        lists = {
            name: [each for each in subset.get(name) or () if _uid_of(each) not in uids]
            for name in _ADDRESS_LISTS
        }
        if any(lists.values()):
            kept.append({name: value for name, value in (subset | lists).items() if value})
    return kept


def restored(
    subsets: Sequence[Json], ready: Mapping[str, bool], slices: Sequence[Json]
) -> list[Json]:
    """Put pods back into the subsets, from the Service's slices. `ready` has each by its UID.

    The Endpoints controller would not: it hears of no change to its own objects.
    """
    result = [dict(each) for each in subsets]
    for each in slices:
        ports = [{k: v for k, v in port.items() if v} for port in each.get("ports") or ()]
        for endpoint in each.get("endpoints") or ():
            if (uid := _uid_of(endpoint)) not in ready:
                continue
            address = {
                k: v for k, v in endpoint.items() if k in ("hostname", "nodeName", "targetRef")
            }
            subset = next((s for s in result if _same(s.get("ports", ()), ports)), None)
            if subset is None:
                result.append(subset := {"ports": ports})
            name = "addresses" if ready[uid] else "notReadyAddresses"
            subset[name] = [*subset.get(name, ()), {"ip": endpoint["addresses"][0], **address}]
    return result


def _uid_of(endpoint: Json) -> str:
    return str(endpoint.get("targetRef", {}).get("uid", ""))


def _same(ports: Iterable[Json], others: Iterable[Json]) -> bool:
    return sorted(sorted(p.items()) for p in ports) == sorted(sorted(p.items()) for p in others)
