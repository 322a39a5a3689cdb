"""Adds the lives and the reads to an index. The events' rows wait until somebody asks for them."""

from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from cardprof.common.text import text
from cardprof.proto.raw_pb2 import Task, WaitReading
from cardprof.results import pauses
from cardprof.results.decode import native
from cardprof.results.index.rows import Columns, RowWriter
from cardprof.results.index.summary import DerivedEvent, Summary, Thread
from cardprof.results.process_history import ProcessHistory
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.indexer import TraceIndexer
from cardprof.results.waits import store
from cardprof.results.waits.activity import NEVER_NS, READ
from cardprof.results.waits.marks import Mark
from cardprof.results.waits.segments import LIFE, Birth
from cardprof.symbols.model import Explanation, Kind, Module

_NO_DEADLINE = 0xFFFFFFFF
_BIRTHS: dict[int | None, Birth] = {
    None: Birth.EARLIER,
    Task.FORK: Birth.FORK,
    Task.EXEC: Birth.EXEC,
}


class WaitIndexer:
    def __init__(self, folder: Path, summary: Summary, history: ProcessHistory) -> None:
        self._folder, self._summary, self._history = folder, summary, history
        self._reading: WaitReading | None = None

    def describe(self, reading: WaitReading) -> None:
        self._reading = reading

    def _converted(self, columns: Columns) -> Array:
        """Returns decoded reads as they are stored. decode/c/sample.c explains their columns."""
        reads = np.empty(len(columns["time"]), READ)
        deadline_us, duration_ns = (n.astype(np.int64) for n in divmod(columns["period"], 1 << 32))
        reads["end"] = columns["time"] - self._summary.start_ns % NEVER_NS
        reads["start"] = reads["end"] - duration_ns
        deadlines = reads["end"] + 1000 * deadline_us
        reads["deadline"] = np.where(deadline_us == _NO_DEADLINE, NEVER_NS, deadlines)
        reads["tid"], reads["node"] = columns["thread"], columns["node"]
        reads["cause"] = columns["cpu"]
        return reads

    def finish(
        self, trace: TraceIndexer, locate: Callable[[Module, int], int], tree: RowWriter
    ) -> None:
        """Writes the files, and lists the events. The trace must be finished."""
        summary, events = self._summary, []
        if summary.has_switches:
            events.append(store.WALL_TIME)
        if len(trace.tables.sums("commands")["start"]):
            events.append(store.DEVICE_IDLE)
        if not events:
            return
        summary.derived += [DerivedEvent(name, "interval", []) for name in events]
        reads = np.concatenate([np.empty(0, READ), *map(self._converted, tree.reads)])
        reads["tid"] = np.array([t.tid for t in summary.threads], np.uint32)[reads["tid"]]
        (self._folder / store.READS).write_bytes(reads.tobytes())

        marks = {mark.name: locate(_module(mark), 0) for mark in Mark}
        # Only what is in some stack is given a name.
        tree.extend(np.full(len(marks), native.ROOT_NODE), np.array([*marks.values()]))
        lives, threads = self.lives(trace)
        (self._folder / store.LIVES).write_bytes(lives.tobytes())
        facts = store.Facts(threads, marks, None, [])
        if reading := self._reading:
            facts.reading_since_ns = min(max(reading.since_ns - summary.start_ns, 0), NEVER_NS)
            facts.refused_pids = list(reading.refused_pids)
        (self._folder / store.FACTS).write_bytes(msgspec.msgpack.encode(facts))

    def lives(self, trace: TraceIndexer) -> tuple[Array, list[Thread]]:
        """Returns the lives, in the order of the axis, and their threads."""
        summary, history = self._summary, self._history
        # These have any names that the program gave through ITT.
        named = {(t.pid, t.tid, t.process): t for t in (*trace.lists.threads, *summary.threads)}
        lives, threads = [], []
        # A thread's state is unknown after the recording was off, so each part is a life.
        parts = pauses.between(summary.off, 0, min(summary.duration_ns, NEVER_NS)) or [(0, 0)]
        part_starts = [start for start, _ in parts]
        for life in sorted(history.lives(), key=lambda life: (life.tid, life.start_ns)):
            start_ns, end_ns = life.start_ns - summary.start_ns, life.end_ns - summary.start_ns
            process = text(history.process_name(history.image_at(life.pid, life.start_ns)))
            name = text(history.last_thread_name(life.tid, life.start_ns))
            process = process or "[unknown]"
            labels = history.labels.at(life.pid, life.start_ns)
            thread = Thread(life.pid, life.tid, process, name or process, labels)
            first = max(bisect_right(part_starts, start_ns) - 1, 0)
            for first_ns, last_ns in parts[
                first : max(bisect_right(part_starts, end_ns), first + 1)
            ]:
                birth = _BIRTHS[life.began_by] if start_ns >= first_ns else Birth.EARLIER
                times = (min(max(time_ns, first_ns), last_ns) for time_ns in (start_ns, end_ns))
                lives.append((*times, life.pid, life.tid, birth))
                threads.append(named.get((life.pid, life.tid, process), thread))
        return np.array(lives, LIFE), threads


def _module(mark: Mark) -> Module:
    why = Explanation(mark.frame, mark.reason, mark.fix) if mark.reason else None
    return Module(Kind.MARK, mark.frame.encode(), why=why)
