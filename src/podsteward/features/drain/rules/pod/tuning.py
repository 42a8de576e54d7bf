"""The annotations that tune a pod's drain."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from podsteward.core.objects import Object
from podsteward.core.selector import LabelSelector, parse_selector
from podsteward.core.settings import DAY
from podsteward.core.text import quoted, whole_number
from podsteward.features.drain import keys
from podsteward.features.drain.settings import DrainSettings

_CHECK = re.compile(r":([1-9][0-9]{0,4})(/[!-~]{0,1024})?")


class Check(NamedTuple):
    """Check is where a pod says whether it may stop. It names no host, as only the pod is dialled."""

    port: int
    path: str

    def __str__(self) -> str:
        return f":{self.port}{self.path}"


@dataclass(frozen=True, slots=True)
class Timing:
    """Timing is what a pod's drain waits for, and for how long."""

    seconds: int
    deadline_seconds: int
    faults: tuple[str, ...]  # Annotations that were bad, and so gave way to the default.
    quiet: bool = False
    check: Check | None = None
    replace_first: bool | None = None  # None leaves it to the workload's shape.
    stop_last: LabelSelector | None = None
    stop_last_check: Check | None = None

    @property
    def has_order(self) -> bool:
        return bool(self.stop_last or self.stop_last_check)


def timing(pod: Object, settings: DrainSettings) -> Timing:
    faults = []

    def refuse(key: str, expected: str) -> None:
        faults.append(f"annotation {key} is {quoted(pod.annotations[key])}; expected {expected}")

    def number(key: str, default: int, *, least: int) -> int:
        if (text := pod.annotations.get(key)) is None:
            return default
        if (found := whole_number(text)) is not None and least <= found <= DAY:
            return found
        refuse(key, f'a whole number of seconds from {least} to {DAY}, such as "{default}"')
        return default

    def choice(key: str, yes: str, no: str) -> bool | None:
        if (text := pod.annotations.get(key)) in (yes, no):
            return text == yes
        if text is not None:
            refuse(key, f'"{yes}" or "{no}"')
        return None

    def selector(key: str) -> LabelSelector | None:
        if not (text := pod.annotations.get(key)):
            return None
        if (found := parse_selector(text)) is None:
            refuse(key, 'a label selector, such as "role=primary"')
        return found

    def check(key: str, example: str) -> Check | None:
        if not (text := pod.annotations.get(key)):
            return None
        if (found := _CHECK.fullmatch(text)) and int(found[1]) < 1 << 16:
            return Check(int(found[1]), found[2] or "/")
        refuse(key, f'a port and a path of the pod, with no host, such as ":8080/{example}"')
        return None

    seconds = number(keys.SECONDS, settings.seconds, least=0)
    deadline = number(keys.DEADLINE_SECONDS, settings.deadline_seconds, least=1)
    quiet, asked = bool(choice(keys.UNTIL, "quiet", "time")), check(keys.CHECK, "may-stop")
    replace_first = choice(keys.REPLACE_FIRST, "true", "false")
    order = selector(keys.STOP_LAST), check(keys.STOP_LAST_CHECK, "busy")
    return Timing(seconds, deadline, tuple(faults), quiet, asked, replace_first, *order)
