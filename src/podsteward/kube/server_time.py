"""The API server's time, as the Date headers of its answers tell it.

A header has whole seconds, and was written at some moment between our request and its answer. So each
gives a range for the server's clock. We keep our reading for as long as it lies within that range,
and else move it to the nearer end. It so comes closer with each answer. A large step takes several
answers in a row, so that one API server of several cannot throw the clock about.
"""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

_offset: float | None = None  # From the monotonic clock, which nobody sets.
_dissent = 0  # The answers in a row that were far from our reading.
_FAR_SECONDS, _ENOUGH = 2, 10


def seconds() -> float:
    """Return the time since the epoch. Before the first answer it is this machine's."""
    return time.time() if _offset is None else time.monotonic() + _offset


def observe(date: str, *, sent: float) -> None:
    """Take in the header of an answer that has just come. `sent` is by the monotonic clock."""
    global _offset, _dissent
    with suppress(ValueError):
        named, received = parsedate_to_datetime(date).timestamp(), time.monotonic()
        offset = min(max(seconds() - received, named - received), named + 1 - sent)
        _dissent = _dissent + 1 if abs(offset - (_offset or offset)) > _FAR_SECONDS else 0
        if _dissent in (0, _ENOUGH):
            _offset, _dissent = offset, 0
