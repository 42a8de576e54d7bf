"""The last restarts of some pods, for `explain`. The evidence is read with the user's own rights."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress

from podsteward.core.objects import Object, timestamp
from podsteward.core.pod import Pod
from podsteward.features.liveness import keys
from podsteward.features.liveness.rules.evidence import MAX_LINES, evidence_in, read_commands
from podsteward.features.liveness.rules.replacement import Replaced, asked_restarts
from podsteward.features.liveness.rules.restart import Failure, RestartHistory
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, Forbidden, NotFound
from podsteward.kube.resources import PODS, resource_of
from podsteward.runtime.feature import Detail
from podsteward.workloads.kinds import kind_of

MAX_RESTARTS_SHOWN, MAX_LINES_SHOWN = 3, 40
# The app may say much as it stops, after the evidence.
_TAIL = {"tailLines": str(MAX_LINES + 5000), "limitBytes": str(16 << 20)}


async def last_restarts(client: Client, pods: Sequence[Pod]) -> AsyncIterator[Detail]:
    restarts = [
        (history, name, pod)
        for pod in pods
        for name, history in RestartHistory.read_all(pod, keys.HISTORY_PREFIX).items()
    ]
    for history, name, pod in sorted(restarts, key=lambda each: each[0].at)[-MAX_RESTARTS_SHOWN:]:
        title = f"Restart of {name} in pod/{pod.name} at {timestamp(history.at)}"
        yield Detail(title, _lines(history.failures))
        if name in read_commands(pod)[0]:
            yield await _evidence(client, pod, name, history.container_id)


async def last_replacements(client: Client, pods: Sequence[Pod]) -> AsyncIterator[Detail]:
    """Yield what these pods' owners keep of a sibling that restarts did not mend."""
    owners = {o.uid: (pod, o) for pod in pods if asked_restarts(pod) and (o := pod.controller)}
    for pod, reference in owners.values():
        if (kind := kind_of(reference)) is None:
            continue
        with suppress(Forbidden, NotFound):
            owner = await client.get(resource_of(kind).at(pod.namespace, reference.name), Object)
            if last := Replaced.read(owner, keys.REPLACED):
                title = f"Replacement of pod/{last.name} at {timestamp(last.at)}"
                if keys.BEFORE_RESTART in pod.annotations:
                    title += "; its output of before-restart is in your log collector"
                yield Detail(title, _lines(last.failures))


def _lines(failures: Iterable[Failure]) -> list[str]:
    return [f"{timestamp(each.at)} probe failed: {each.output}" for each in failures]


async def _evidence(client: Client, pod: Pod, name: str, container_id: str) -> Detail:
    title = "The output of before-restart"
    for previous in ("true", "false"):  # It is the previous run's log once the next has started.
        query = _TAIL | {"container": name, "previous": previous}
        try:
            log = await client.call("GET", PODS.at(*pod.key, "log"), query=query)
        except Forbidden:
            return Detail(f"{title} is in the pod's log, which you may not read")
        except ApiError:
            continue
        if lines := evidence_in(log.decode(errors="replace").splitlines(), container_id):
            flag = " --previous" if previous == "true" else ""
            whole = f"kubectl logs -n {pod.namespace} {pod.name} -c {name}{flag}"
            rest = f"; its end, of what `{whole}` has" if len(lines) > MAX_LINES_SHOWN else ""
            return Detail(title + rest, lines[-MAX_LINES_SHOWN:])
    return Detail(f"{title} is not in the container's last two logs")
