"""Cuts the logs' numerous records into slices, in the order of their arrival.

The agent reads one thread's records after another's, so a record may arrive just before something
that was written earlier, such as its name. Records are therefore held back for a moment. Where the
cuts fall depends on the recorded data alone, so an index that is built again is the same.
"""

from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from cardprof.proto.raw_pb2 import Trace
from cardprof.results.pauses import EVER_NS
from cardprof.results.trace import records
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.records import COMMAND, EVENT, Kind

SLICE_BYTES = 24 << 20  # Indexing a slice takes about four times its size in memory.
LANES: dict[int, np.dtype[np.void]] = {Trace.EVENTS: EVENT, Trace.COMMANDS: COMMAND}
_HELD_NS = 250_000_000  # The agent reads every log at least twice in this time.
_MOST_HELD_BYTES = 64 << 20


class Records(NamedTuple):
    """One log's part of a slice. Its times are on the card's clock."""

    events: Array
    tids: Array  # The thread that wrote each event.
    commands: Array
    seen_ns: int = EVER_NS  # All that the slice has is older than this.
    # No later slice has an annotation or an allocation of the log that is older than this.
    complete_ns: int = EVER_NS


def no_records() -> Records:
    return Records(*records.of_threads([], EVENT), np.empty(0, COMMAND))


class _Part(NamedTuple):
    stream: int
    tid: int
    seen_ns: int
    records: Array


class Slicer:
    def __init__(self) -> None:
        self._held: deque[_Part] = deque()
        self._ready: deque[_Part] = deque()
        self._held_bytes = self._ready_bytes = 0

    def add(self, part: Trace) -> None:
        """Takes a part of one of LANES."""
        data, layout, seen_ns = part.data, LANES[part.lane], part.seen_ns % EVER_NS
        whole = np.frombuffer(data, layout, len(data) // layout.itemsize)
        self._held.append(_Part(part.stream, part.tid, seen_ns, whole))
        self._held_bytes += whole.nbytes
        while self._held[0].seen_ns < seen_ns - _HELD_NS or self._held_bytes > _MOST_HELD_BYTES:
            self._release()

    def end(self) -> None:
        """Says that no more parts will come."""
        while self._held:
            self._release()

    @property
    def has_whole_slice(self) -> bool:
        """Whether a slice can be taken that is not the last."""
        return self._ready_bytes > SLICE_BYTES

    def take(self) -> dict[int, Records]:
        """Returns the next slice, by stream."""
        parts: dict[int, list[_Part]] = defaultdict(list)
        size = seen_ns = 0
        while self._ready and size <= SLICE_BYTES:
            part = self._ready.popleft()
            parts[part.stream].append(part)
            size, seen_ns = size + part.records.nbytes, max(seen_ns, part.seen_ns)
        self._ready_bytes -= size
        complete_ns = dict.fromkeys(parts, seen_ns)
        for part in (part for part in (*self._ready, *self._held) if part.stream in parts):
            complete_ns[part.stream] = min(complete_ns[part.stream], _earliest_ns(part.records))
        return {n: Records(*_joined(parts.pop(n)), seen_ns, complete_ns[n]) for n in list(parts)}

    def _release(self) -> None:
        part = self._held.popleft()
        self._ready.append(part)
        self._held_bytes -= part.records.nbytes
        self._ready_bytes += part.records.nbytes


def _joined(parts: list[_Part]) -> tuple[Array, Array, Array]:
    """Returns the events, their threads and the commands."""
    of_events, of_commands = (
        records.of_threads([(p.tid, p.records) for p in parts if p.records.dtype is layout], layout)
        for layout in (EVENT, COMMAND)
    )
    return *of_events, of_commands[0]


def _earliest_ns(some: Array) -> int:
    """Returns the time of the first annotation or allocation among some events or commands."""
    if some.dtype is COMMAND:
        times = some["enqueued"][records.is_of_memory(some)]
    else:
        times = some["time"][records.is_numerous(some) & (some["kind"] != Kind.CALL)]
    return int(times.min(initial=EVER_NS))
