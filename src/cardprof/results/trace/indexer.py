"""Builds the trace's tables from all of one card's logs."""

from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from cardprof.common.text import counted, text
from cardprof.proto.raw_pb2 import Trace
from cardprof.results.decode.native import ROOT_NODE
from cardprof.results.index.seal import Checksums
from cardprof.results.index.summary import DerivedEvent, Summary, Thread
from cardprof.results.pauses import EVER_NS, Pauses
from cardprof.results.process_history import Image, ProcessHistory
from cardprof.results.trace import device_time, gpu_log, measured, notes, slices, tables, untraced
from cardprof.results.trace.context import Context, Numbering, Numberings
from cardprof.results.trace.handovers import Handovers
from cardprof.results.trace.log import Log
from cardprof.results.trace.log_reader import LogReader, Parts
from cardprof.results.trace.nodes import Nodes
from cardprof.results.trace.records import DEVICE_SCOPE, HOST_SCOPE, Kind
from cardprof.results.trace.stacks import Stacks, Tree
from cardprof.results.trace.tables import Lists
from cardprof.results.trace.writer import Paused, TableWriter
from cardprof.symbols.search.store import ResultFiles

_MOST_LOGS = 1 << 20


class CameLate(Exception):
    """Something arrived after a slice that needed it, so the index must be built again."""


