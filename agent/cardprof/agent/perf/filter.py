"""Drives the filter of agent/shims/ring/, which keeps the program's data out of samples."""

import ctypes
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from cardprof.agent.perf.cpu_events import CpuEvent
from cardprof.agent.perf.ring import Ring
from cardprof.common import sample_clock
from cardprof.common.errors import CardprofError
from cardprof.common.native import native_path
from cardprof.common.perf_abi import Sample

_BEFORE_TASK = Sample.IDENTIFIER | Sample.IP
_BEFORE_CHAIN = (
    _BEFORE_TASK | Sample.TID | Sample.TIME | Sample.STREAM_ID | Sample.CPU | Sample.PERIOD
)
_SHORT_COPY = struct.Struct("I4xQ")  # Of short_copies.h.

# A type for each size would cost more than the rest of `take`.
_OutputBuffer = ctypes.c_char * (16 << 20)  # The OUTPUT_BYTES of filter.c.


class _Output(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_uint64) for name in ("size", "complete_ns", "has_seen_32_bits")),
    )


class Hooks(ctypes.Structure):
    """The `struct filter_hooks` of filter.h."""

    _fields_ = tuple((name, c_void_p) for name in ("context", "page", "fill_ring", "amend"))


_library = ctypes.CDLL(native_path("libcardprof_ring.so"), use_errno=True)
_library.cardprof_new_filter.argtypes = (
    c_void_p,
    c_size_t,
    c_uint32,
    c_uint32,
    c_int,
    c_int,
    c_uint32,
)
_library.cardprof_new_filter.restype = c_void_p
_library.cardprof_filter_ring.argtypes = (c_void_p, c_void_p, c_int, c_int)
_library.cardprof_add_inherited_id.argtypes = (c_void_p, c_uint64)
_library.cardprof_start_cpu_events.argtypes = (c_void_p, c_int64)
_library.cardprof_stop_cpu_events.argtypes = (c_void_p,)
_library.cardprof_take_samples.argtypes = (c_void_p, c_int, ctypes.POINTER(_Output))
_library.cardprof_set_hooks.argtypes = (c_void_p, ctypes.POINTER(Hooks))
_library.cardprof_free_filter.argtypes = (c_void_p,)


def fields_of(sample_type: int) -> tuple[int, int]:
    """Returns which words of a sample hold its pid and tid, and the size of its call chain."""
    task, chain = (1 + (sample_type & f).bit_count() for f in (_BEFORE_TASK, _BEFORE_CHAIN))
    return task, chain


class Filtered(NamedTuple):
    """The records that a filter has written since they were last taken."""

    data: memoryview  # It is valid until the next are taken.
    complete_ns: int  # No sample that was in the rings at this time is still there.
    has_seen_32_bits: bool  # Whether a 32-bit process has been sampled so far.


class Filter:
    """A thread in C that empties some sample rings. `descriptor` is readable when much waits.

    Every sample must have a call chain, at the place that `sample_type` gives it, unless
    `keeps_whole` passes samples on unchanged. The rings and `cpu_events` must stay open until the
    filter is closed. It sleeps for `pause_s` after each round.
    """

    def __init__(
        self,
        rings: Sequence[Ring],
        side_band: Sequence[Ring],
        sample_type: int,
        pause_s: float = 0,
        cpu_events: Sequence[CpuEvent] = (),
        keeps_whole: bool = False,
    ) -> None:
        self.descriptor = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self.short_copies, self._reporting = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        pages = (c_void_p * len(side_band))(*(ring.address for ring in side_band))
        task, chain = fields_of(sample_type)
        self.handle = _library.cardprof_new_filter(
            pages,
            len(pages),
            task,
            0 if keeps_whole else chain,
            self.descriptor,
            self._reporting,
            int(pause_s * 1e6),
        )
        read = [*((ring, -1) for ring in rings), *((e.ring, e.descriptor) for e in cpu_events)]
        if not self.handle or not all(
            _library.cardprof_filter_ring(self.handle, ring.address, ring.descriptor, cpu_event)
            for ring, cpu_event in read
        ):
            cause = os.strerror(ctypes.get_errno())
            self.close()
            raise CardprofError(
                f"the agent cannot start a thread to read samples ({cause}); raise its limits on "
                "threads, memory and open files"
            )

    def add_inherited_id(self, number: int) -> None:
        """Says that the CPUs' events stand in for the samples with this id, and not for all."""
        if not _library.cardprof_add_inherited_id(self.handle, number):
            raise MemoryError

    def start_cpu_events(self) -> None:
        """Lets the filter enable the CPUs' events whenever it needs them."""
        _library.cardprof_start_cpu_events(self.handle, sample_clock.OWN_SHIFT_NS)

    def stop_cpu_events(self) -> None:
        _library.cardprof_stop_cpu_events(self.handle)

    def set_hooks(self, hooks: Hooks) -> None:
        """Lets C code add and change samples. Empty hooks end that."""
        _library.cardprof_set_hooks(self.handle, hooks)

    def take_short_copies(self) -> list[tuple[int, int]]:
        """Returns some threads, each with the address at which its stack's copies end early.

        The descriptor `short_copies` is readable while there are any.
        """
        try:
            reports = os.read(self.short_copies, 256 * _SHORT_COPY.size)
        except BlockingIOError:
            return []
        return list(_SHORT_COPY.iter_unpack(reports))

    def acknowledge(self) -> None:
        """Makes `descriptor` unreadable, until records have been taken and much waits again."""
        with suppress(BlockingIOError):
            os.eventfd_read(self.descriptor)

    def take(self, is_last: bool = False) -> Filtered:
        """Returns the records so far. If `is_last`, it first empties the rings itself."""
        self.acknowledge()
        output = _Output()
        _library.cardprof_take_samples(self.handle, is_last, output)
        return Filtered(
            memoryview(_OutputBuffer.from_address(output.data)).cast("B")[: output.size],
            output.complete_ns - sample_clock.OWN_SHIFT_NS,
            bool(output.has_seen_32_bits),
        )

    def close(self) -> None:
        if self.handle:
            _library.cardprof_free_filter(self.handle)
            self.handle = None
        for descriptor in (self.descriptor, self.short_copies, self._reporting):
            os.close(descriptor)
