"""Keeps the server's memory from adding up over its answers."""

import ctypes
from collections.abc import Iterable
from contextlib import suppress

from cardprof.results.result import Result

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)


def share_one_heap() -> None:
    """Has all threads allocate from the main heap, the only one that can be trimmed wholly."""
    with suppress(AttributeError):  # Only glibc has these.
        _libc.mallopt(_M_ARENA_MAX, 1)


def release(results: Iterable[Result]) -> None:
    """Gives back the pages that an answer has read or freed."""
    for card in (card for result in results for card in result.cards):
        card.index.release()
        card.index.trace.release()
    with suppress(AttributeError):
        _libc.malloc_trim(0)
