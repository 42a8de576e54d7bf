"""What happened to some objects, in order."""

from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from podsteward.core.objects import Object, Time, View
from podsteward.core.pod import Pod
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import EVENTS

MAX_MOMENTS = 60  # The latest.
_MAX_SELECTED = 2  # Each list has etcd read all the namespace's Events, whatever it selects.


class _Reference(View, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _Series(View, frozen=True):
    count: int = 0
    last_observed_time: Time | None = None


class _Event(Object, frozen=True):
    regarding: _Reference = _Reference()
    type: str = ""
    reason: str = ""
    note: str = ""
    reporting_controller: str = ""
    event_time: Time | None = None
    series: _Series = _Series()
    deprecated_last_timestamp: Time | None = None
    deprecated_count: int = 0


@dataclass(frozen=True, slots=True)
class Moment:
    time: datetime
    subject: str
    reason: str
    note: str = ""
    count: int = 1
    warning: bool = False


async def timeline(
    client: Client, namespace: str, objects: Sequence[Object], *, detailed: bool
) -> list[Moment]:
    """List the latest Events and conditions of some objects, oldest first.

    Unless `detailed`, the routine Events of each pod are left out.
    """
    moments = [Moment(objects[0].created, "", "Created")]
    for pod in objects if detailed else ():
        moments += _conditions(pod) if isinstance(pod, Pod) else ()
    uids = {each.uid for each in objects}
    with suppress(Forbidden):
        async for event in _events(client, namespace, uids):
            about, warning = event.regarding, event.type == "Warning"
            ours = event.reporting_controller.startswith("podsteward.io/")
            if detailed or ours or warning or about.kind != "Pod":
                last = event.series.last_observed_time or event.deprecated_last_timestamp
                subject = (
                    "" if about.uid == objects[0].uid else f"{about.kind.lower()}/{about.name}"
                )
                count = event.series.count or event.deprecated_count or 1
                when = last or event.event_time or event.created
                moments.append(Moment(when, subject, event.reason, event.note, count, warning))
    return sorted(moments, key=lambda moment: moment.time)[-MAX_MOMENTS:]


async def _events(client: Client, namespace: str, uids: Collection[str]) -> AsyncIterator[_Event]:
    for fields in [f"regarding.uid={uid}" for uid in uids] if len(uids) <= _MAX_SELECTED else [""]:
        async for page in client.pages(EVENTS.at(namespace), _Event, {"fieldSelector": fields}):
            for event in page:
                if event.regarding.uid in uids:
                    yield event


def _conditions(pod: Pod) -> Iterator[Moment]:
    """Yield the changes of a pod's conditions, which stay when its Events have expired."""
    for each in pod.status.conditions:
        if each.last_transition_time and (
            each.type in ("PodScheduled", "Ready") or "/" in each.type
        ):
            yield Moment(each.last_transition_time, "", f"{each.type}={each.status}", each.reason)
