"""Marks a part of a Python program for `record --capture-range`. It imports nothing heavy."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from cardprof.common.runtimes import COLLECTOR_LIBRARY, COLLECTOR_VARIABLES


@cache
def _collector() -> ctypes.CDLL | None:
    """Returns the shim that the agent has named, which may be of another installation."""
    path = os.environ.get(COLLECTOR_VARIABLES[0], "")
    if os.path.basename(path) != COLLECTOR_LIBRARY:
        return None
    try:
        library = ctypes.CDLL(path)
        library.cardprof_begin_range.argtypes = (ctypes.c_char_p,)
        library.cardprof_begin_range.restype = ctypes.c_uint64
        library.cardprof_end_range.argtypes = (ctypes.c_uint64,)
    except (OSError, AttributeError):  # The session then says that no range began.
        return None
    return library


@contextmanager
def capture(name: str | None = None) -> Iterator[None]:
    """Marks a `with` block, or as a decorator a function, as a capture range and as a task.

    `record --capture-range NAME` records only within the ranges of that name, and within those
    that have none. Unless the program is recorded or prepared, this does nothing.
    """
    given: object = name
    if not isinstance(given, str | None):
        raise TypeError("capture takes a name, or nothing; as a decorator, write @capture()")
    collector = _collector()
    key = collector.cardprof_begin_range(name and os.fsencode(name)) if collector else 0
    try:
        yield
    finally:
        if collector:
            collector.cardprof_end_range(key)
