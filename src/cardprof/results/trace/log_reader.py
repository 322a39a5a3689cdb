"""Turns one log's records into rows of the card's tables, a slice at a time."""

from collections import defaultdict

import numpy as np

from cardprof.common.vendors import Vendor
from cardprof.results.pauses import EVER_NS
from cardprof.results.trace import gpu_log, measured, records
from cardprof.results.trace.allocations import Allocations
from cardprof.results.trace.arrays import Array, translated, within
from cardprof.results.trace.builds import Builds
from cardprof.results.trace.commands import Commands
from cardprof.results.trace.context import Context
from cardprof.results.trace.gpu_calls import NumberedCalls
from cardprof.results.trace.records import (
    COMMAND,
    EVENT,
    CallType,
    CounterType,
    Kind,
    Purpose,
    SpanType,
)
from cardprof.results.trace.slices import Records
from cardprof.results.trace.spans import Annotations
from cardprof.results.trace.tables import Build, Columns

Parts = defaultdict[str, list[Columns]]  # Rows for each table.
_MOST_FAILURES = 100_000


class LogReader:
    """`builds` is the card's list, to which it adds the log's."""

    def __init__(self, context: Context, builds: list[Build]) -> None:
        self.context, self.log = context, context.log
        self.vendor: Vendor | None = None  # Whose API wrote the log.
        self.has_calls = False
        self.buffer_runs = self.buffered_launches = 0  # Of OpenCL's command buffers.
        self.gpus = gpu_log.Gpus(context)
        self._builds = Builds(context, builds)
        self.commands = Commands(context, self._builds)
        self._annotations, self._allocations = Annotations(context), Allocations(context)
        self._numbered = NumberedCalls(context)
        self._unfinished = 0  # The calls that make a command, less the commands.
        self._rare: list[tuple[Array, Array]] = []
        self._measured: list[tuple[Array, Array]] = []
        self._failed_calls, self._failed_commands = np.empty(0, EVENT), np.empty(0, COMMAND)

    def read_rare_events(self) -> Array:
        """Reads those that are new, and returns them. Their times count from the card's start."""
        events, tids = self._sound(*self.log.take_rare_events())
        self._rare.append((events, tids))
        self._builds.add(events, tids)
        self.gpus.add(events)
        return events

    def rare_events(self) -> tuple[Array, Array]:
        """Returns all that have been read, and the thread that wrote each."""
        none = records.of_threads([], EVENT)
        events, tids = map(np.concatenate, zip(none, *self._rare, strict=True))
        self._rare = [(events, tids)]
        return events, tids

    def read(self, some: Records, parts: Parts, is_last: bool) -> None:
        """Adds to `parts` the rows that are complete with these records."""
        context, events, tids, raw = self.context, some.events, some.tids, some.commands
        events, tids = self._sound(*_those(records.is_numerous(events), events, tids))
        if not (self.vendor or self.has_calls):
            api = self.log.totals.api
            evidence = events if api else np.concatenate([events, self.rare_events()[0]])
            self.vendor = gpu_log.vendor_of(api, evidence, raw)
        self._builds.advance(EVER_NS if is_last else some.seen_ns - context.start_ns)

        until_ns, is_call = some.complete_ns - context.start_ns, events["kind"] == Kind.CALL
        spans, counters = self._annotations.read(*_those(~is_call, events, tids), until_ns, is_last)
        parts["spans"] += spans
        parts["counters"] += counters
        if is_call.any():
            parts["calls"].append(self._calls(*_those(is_call, events, tids)))
        self._read_commands(raw, parts, is_last)
        if is_last or not self.vendor:  # A vendor's API reports memory in no order, but seldom.
            allocations, counters = self._allocations.take(until_ns, is_last)
            parts["allocations"] += allocations
            parts["counters"] += counters

    def count_unfinished(self) -> None:
        """Tallies the calls whose commands are missing. The last slice must have been read."""
        if self.vendor:
            self._numbered.finish(self.rare_events()[0])
        elif not self.log.totals.dropped:  # Nobody knows whether a call or its command is missing.
            self.log.tally["unfinished"] += max(self._unfinished, 0)

    def problems(self) -> tuple[Array, Array]:
        """Returns the events and the commands from which a vendor can tell what went wrong."""
        return np.concatenate([self.rare_events()[0], self._failed_calls]), self._failed_commands

    def measured(self, first: int) -> tuple[list[Columns], int]:
        """Returns the rows of the measured launches, numbered from `first` on, and their count."""
        if not self._measured:
            return [], 0
        raw, stacks = map(np.concatenate, zip(*self._measured, strict=True))
        events = self.rare_events()[0]
        return [measured.table(self.context, events, raw, stacks, self.gpus, first)], len(raw)

    def _calls(self, calls: Array, tids: Array) -> Columns:
        context, self.has_calls = self.context, True
        has_stack, types, starts = calls["has_stack"] != 0, calls["type"], calls["time"].copy()
        ids = np.where(has_stack, calls["name"], 0)
        calls["name"][has_stack] = translated(ids[has_stack], self.log.name_of_stack)
        if self.vendor:
            self._numbered.add(calls, tids, ids)
            self._failed_calls = _with_more(self._failed_calls, calls[calls["detail"] < 0])
        else:
            self._unfinished += self._count_traced(starts[types == CallType.MAKES_COMMAND])
        stacks, needs_stack = np.zeros(len(calls), np.uint32), has_stack | (types != CallType.PLAIN)
        stacks[needs_stack] = context.stacks(ids[needs_stack])
        return {
            "name": context.texts(calls["name"]),
            "thread": context.threads(tids),
            "start": starts,
            "end": calls["value"] - context.start_ns,
            "status": calls["detail"].copy(),
            "stack": stacks,
        }

    def _read_commands(self, raw: Array, parts: Parts, is_last: bool) -> None:
        gpus, stacks = None, raw["correlation"]
        if self.vendor:
            gpus, (raw, stacks) = self.gpus, self._numbered.join(raw, is_last)
        is_memory, is_measured = records.is_of_memory(raw), raw["purpose"] == Purpose.MEASURED
        if is_memory.any():
            self._allocations.add(*_those(is_memory, raw, stacks), gpus)
        if self.vendor and is_measured.any():
            self._measured.append(_those(is_measured, raw, stacks))
        raw, stacks = _those(~(is_memory | is_measured), raw, stacks)
        if not len(raw):
            return
        if self.vendor:
            self._failed_commands = _with_more(self._failed_commands, raw[raw["status"] != 0])
        else:
            self._unfinished -= self._count_traced(raw["enqueued"] - self.context.start_ns)
            runs = raw[(raw["purpose"] == Purpose.KERNEL) & (raw["dimensions"] == 0)]
            self.buffer_runs += len(runs)
            self.buffered_launches += int(runs["size"][:, 0].sum())
        parts["commands"].append(self.commands.table(raw, stacks, gpus))

    def _count_traced(self, times: Array) -> int:
        return len(times) - int(within(self.context.off, times).sum())

    def _sound(self, events: Array, tids: Array) -> tuple[Array, Array]:
        """Returns the events that can be true, with their times from the card's start on."""
        context, kinds, types = self.context, events["kind"].copy(), events["type"].copy()
        times, values = events["time"].copy(), events["value"].copy()
        is_sound = context.is_plausible(times) & (kinds >= min(Kind)) & (kinds <= max(Kind))
        is_sound &= (kinds != Kind.CALL) | ((values >= times) & context.is_plausible(values))
        is_sound &= (kinds != Kind.COUNTER) | (types <= max(CounterType))
        is_sound &= ((kinds != Kind.BEGIN) & (kinds != Kind.INSTANT)) | (types < SpanType.METADATA)
        events["time"] = times - context.start_ns
        self.log.tally["damaged"] += int((~is_sound).sum())
        return _those(is_sound, events, tids)


def _those(is_wanted: Array, some: Array, beside: Array) -> tuple[Array, Array]:
    """Returns the wanted records, and what stands beside each. It is quicker than indexing."""
    return (some, beside) if is_wanted.all() else (some.compress(is_wanted), beside[is_wanted])


def _with_more(failures: Array, more: Array) -> Array:
    return np.concatenate([failures, more[: _MOST_FAILURES - len(failures)]])
