"""Writes docs/reference.md from what the features declare: `make chart`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from podsteward.core import secret_path
from podsteward.core.declarations import MetadataKey, Reason
from podsteward.core.lease import BLOCKED, STUCK
from podsteward.core.trust import ROTATE
from podsteward.manager.features import FEATURES
from podsteward.manager.install import OWNER
from podsteward.manager.manifests import HOME
from podsteward.ops.uninstall import FORCE
from podsteward.runtime.tally import TALLY
from podsteward.workloads.risks import WAIVER

_INTRODUCTION = """\
<!-- `make chart` writes this page from the features' declarations.py. -->
# Labels, annotations and Events

Put a pod's labels and annotations in its workload's template. Those that podsteward writes are for
you to read; [guards](security.md#guards) keep others from changing some of them.
"""
_CONFIGURATION = "Webhook configuration"
_OWN_KEYS = (
    MetadataKey(
        ROTATE, "annotations", "Replaces its key or secret now", on=f"Secret, {_CONFIGURATION}"
    ),
    MetadataKey(FORCE, "annotations", '`"true"` forces `helm uninstall`', on="ConfigMap"),
    MetadataKey(
        WAIVER,
        "annotations",
        "The risks that `scan` leaves out, or `all`",
        on="Workload, Namespace",
    ),
    MetadataKey(TALLY, "annotations", "What has been done, for `status`", "record", on="Lease"),
    MetadataKey(STUCK, "annotations", "The work that keeps failing", "record", on="Lease"),
    MetadataKey(BLOCKED, "annotations", "The controllers that cannot start", "record", on="Lease"),
    MetadataKey(HOME, "annotations", "Where podsteward is installed", "record", on=_CONFIGURATION),
    MetadataKey(OWNER, "annotations", "Which `run` installed it", "record", on=_CONFIGURATION),
    MetadataKey(
        "podsteward.io/ca-in-manifest",
        "annotations",
        "The chart names the CA of some entries",
        "record",
        on=_CONFIGURATION,
    ),
    MetadataKey(
        "podsteward.io/config", "annotations", "The configuration", "record", on="Our pods"
    ),
    MetadataKey(
        secret_path.SUPPORTED, "annotations", "It takes a secret path", "record", on="Our pods"
    ),
)
_OWN_EVENTS = (Reason("NearMiss", "A label or an annotation is almost right, and does nothing"),)


def _line(key: MetadataKey) -> str:
    return f"- `{key.name}` ({key.on} {key.section[:-1]}): {key.meaning}.\n"


def _section(title: str, keys: Sequence[MetadataKey], events: Iterable[Reason]) -> Iterator[str]:
    yield f"\n## {title}\n\n"
    for key in (each for each in keys if each.use != "record"):
        yield _line(key)
    yield "\n### Written by podsteward\n\n"
    for key in (each for each in keys if each.use == "record"):
        yield _line(key)
    yield "\n### Events\n\n"
    for event in events:
        yield f"- `{event.name}` ({event.on}): {event.meaning}.\n"


def page() -> str:
    sections = [(each.name.title(), each.keys, each.events) for each in FEATURES]
    sections.append(("podsteward itself", _OWN_KEYS, _OWN_EVENTS))
    return _INTRODUCTION + "".join(line for each in sections for line in _section(*each))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page())
