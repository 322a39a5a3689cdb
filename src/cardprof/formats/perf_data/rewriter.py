"""Turns a perf.data's samples into plain ones, through the C files in c/."""

import ctypes
from collections.abc import Iterator
from ctypes import POINTER, c_int, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

import numpy as np

from cardprof.common.native import native_path
from cardprof.common.perf_abi import Attributes, Flag, Sample
from cardprof.common.perf_records import RECORD_HEAD
from cardprof.proto.raw_pb2 import Event
from cardprof.results.decode.native import view

_ALWAYS = Sample.IDENTIFIER | Sample.IP | Sample.TID | Sample.TIME | Sample.CPU | Sample.PERIOD
_IF_RECORDED = Sample.CALLCHAIN | Sample.REGS_USER | Sample.STACK_USER


class Tally(ctypes.Structure):
    """Counts of damaged records, and of chains with an unknown marker or no deferred part."""

    _fields_ = (
        ("malformed", c_uint64),
        ("unknown_markers", c_uint64),
        ("missing_chains", c_uint64),
    )


class _Output(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("size", c_uint64),
        ("earliest_ns", c_uint64),
        ("latest_ns", c_uint64),
    )


_library = ctypes.CDLL(native_path("libcardprof_import.so"))
_BYTES, _TALLY = (c_void_p, c_size_t), POINTER(Tally)
for _name, _result, _arguments in (
    ("new_rewriter", c_void_p, ()),
    ("free_rewriter", None, (c_void_p,)),
    ("add_perf_event", c_int, (c_void_p, c_void_p, c_void_p, c_size_t)),
    ("list_records", c_size_t, (*_BYTES, c_void_p, POINTER(c_size_t))),
    ("keep_chains", c_int, (c_void_p, *_BYTES, _TALLY)),
    ("rewrite", c_int, (c_void_p, *_BYTES, POINTER(c_size_t), c_uint64, POINTER(_Output), _TALLY)),
):
    _function = getattr(_library, f"cardprof_{_name}")
    _function.restype, _function.argtypes = _result, _arguments


class PlainSamples(NamedTuple):
    """Plain samples for one chunk. If there are none, the earliest time is after the latest."""

    data: memoryview  # It is valid only until the next are written.
    earliest_ns: int
    latest_ns: int


def list_records(data: bytes) -> tuple[int, list[bytes]]:
    """Returns how many bytes are whole records, and those among them that Python has to read."""
    offsets, whole = np.empty(len(data) // RECORD_HEAD.size, np.uint32), c_size_t()
    count = _library.cardprof_list_records(data, len(data), offsets.ctypes.data, whole)
    starts = offsets[:count].tolist()
    return whole.value, [data[at : at + RECORD_HEAD.unpack_from(data, at)[2]] for at in starts]


def plain_attributes(recorded: bytes) -> bytes:
    """Returns the perf_event_attr that describes an event's samples once they are plain."""
    attributes = Attributes.parse(recorded)
    attributes.sample_type = _ALWAYS | attributes.sample_type & _IF_RECORDED
    return bytes(attributes)  # Its branch_sample_type tells the decoder that a chain lists calls.


class Rewriter:
    """Rewrites one recording. It must be given each ring's records in their order."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.event_count = 0
        self._handle = _checked(_library.cardprof_new_rewriter())

    def close(self) -> None:
        _library.cardprof_free_rewriter(self._handle)

    def add_event(self, event: Event) -> None:
        """Takes the next event, as perf has recorded it."""
        attributes = Attributes.parse(event.attributes)
        layout = (c_uint64 * 6)(
            attributes.sample_type,
            attributes.read_format,
            attributes.branch_sample_type,
            attributes.user_registers,
            1 if attributes.flags & Flag.FREQ else attributes.period_or_frequency,
            attributes.flags & Flag.INHERIT,
        )
        ids = (c_uint64 * len(event.ids))(*event.ids)
        _checked(_library.cardprof_add_perf_event(self._handle, layout, ids, len(ids)))
        self.event_count += 1

    def keep_chains(self, data: memoryview) -> None:
        """Remembers the deferred chains among some records, for samples to be rewritten later."""
        _checked(_library.cardprof_keep_chains(self._handle, _address(data), len(data), self.tally))

    def rewrite(self, data: bytes | memoryview, branch_depth: int) -> Iterator[PlainSamples]:
        """Yields the samples among some records, with the records of losses and of throttling."""
        at, out = c_size_t(), _Output()
        while at.value < len(data):
            arguments = _address(data), len(data), at, branch_depth, out, self.tally
            _checked(_library.cardprof_rewrite(self._handle, *arguments))
            if out.size:
                written = view(out.data, out.size, np.dtype(np.uint8)).data
                yield PlainSamples(written, out.earliest_ns, out.latest_ns)


def _address(data: bytes | memoryview) -> int:
    return np.frombuffer(data, np.uint8).ctypes.data


def _checked(result: int | None) -> int:
    if not result:
        raise MemoryError
    return result
