"""Keeps the process's resident memory down."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
_LARGE_BYTES = 1 << 20  # Above the 256 KiB that each read from a TLS connection allocates.
_OTHER_C_LIBRARY = (AttributeError, OSError, TypeError)


def map_large_buffers() -> None:
    """Keep large buffers out of the heap, so that each goes back to the system when it is freed.

    By default glibc moves them into the heap once the first is freed. Bodies that grow side by side
    then leave holes, and the process takes up to twice what it holds.
    """
    with suppress(*_OTHER_C_LIBRARY):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)  # The ratio that glibc itself keeps.


def trim_heap() -> None:
    """Give freed memory back to the system.

    glibc keeps the room that a list's pages took, about 10 MiB, unless it is asked.
    """
    with suppress(*_OTHER_C_LIBRARY):
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def no_collections() -> Iterator[None]:
    """Keep the garbage collector out of a short block that replaces many objects with as many.

    It would take the new ones for growth, and soon walk every cache, for tens of milliseconds.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
