"""Builds the trace's tables from all of one card's logs."""

from bisect import insort
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from cardprof.common.text import counted, text
from cardprof.common.vendors import Vendor
from cardprof.proto.raw_pb2 import Trace
from cardprof.results.index.summary import Summary, Thread
from cardprof.results.pauses import Pauses
from cardprof.results.process_history import Image, ProcessHistory
from cardprof.results.trace import (
    allocations,
    commands,
    gpu_log,
    measured,
    notes,
    spans,
    tables,
    untraced,
)
from cardprof.results.trace.arrays import Array, outliers, within
from cardprof.results.trace.builds import builds
from cardprof.results.trace.context import Context, Numberings
from cardprof.results.trace.handovers import Handovers
from cardprof.results.trace.log import Log
from cardprof.results.trace.records import (
    DEVICE_SCOPE,
    HOST_SCOPE,
    CallType,
    CounterType,
    Kind,
    Purpose,
    SpanType,
)
from cardprof.results.trace.stacks import Stacks, Tree
from cardprof.results.trace.tables import Columns, Lists
from cardprof.symbols.search.store import ResultFiles

_END_OF_TIME = 1 << 62
_MOST_LOGS = 1 << 20


class TraceIndexer:
    def __init__(
        self, folder: Path, files: ResultFiles, history: ProcessHistory, pauses: Pauses
    ) -> None:
        self.injected, self._pauses = False, pauses
        self._folder, self._files, self._history = folder, files, history
        self._logs: dict[int, Log] = {}
        self._number, self.lists = Numberings(), Lists()
        self._parts: dict[str, list[Columns]] = {table: [] for table in tables.SCHEMAS}
        self._thread_names: dict[tuple[int, int], str] = {}
        self._callers: set[Image] = set()  # Of OpenCL.
        self._buffer_runs = self._buffered_launches = self._measured_launches = 0
        self._pids_by_note: dict[str, list[int]] = defaultdict(list)
        # For placing a GPU's samples, and for the derived events.
        self.sampled: list[gpu_log.SampledLog] = []
        self.commands = tables.joined("commands", [])
        self.calls = tables.joined("calls", [])
        # With those that were enqueued in a pause. `kept_as` is their row in `commands`, or -1.
        self.all_commands = self.commands | {"kept_as": np.zeros(0, np.int64)}

    @property
    def has_logs(self) -> bool:
        return bool(self._logs)

    def free(self) -> None:
        """Drops all that a failed `finish` has read."""
        self._parts.clear()
        self.sampled.clear()
        self.commands = self.calls = self.all_commands = {}

    def add(self, part: Trace) -> None:
        if part.stream not in self._logs:
            if len(self._logs) >= _MOST_LOGS:
                return
            self._folder.mkdir(exist_ok=True)
            self._logs[part.stream] = Log(self._folder / f"log{part.stream}", self._files)
        self._logs[part.stream].add(part)

    def finish(self, summary: Summary, tree: Tree) -> None:
        """Writes the tables, and adds to the summary and to the tree of stacks."""
        tally: Counter[str] = Counter()
        for log in self._logs.values():
            self._read(log, summary, tree)
            totals = log.totals
            tally += log.tally
            tally += Counter(dropped=totals.dropped, misused=totals.misused, damaged=totals.damaged)
            if totals.problem:
                tally["unreadable_logs"] += 1
                self._callers.add(self._image(log))
                summary.notes.append(f"Process {totals.pid}'s trace is lost: {totals.problem}.")
        self._pauses.describe(HOST_SCOPE)
        if summary.trace_failure:
            summary.trace_losses = {"unreadable_logs": 1}
            return
        logged = set(map(self._image, self._logs.values()))
        summary.notes += untraced.notes(
            self._history, self._callers, logged, summary.target, self.injected
        )
        for note, (first, *others) in self._pids_by_note.items():
            more = f", like {counted(len(others), 'other')}," if others else ""
            summary.notes.append(f"Process {first}{more} {note}.")
        if not self._logs:
            return
        for thread in (*summary.threads, *self.lists.threads):
            thread.name = self._thread_names.get((thread.pid, thread.tid), thread.name)
        self.lists.shapes = list(self._number.shape.numbers)
        finished = self._tables()
        self.commands, self.calls = finished["commands"], finished["calls"]
        self.lists.gpus = {label: uuid for uuid, (_, label) in self._number.gpus.items()}
        self.lists.texts = list(self._number.text.numbers)
        self.lists.metadata = [dict(pairs) for pairs in self._number.metadata.numbers]
        tables.write(self._folder, finished, self.lists)
        summary.has_trace, summary.trace_losses = True, dict(tally)
        summary.notes += notes.on_command_buffers(self._buffer_runs, self._buffered_launches)
        summary.call_notes += notes.on_failures(finished["calls"], self.lists)

    def _read(self, log: Log, summary: Summary, tree: Tree) -> None:
        context = self._context(log, summary)
        events, tids = log.take(Trace.EVENTS)
        if not (is_sound := _is_sound(context, events)).all():
            log.tally["damaged"] += int((~is_sound).sum())
            events, tids = events[is_sound], tids[is_sound]
        events["time"] -= context.start_ns
        kinds = events["kind"]
        stacks = Stacks(log, events, tree, tree.past_of(self._image(log)))
        stack_ids = stacks.split_names(events)
        handovers = Handovers(context, events, tids, stack_ids, stacks, tree)
        self._parts["handovers"].append(handovers.table())

        self._pauses.add_events(events, context.end_ns)
        if (
            context.off and log.totals.api == "opencl"
        ):  # Its calls may all have come at other times.
            self._callers.add(self._image(log))
        for row in np.flatnonzero(kinds == Kind.THREAD_NAME):
            named = self.lists.threads[context.thread(int(tids[row]))]
            self._thread_names[named.pid, named.tid] = log.text(int(events["name"][row]))
        self._parts["spans"] += spans.spans(context, events, tids)
        self._parts["counters"].append(spans.counters(context, events, tids))

        of_program: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for program, build in builds(context, events, tids):
            insort(of_program[program], (build.start_ns, len(self.lists.builds)))
            self.lists.builds.append(build)
        raw, _ = log.take(Trace.COMMANDS)
        gpus, of_commands = None, raw["correlation"]
        if vendor := gpu_log.vendor_of(log.totals.api, events, raw):
            call_rows = gpu_log.join(context, events, tids, raw)
            of_commands = np.append(stack_ids, 0)[call_rows]
        is_memory = np.isin(raw["purpose"], (Purpose.ALLOCATE, Purpose.RELEASE))

        def nodes_of(rows: Array, every: Array = raw) -> Array:
            times = every["enqueued"][rows]
            roots = handovers.roots(every["tid"][rows], times - context.start_ns)
            return stacks.nodes(of_commands[rows], times, roots)

        memory, of_memory = raw[is_memory], np.flatnonzero(is_memory)
        of_measured = np.flatnonzero(raw["purpose"] == Purpose.MEASURED)
        of_rest = np.flatnonzero(~is_memory & (raw["purpose"] != Purpose.MEASURED))
        if vendor:
            gpus = self._read_gpu_log(
                vendor, context, events, tids, raw[~is_memory] if len(memory) else raw
            )
            self._read_measured(
                vendor, context, events, raw[of_measured], of_commands[of_measured], gpus
            )
        if len(memory):
            made = allocations.table(context, memory, lambda rows: nodes_of(of_memory[rows]), gpus)
            self._parts["allocations"].append(made)
            self._parts["counters"] += allocations.counters(context, made)
        nodes = nodes_of(of_rest)
        raw = raw[of_rest] if len(of_rest) < len(raw) else raw
        if not vendor:
            runs = raw[(raw["purpose"] == Purpose.KERNEL) & (raw["dimensions"] == 0)]
            self._buffer_runs += len(runs)
            self._buffered_launches += int(runs["size"][:, 0].sum())
            timeless = commands.discard_placeholders(context, raw)
            summary.timeless_devices = sorted({*summary.timeless_devices, *timeless})
        self._parts["commands"].append(
            commands.commands(context, raw, nodes, of_commands[of_rest], of_program, gpus)
        )

        if len(rows := np.flatnonzero(kinds == Kind.CALL)):
            if not vendor:
                self._callers.add(self._image(log))
            # With drops, nobody knows which of the two is missing.
            if not (log.totals.dropped or vendor):
                times = events["time"][rows[events["type"][rows] == CallType.MAKES_COMMAND]]
                enqueued, seen = (
                    int((~within(context.off, each)).sum())
                    for each in (times, raw["enqueued"] - context.start_ns)
                )
                log.tally["unfinished"] += enqueued - seen
            roots = handovers.roots(tids[rows], events["time"][rows])
            self._parts["calls"].append(
                {
                    "name": context.texts(events["name"][rows]),
                    "thread": context.threads(tids[rows]),
                    "start": events["time"][rows],
                    "end": events["value"][rows] - context.start_ns,
                    "status": events["detail"][rows],
                    "node": _nodes_of_calls(context, stacks, events[rows], stack_ids[rows], roots),
                }
            )

    def _read_gpu_log(
        self, vendor: Vendor, context: Context, events: Array, tids: Array, raw: Array
    ) -> dict[int, int]:
        """Notes what a GPU's log lacks, and returns the labels of its devices."""
        totals, gpus = context.log.totals, gpu_log.devices(context, events)
        if not totals.dropped:
            gpu_log.count_unfinished(context, events, tids, raw)
        reader = gpu_log.reader(vendor)
        context.log.tally.update(reader.losses(events))
        for note in reader.notes(context, events, raw):
            self._pids_by_note[note].append(totals.pid)
        if sampled := gpu_log.sampled(vendor, context, events, gpus):
            self.sampled.append(sampled)
        return gpus

    def _read_measured(
        self,
        vendor: Vendor,
        context: Context,
        events: Array,
        raw: Array,
        stacks: Array,
        gpus: dict[int, int],
    ) -> None:
        reasons = list(vendor.metrics.of_kernels.reasons)
        self.lists.left_alone |= measured.left_alone(context, events, reasons)
        if len(raw):
            part = measured.table(context, events, raw, stacks, gpus, self._measured_launches)
            self._parts["measured"].append(part)
            self._measured_launches += len(raw)

    def _image(self, log: Log) -> Image:
        return self._history.image_at(log.totals.pid, log.totals.opened_ns)

    def _context(self, log: Log, summary: Summary) -> Context:
        pid, start_ns = log.totals.pid, summary.start_ns % _END_OF_TIME
        ended_ns = self._history.end_ns(self._image(log))
        end_ns = min(ended_ns or start_ns + summary.duration_ns, _END_OF_TIME)
        process = text(self._history.thread_name(pid, log.totals.opened_ns))
        labels = self._history.labels.of(self._image(log))

        @cache
        def thread(logged_tid: int) -> int:
            tid = log.tids.get(logged_tid, logged_tid)
            name = text(self._history.thread_name(tid, end_ns - 1)) or process
            self.lists.threads.append(Thread(pid, tid, process, name, labels))
            return len(self.lists.threads) - 1

        return Context(log, self._number, thread, start_ns, end_ns - start_ns, self._pauses.off())

    def _tables(self) -> dict[str, Columns]:
        found = {name: tables.joined(name, self._parts.pop(name)) for name in tables.SCHEMAS}
        if paused := self._pauses.of_scope(HOST_SCOPE):
            for name in ("calls", "spans"):
                found[name] = _taken(found[name], ~within(paused, found[name]["start"]))
        paused = self._pauses.of_scope(DEVICE_SCOPE)
        self.all_commands, found["commands"] = commands.completed(
            found["commands"], self.lists, paused
        )
        calls, named = found["calls"], found["spans"]
        found["calls"] = _taken(calls, np.lexsort((calls["end"] - calls["start"], calls["name"])))
        frames = np.flatnonzero((named["type"] == SpanType.FRAME) & ~named["is_open"])
        durations = named["end"][frames] - named["start"][frames]
        named["is_slow"][frames] = outliers(named["name"][frames], durations)
        return found


def _nodes_of_calls(
    context: Context, stacks: Stacks, calls: Array, stack_ids: Array, roots: Array
) -> Array:
    nodes = np.zeros(len(calls), np.uint32)
    rows = np.flatnonzero((stack_ids != 0) | (calls["type"] != CallType.PLAIN))
    nodes[rows] = stacks.nodes(stack_ids[rows], calls["time"][rows] + context.start_ns, roots[rows])
    return nodes


def _taken(table: Columns, rows: Array) -> Columns:
    return {name: column[rows] for name, column in table.items()}


def _is_sound(context: Context, events: Array) -> Array:
    kinds, types, times = events["kind"], events["type"], events["time"]
    is_sound = context.is_plausible(times) & (kinds >= min(Kind)) & (kinds <= max(Kind))
    has_ended = (events["value"] >= times) & context.is_plausible(events["value"])
    is_sound &= (kinds != Kind.CALL) | has_ended
    is_sound &= (kinds != Kind.COUNTER) | (types <= max(CounterType))
    is_sound &= ((kinds != Kind.BEGIN) & (kinds != Kind.INSTANT)) | (types < SpanType.METADATA)
    return is_sound
