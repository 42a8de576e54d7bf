"""The command that runs before a restart, and its output as it stands in the container's log.

The output may hold secrets. In that log, Kubernetes shows it to just those who may read logs.
"""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from podsteward.core.objects import micro_timestamp
from podsteward.core.pod import Pod
from podsteward.core.text import one_line, quoted
from podsteward.features.liveness import keys

MAX_BYTES, MAX_LINES, MAX_LINE = 32 << 10, 400, 2000

_COMMANDS = msgspec.json.Decoder(dict[str, list[str]])
_FORM = """a command for each container, such as '{"app": ["jstack", "1"]}'"""


def read_commands(pod: Pod) -> tuple[dict[str, list[str]], str]:
    """Return the commands by container, and what is wrong with the annotation, if anything."""
    if (text := pod.annotations.get(keys.BEFORE_RESTART)) is None:
        return {}, ""
    try:
        commands = _COMMANDS.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):  # Its text may hold a secret too.
        return {}, f"annotation {keys.BEFORE_RESTART} is not run; expected JSON with {_FORM}"
    names = {each.name for each in (*pod.spec.containers, *pod.spec.init_containers)}
    usable = {name: argv for name, argv in commands.items() if argv and name in names}
    if unusable := [name for name in commands if name not in usable]:
        why = "has no command for" if unusable[0] in names else "names no container by"
        return usable, f"annotation {keys.BEFORE_RESTART} {why} {quoted(unusable[0])}"
    return usable, ""


def _tag(container_id: str) -> str:
    return f"podsteward before-restart {container_id.rpartition('://')[2][:12]}: "


def log_entries(container_id: str, output: bytes, ending: str, *, now: datetime) -> bytes:
    """Write the end of the output, and how the command ended, in the runtime's log format."""
    lines = output[-MAX_BYTES:].decode(errors="replace").splitlines()[-MAX_LINES:]
    head = f"{micro_timestamp(now)} stderr F {_tag(container_id)}"
    texts = (one_line(each)[:MAX_LINE] for each in (*lines, f"[the command {ending}]"))
    return "".join(f"{head}{each}\n" for each in texts).encode()


def evidence_in(log: Iterable[str], container_id: str) -> list[str]:
    """Pick the lines of one restart out of a log. The app may have left a line of its own open."""
    found = (line.partition(_tag(container_id)) for line in log)
    return [text for _, tag, text in found if tag]
