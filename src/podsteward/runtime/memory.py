"""Keeps the process's resident memory down."""

import ctypes
from contextlib import suppress


def trim_heap() -> None:
    """Give freed memory back to the system.

    glibc keeps the room that a list's pages took, about 10 MiB, unless it is asked.
    """
    with suppress(AttributeError, OSError, TypeError):  # Another C library.
        ctypes.CDLL(None).malloc_trim(0)
