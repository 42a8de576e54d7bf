"""Opt-ins that are almost right, and so do nothing."""

from collections.abc import Iterator

from podsteward.core.objects import Metadata
from podsteward.core.text import nearest, quoted
from podsteward.features.drain import keys as drain
from podsteward.features.gang import keys as gang
from podsteward.features.liveness import keys as liveness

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
)
_HOMES = _SWITCHES | dict.fromkeys(_VALUES, "annotations")
_ALSO_OURS = (drain.MARK, liveness.PAUSE)


def near_misses(pod: Metadata, workload: Metadata | None) -> Iterator[str]:
    for section, entries in (("labels", pod.labels), ("annotations", pod.annotations)):
        for key, value in entries.items():
            if key not in _HOMES:
                ours = key.lower().startswith("podsteward") and key not in _ALSO_OURS
                if ours and (close := nearest(key, _HOMES, cutoff=0.8)):
                    yield f"{quoted(key)} means nothing; did you mean {close}?"
            elif key not in getattr(pod, _HOMES[key]):
                yield f"{key} does nothing in {section}; put it in {_HOMES[key]}"
            elif key in _SWITCHES and value not in ("true", "false"):
                yield f'{key} is {quoted(value)}; only "true" opts in'
    for key in (*workload.labels, *workload.annotations) if workload else ():
        if key in _HOMES and key not in pod.labels and key not in pod.annotations:
            yield f"{key} does nothing on the workload; put it in the pod template's {_HOMES[key]}"
