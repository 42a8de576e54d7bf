"""Opt-ins that are almost right, and so would do nothing in silence."""

import re
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from podsteward.app.config import Config
from podsteward.core.hooks import MUTATE, cel, cel_list
from podsteward.core.objects import Metadata
from podsteward.core.pod import Pod
from podsteward.core.review import Draft, Request
from podsteward.core.text import nearest, quoted
from podsteward.core.verdict import PASS, Allow, Notice, Verdict
from podsteward.features.drain import keys as drain
from podsteward.features.gang import keys as gang
from podsteward.features.liveness import keys as liveness
from podsteward.features.mesh import keys as mesh
from podsteward.kube.resources import PODS
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.pipeline import Stage
from podsteward.runtime.store import Store

MAX_WARNINGS = 10

_SWITCHES = {
    drain.OPT_IN: "labels",
    drain.KUSIONSTACK_OPT_IN: "labels",
    liveness.OPT_IN_LABEL: "labels",
    liveness.OPT_IN_ANNOTATION: "annotations",
}
_VALUES = (
    drain.SECONDS,
    drain.DEADLINE_SECONDS,
    liveness.MAX_RESTARTING,
    gang.GROUP_NAME,
    gang.VOLCANO_GROUP_NAME,
    gang.MIN_MEMBER,
    mesh.INJECT,
)
_HOMES = _SWITCHES | dict.fromkeys(_VALUES, "annotations")
_ALSO_OURS = (drain.MARK, liveness.PAUSE, mesh.REGISTERED)
_TUNES = {
    drain.SECONDS: drain.OPT_INS,
    drain.DEADLINE_SECONDS: drain.OPT_INS,
    liveness.MAX_RESTARTING: (liveness.OPT_IN_LABEL, liveness.OPT_IN_ANNOTATION),
}
# Our prefix with the usual slips; one of our names behind a worse slip; and connect-inject with
# one. It reads the same in CEL.
_LIKE_OURS = (
    "(?i)^(pods?[-_.]?ste?w|p[podstewar-]*[a-z]?[podstewar-]*[.][a-z]{2,3}/(drain|liveness)$|"
    "consul[.]hashicorp[.][a-z]{2,3}/con[a-z]{2,5}[-_]?in[a-z]{2,5}$)"
)
_NEWS = timedelta(minutes=10)


def _looks_ours(key: str) -> bool:
    """The pattern is all that CEL can do. Here we can also ask how near the prefix is."""
    if len(key) > 317 or not re.match(_LIKE_OURS, key):  # The longest key that Kubernetes takes.
        return False
    stem = key.lower().partition(".")[0]
    return stem.startswith(("pod", "consul")) or bool(nearest(stem, ["podsteward"], cutoff=0.75))


def near_misses(pod: Metadata, workload: Metadata | None) -> Iterator[str]:
    for section, entries in (("labels", pod.labels), ("annotations", pod.annotations)):
        for key in entries:
            if home := _HOMES.get(key):
                if home != section:
                    if key not in getattr(pod, home):
                        yield f"{key} does nothing in {section}; put it in {home}"
                elif key in _SWITCHES and entries[key] not in ("true", "false"):
                    yield f'{key} is {quoted(entries[key])}; only "true" opts in'
                elif key in _TUNES and not any(
                    each in pod.labels or each in pod.annotations for each in _TUNES[key]
                ):
                    yield f'{key} does nothing without the label {_TUNES[key][0]}: "true"'
            elif _looks_ours(key) and key not in _ALSO_OURS:
                close = nearest(key, (*_HOMES, liveness.PAUSE), cutoff=0.8)
                hint = f"did you mean {close}?" if close else "see docs/configuration.md"
                yield f"{quoted(key)} means nothing; {hint}"
    yield from misplaced(pod, workload) if workload else ()


def misplaced(pod: Metadata, workload: Metadata) -> Iterator[str]:
    for key in (*workload.labels, *workload.annotations):
        if key in _HOMES and key not in pod.labels and key not in pod.annotations:
            yield f"{key} does nothing on the workload; put it in the pod template's {_HOMES[key]}"
        elif key not in _HOMES and _looks_ours(key) and (close := nearest(key, _HOMES, cutoff=0.9)):
            yield f"{quoted(key)} means nothing; did you mean {close}, in the pod template?"


def _suspect(section: str) -> str:
    """CEL for a pod that is worth a look. One that has no key like ours still costs nothing."""
    known = [key for key, home in _HOMES.items() if home != section or key in _SWITCHES]
    entries = f"object.metadata.{section}"
    meant = f"key != {cel(mesh.INJECT)} && " if section == "annotations" else ""
    return (
        f"has({entries}) && {entries}.exists(key, "
        f'(key in {cel_list(known)} || {meant}key.matches({cel(_LIKE_OURS)})) && {entries}[key] != "false")'
    )


HOOK = (MUTATE, f"{_suspect('labels')} || {_suspect('annotations')}")


def _first_few(pod: Pod) -> tuple[str, ...]:
    return tuple(islice(near_misses(pod.metadata, None), MAX_WARNINGS))


class NearMissStage(Stage):
    name = "opt-in"

    async def mutate(self, pod: Draft, request: Request) -> Verdict:
        warnings = _first_few(pod)
        return Allow("NearMiss", warnings=warnings) if warnings else PASS


def report_new_pods(config: Config, pods: Store[Pod], events: Recorder) -> None:
    """A warning goes to whoever creates the pod, and a ReplicaSet shows it to nobody."""
    exempt, since = frozenset(config.exempt), clock.now() - _NEWS

    def changed(old: Pod | None, new: Pod | None) -> None:
        is_news = old is None and new and new.created > since and new.namespace not in exempt
        if new and is_news and (warnings := _first_few(new)):
            notice = Notice("NearMiss", "; ".join(warnings), warning=True, routine=True)
            events.record(PODS, new, notice)

    pods.subscribe(changed)