class TraceIndexer:
    """Takes each part of a log twice, through `describe` and then `add`. Then call `finish`.

    A running session gives it each part to both at once. Nothing can come late for one that has
    all parts described before the first is added.
    """

    def __init__(
        self,
        folder: Path,
        summary: Summary,
        files: ResultFiles,
        history: ProcessHistory,
        pauses: Pauses,
        checksums: Checksums,
    ) -> None:
        self.injected = False
        self._folder, self._summary, self._files = folder, summary, files
        self._history, self._pauses = history, pauses
        self._number, self._threads = Numberings(), Numbering[tuple[int, int]]()
        self.lists = Lists(self._number.text.values, shapes=self._number.shape.values)
        self._readers: dict[int, LogReader] = {}  # By stream.
        self._with_rare_events: dict[int, LogReader] = {}
        self._slicer, self._writer = slices.Slicer(), TableWriter(folder, self.lists, checksums)
        self._starts_ns: set[int] = set()  # Those that slices have counted their times from.
        self._is_over = False
        self._has_guessed = False  # Whether a slice was indexed while more could still arrive.
        # These are complete once it has finished.
        self.tables = tables.Trace(None)
        self.sampled: list[gpu_log.SampledLog] = []

    @property
    def has_logs(self) -> bool:
        return self._folder.exists()

    def free(self) -> None:
        """Drops the records and the mapped files that it holds."""
        self._readers, self._with_rare_events, self.sampled = {}, {}, []
        self._slicer, self.tables = slices.Slicer(), tables.Trace(None)

    def describe(self, part: Trace) -> bool:
        """Takes what is kept whole of a part. Returns whether `add` needs it too."""
        if (stream := part.stream) not in self._readers:
            if len(self._readers) >= _MOST_LOGS:
                return False
            self._folder.mkdir(exist_ok=True)
            log = Log(self._folder / f"log{stream}", self._files)
            context = Context(stream, log, self._number, partial(self._thread, stream))
            self._readers[stream] = LogReader(context, self.lists.builds)
        reader = self._readers[stream]
        reader.log.add(part)
        if reader.log.has_rare_events:
            self._with_rare_events[stream] = reader
        return part.lane in slices.LANES

    def add(self, part: Trace) -> None:
        """Takes a part's numerous records, and indexes a slice if that completes one."""
        if part.lane in slices.LANES and part.stream in self._readers:
            self._slicer.add(part)
            self._index_whole_slices()

    def end(self) -> None:
        """Says that all parts are described, and that the summary has the recording's end."""
        self._is_over = True

    def finish(self, tree: Tree) -> None:
        """Completes the tables, and adds to the summary and to the tree of stacks."""
        summary = self._summary
        self.end()
        self._slicer.end()
        self._index_whole_slices()
        nothing = {stream: slices.no_records() for stream in self._readers}
        self._index(nothing | self._slicer.take(), is_last=True)
        if self._has_guessed and self._is_outdated():
            raise CameLate
        self._pauses.describe(HOST_SCOPE)
        if summary.trace_failure:
            summary.trace_losses = {"unreadable_logs": 1}
            return
        self._note_untraced()
        if self._readers:
            self._finish_logs(tree)

    def _is_outdated(self) -> bool:
        """Returns whether a slice would have had other rows, given all that is known now."""
        has_late_log = any(reader.log.came_late for reader in self._readers.values())
        has_moved = len(self._starts_ns) > 1
        return has_late_log or has_moved or not self._writer.agrees_with(self._paused())

    def _index_whole_slices(self) -> None:
        while self._slicer.has_whole_slice:
            self._index(self._slicer.take(), is_last=False)

    def _index(self, records: dict[int, slices.Records], is_last: bool) -> None:
        """Writes the rows of one slice, given by stream."""
        self._has_guessed |= not self._is_over
        self._starts_ns.add(self._summary.start_ns)
        off, parts = self._pauses.off(), Parts(list)
        for stream in sorted({*records, *self._with_rare_events}):
            self._renew(self._readers[stream].context, off)
        for reader in self._with_rare_events.values():
            self._pauses.add_events(reader.read_rare_events(), reader.context.stream)
        self._with_rare_events.clear()
        for stream in list(records):
            self._readers[stream].read(records.pop(stream), parts, is_last)
        self._writer.add(parts, self._paused())

    def _paused(self) -> Paused:
        self._pauses.end_ranges(lambda stream: self._end_ns(self._readers[stream].log))
        return {scope: self._pauses.of_scope(scope) for scope in (HOST_SCOPE, DEVICE_SCOPE)}

    def _renew(self, context: Context, off: list[tuple[int, int]]) -> None:
        context.start_ns, context.off = self._summary.start_ns % EVER_NS, off
        context.end_ns = self._end_ns(context.log)
        context.earliest_ns = 1 if off or self._pauses.is_attached else context.start_ns

    def _image(self, log: Log) -> Image:
        return self._history.image_at(log.totals.pid, log.totals.opened_ns)

    def _end_ns(self, log: Log) -> int:
        """Returns when a log's process ended, as far as is known, from the card's start on."""
        start_ns = self._summary.start_ns % EVER_NS
        latest_ns = start_ns + self._summary.duration_ns if self._is_over else EVER_NS
        return min(self._history.end_ns(self._image(log)) or latest_ns, EVER_NS) - start_ns

    def _thread(self, stream: int, logged_tid: int) -> int:
        """Returns a thread's number. Its name is filled in at the end."""
        if (number := self._threads((stream, logged_tid))) == len(self.lists.threads):
            self.lists.threads.append(self._described(stream, logged_tid))
        return number

    def _described(self, stream: int, logged_tid: int) -> Thread:
        context, history = self._readers[stream].context, self._history
        log, end_ns = context.log, context.start_ns + context.end_ns
        pid, tid = log.totals.pid, log.tids.get(logged_tid, logged_tid)
        process = text(history.thread_name(pid, log.totals.opened_ns))
        name = text(history.thread_name(tid, end_ns - 1)) or process
        return Thread(pid, tid, process, name, history.labels.of(self._image(log)))

    def _note_untraced(self) -> None:
        """Adds the notes on the processes whose calls are missing."""
        summary, callers = self._summary, set()
        for reader in self._readers.values():
            totals = reader.log.totals
            if totals.problem:
                summary.notes.append(f"Process {totals.pid}'s trace is lost: {totals.problem}.")
            # If the recording was ever off, its calls may all have come at such times.
            may_have_calls = reader.has_calls or (reader.context.off and totals.api == "opencl")
            if totals.problem or (may_have_calls and not reader.vendor):
                callers.add(self._image(reader.log))
        logged = {self._image(reader.log) for reader in self._readers.values()}
        summary.notes += untraced.notes(
            self._history, callers, logged, summary.target, self.injected
        )

    def _finish_logs(self, tree: Tree) -> None:
        summary, lists, readers = self._summary, self.lists, self._readers.values()
        for reader in readers:
            reader.count_unfinished()
        self._read_gpu_logs()
        logs = {reader.context.stream: self._stacks(reader, tree) for reader in readers}
        self._writer.add({"handovers": [each.table() for _, each in logs.values()]}, {})
        self._name_threads()
        nodes = Nodes(logs, self._number, len(lists.threads), summary.start_ns % EVER_NS)
        self._writer.finish(nodes, self._paused())

        lists.gpus = {label: uuid for uuid, (_, label) in self._number.gpus.items()}
        lists.metadata = [dict(pairs) for pairs in self._number.metadata.values]
        self.tables = tables.Trace(self._folder)
        self.tables.lists = lists
        lists.leaves = device_time.leaves(self.tables, tree.locate)
        self._writer.write_lists()
        if leaves := list(lists.leaves.values()):
            # Only what is in some stack is given a name.
            roots, bounds = np.full(len(leaves), ROOT_NODE), np.arange(len(leaves) + 1)
            tree.extend(roots, np.array(leaves), bounds)
            event = DerivedEvent(device_time.EVENT, "command", lists.threads, is_exact=True)
            summary.derived.append(event)
        self._summarise()

    def _stacks(self, reader: LogReader, tree: Tree) -> tuple[Stacks, Handovers]:
        events, tids = reader.rare_events()
        stacks = Stacks(reader.log, events, tree, tree.past_of(self._image(reader.log)))
        return stacks, Handovers(reader.context, events, tids, stacks, tree)

    def _read_gpu_logs(self) -> None:
        """Notes what GPUs' logs lack, and takes their samples and their measured launches."""
        pids_by_note, launches = defaultdict(list), 0
        for reader in self._readers.values():
            if not (vendor := reader.vendor):
                continue
            context, (events, failed) = reader.context, reader.problems()
            reader.log.tally.update(gpu_log.reader(vendor).losses(events))
            for note in gpu_log.reader(vendor).notes(context, events, failed):
                pids_by_note[note].append(reader.log.totals.pid)
            if sampled := gpu_log.sampled(vendor, context, events, reader.gpus):
                self.sampled.append(sampled)
            reasons = list(vendor.metrics.of_kernels.reasons)
            self.lists.left_alone |= measured.left_alone(context, events, reasons)
            parts, count = reader.measured(launches)
            self._writer.add({"measured": parts}, {})
            launches += count
        for note, (first, *others) in pids_by_note.items():
            more = f", like {counted(len(others), 'other')}," if others else ""
            self._summary.notes.append(f"Process {first}{more} {note}.")

    def _name_threads(self) -> None:
        """Describes each thread as it was at the end, under any name that the program gave it."""
        given = {}
        for reader in self._readers.values():
            (events, tids), log = reader.rare_events(), reader.log
            for row in np.flatnonzero(events["kind"] == Kind.THREAD_NAME):
                reader.context.thread(tid := int(tids[row]))
                given[log.totals.pid, log.tids.get(tid, tid)] = log.text(int(events["name"][row]))
        self.lists.threads[:] = [self._described(*key) for key in self._threads.values]
        for thread in (*self._summary.threads, *self.lists.threads):
            thread.name = given.get((thread.pid, thread.tid), thread.name)

    def _summarise(self) -> None:
        summary, readers, tally = self._summary, self._readers.values(), Counter[str]()
        for log in (reader.log for reader in readers):
            totals = log.totals
            tally += log.tally
            tally += Counter(dropped=totals.dropped, misused=totals.misused, damaged=totals.damaged)
            tally += Counter(unreadable_logs=int(bool(totals.problem)))
        summary.has_trace, summary.trace_losses = True, dict(tally)
        timeless = {name for reader in readers for name in reader.commands.timeless.values()}
        summary.timeless_devices = sorted(timeless)
        summary.notes += notes.on_command_buffers(
            sum(reader.buffer_runs for reader in readers),
            sum(reader.buffered_launches for reader in readers),
        )
        summary.call_notes += notes.on_failures(self.tables.sums("calls"), self.lists)
