"""Helpers for messages that carry other people's text."""

import difflib
import json
import re
from collections.abc import Iterable, Sequence

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey. Newlines and tabs stay."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Make text printable, and spell out its line breaks too."""
    return re.sub("[\n\u2028\u2029]", lambda match: ascii(match[0])[1:-1], printable(text))


def quoted(value: object, *, limit: int = 64) -> str:
    """Show a value on one short line."""
    text = printable(json.dumps(value, ensure_ascii=False, default=str))
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def some_of(names: Sequence[str], limit: int = 5) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def nearest(word: str, choices: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word[:256].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else None


def is_object_name(text: str) -> bool:
    return len(text) <= 253 and _SUBDOMAIN.fullmatch(text) is not None


def whole_number(text: str) -> int | None:
    """Read plain digits only: `int` would also take "1_0", " 1" and other scripts' digits."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 19 else None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """Spell a time as kubectl spells an age, in its two largest units."""
    whole = max(0, int(seconds))
    for size, unit, smaller, small in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            return f"{whole // size}{unit}{whole % size // smaller}{small}"
    return f"{whole}s"
