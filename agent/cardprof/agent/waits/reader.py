"""Drives the reader of agent/shims/waits/."""

import ctypes
from collections.abc import Collection, Sequence
from ctypes import POINTER, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from cardprof.agent.perf.filter import Filter
from cardprof.agent.perf.ring import Ring
from cardprof.agent.python.interpreter import Interpreter
from cardprof.common import sample_clock
from cardprof.common.errors import CardprofError
from cardprof.common.native import native_path


class _Reads(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("descriptions", c_void_p),
        ("refused", POINTER(c_uint32)),
        *((name, c_uint64) for name in ("size", "described_bytes", "refused_count", "has_missed")),
    )


_library = ctypes.CDLL(native_path("libcardprof_ring.so"))
_library.cardprof_new_reader.argtypes = (c_void_p, c_size_t, c_void_p, c_int64)
_library.cardprof_new_reader.restype = c_void_p
_library.cardprof_read_threads.argtypes = (c_void_p, c_uint32, c_void_p, c_size_t)
_library.cardprof_favour_threads.argtypes = (c_void_p, c_void_p, c_size_t)
_library.cardprof_set_interpreter.argtypes = (
    c_void_p,
    c_uint32,
    POINTER(Interpreter),
    c_int,
    c_int,
)
_library.cardprof_take_reads.argtypes = (c_void_p, POINTER(_Reads))
_library.cardprof_free_reader.argtypes = (c_void_p,)


class Reads(NamedTuple):
    """What a reader has done since it was last asked."""

    data: bytes
    descriptions: bytes  # Of the Python code that they are the first to have.
    refused_pids: list[int]  # All the processes so far that Linux would not let it read.
    has_missed: bool  # It missed some context switches, so it may not know of every wait.


class Reader:
    """A thread in C that reads waits. The rings and the filter must outlive it."""

    def __init__(self, switch_rings: Sequence[Ring], stack_filter: Filter) -> None:
        pages = (c_void_p * len(switch_rings))(*(ring.address for ring in switch_rings))
        self._handle = _library.cardprof_new_reader(
            pages, len(pages), stack_filter.handle, sample_clock.OWN_SHIFT_NS
        )
        if not self._handle:
            raise CardprofError("the agent cannot start a thread to read them; raise its limits")

    def read_threads(self, pid: int, tids: Collection[int]) -> None:
        """Has these threads read, which may have been waiting since before the reader knew."""
        _library.cardprof_read_threads(self._handle, pid, (c_uint32 * len(tids))(*tids), len(tids))

    def favour(self, tids: Collection[int]) -> None:
        """Gives these threads a share of the reader's time that the others cannot use up."""
        _library.cardprof_favour_threads(self._handle, (c_uint32 * len(tids))(*tids), len(tids))

    def set_interpreter(
        self,
        pid: int,
        found: Interpreter | None,
        has_own_tids: bool = False,
        is_read_running: bool = False,
    ) -> None:
        """Says which CPython a process has, if any. `has_own_tids` is for a pid namespace.

        With `is_read_running`, the Python frames of its running threads are read too.
        """
        _library.cardprof_set_interpreter(self._handle, pid, found, has_own_tids, is_read_running)

    def take(self) -> Reads:
        reads = _Reads()
        _library.cardprof_take_reads(self._handle, reads)
        data = ctypes.string_at(reads.data, reads.size)
        descriptions = ctypes.string_at(reads.descriptions, reads.described_bytes)
        return Reads(
            data, descriptions, reads.refused[: reads.refused_count], bool(reads.has_missed)
        )

    def close(self) -> None:
        _library.cardprof_free_reader(self._handle)
