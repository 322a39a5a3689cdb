"""Perfetto's trace: samples, API calls, device queues, tasks, frames and counters over time."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cardprof.analysis.notes.samples import noun_of
from cardprof.analysis.profile.frames import SampleStacks, paths
from cardprof.analysis.select import span_labels
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.select.spans import to_session_ns
from cardprof.analysis.select.thread_keys import titled
from cardprof.analysis.timeline import tracks
from cardprof.analysis.trace import trace_rows
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common.errors import CardprofError
from cardprof.common.text import counted, printable
from cardprof.formats import output, wire
from cardprof.proto import perfetto_pb2 as pb
from cardprof.proto.perfetto_pb2 import TracePacket, TrackDescriptor, TrackEvent
from cardprof.results.index.rows import UNKNOWN_CPU
from cardprof.results.index.summary import Thread
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.records import SpanType

MAX_SAMPLES = 200_000_000
_PIDS_PER_CARD = 10_000_000  # More than Linux has, so that two cards' processes stay apart.
_UTILISATION_STEPS = 2000
_USES_INTERNED_DATA = TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
_BATCH, _STACK_BATCH = 1 << 16, 1024


def _batches(count: int) -> Iterator[slice]:
    return (slice(first, first + _BATCH) for first in range(0, count, _BATCH))


def _lanes(starts: Array, ends: Array) -> Array:
    """Returns a lane for each slice, so that slices overlap only where they nest, in lane 0.

    The slices must be in order of their start, the longer first.
    """
    lanes = np.zeros(len(starts), np.int64)
    if (starts[1:] >= ends[:-1]).all():
        return lanes
    nested: list[int] = []
    others: list[tuple[int, int]] = []  # When each further lane is free again.
    for row, (start, end) in enumerate(zip(map(int, starts), map(int, ends), strict=True)):
        while nested and nested[-1] <= start:
            nested.pop()
        if not nested or end <= nested[-1]:
            nested.append(end)
        else:
            lane = heapq.heappop(others)[1] if others and others[0][0] <= start else len(others) + 1
            heapq.heappush(others, (end, lane))
            lanes[row] = lane
    return lanes


class _CardWriter:
    """Writes the packets of one card, as a packet sequence of their own."""

    def __init__(
        self, file: BinaryIO, card: Card, number: int, event: str, shown: dict[str, str]
    ) -> None:
        self._shown = shown
        self._file, self._card, self._sequence = file, card, number + 1
        self._first_pid = number * _PIDS_PER_CARD
        self._prefix = f"{card.entry.name}: " if len(card.result.cards) > 1 else ""
        self._ids = itertools.count(self._sequence << 32)
        self._tracks: dict[object, int] = {}
        first = TracePacket(sequence_flags=TracePacket.SEQ_INCREMENTAL_STATE_CLEARED)
        first.trace_packet_defaults.perf_sample_defaults.timebase.name = event
        for id_, text in enumerate(card.index.trace.lists.texts, 1):
            first.interned_data.event_names.add(iid=id_, name=shown.get(text, text))
        self._put(first)

    def samples(self, samples: Samples, inline: bool) -> None:
        stacks = SampleStacks.of(samples, inline)
        self._define(stacks)
        known, threads = samples.card.index.summary.threads, samples.column("thread")
        for number in np.flatnonzero(np.bincount(threads)).tolist():
            self._thread(known[number])
        pids = np.array([thread.pid + self._first_pid for thread in known])
        tids = np.array([thread.tid + self._first_pid for thread in known])
        times, counts, periods, cpus = map(samples.column, ("time", "count", "period", "cpu"))
        cpus = np.where(cpus == UNKNOWN_CPU, 0, cpus)
        totals = np.zeros(len(cpus), np.uint64)
        for rows in groups(cpus):
            totals[rows] = np.cumsum(periods[rows])
        # Perfetto has no weights, so a row that stands for several samples is written that often.
        passed = np.cumsum(counts, dtype=np.int64)
        for part in _batches(total := int(passed[-1]) if len(passed) else 0):
            rows = np.searchsorted(passed, np.arange(part.start, min(part.stop, total)), "right")
            thread = threads[rows]
            fields = {
                "pid": pids[thread],
                "tid": tids[thread],
                "callstack_iid": stacks.leaves[rows],
            }
            sample = wire.messages(
                pb.PerfSample, cpu=cpus[rows], timebase_count=totals[rows], **fields
            )
            self._put_many(to_session_ns(self._card, times[rows]), perf_sample=sample)

    def commands(self, traced: Traced) -> None:
        def track(row: int) -> tuple[int, str]:
            device, thread = traced.lists.texts[devices[row]], traced.lists.threads[threads[row]]
            return self._process(thread), f"{device} queue {queues[row]}"

        threads, devices, queues = traced["thread"], traced["device"], traced["queue"]
        delays = traced["start"] - traced["queued"]
        owners = (self._pids(traced), devices, queues)
        self._slices(traced, owners, track, queue_delay_ns=delays, bytes=traced["bytes"])

    def calls(self, traced: Traced) -> None:
        def track(row: int) -> tuple[int, str]:
            return self._thread(traced.lists.threads[threads[row]]), "API calls"

        threads = traced["thread"]
        self._slices(traced, (threads,), track, status=traced["status"])

    def spans(self, traced: Traced) -> None:
        def track(row: int) -> tuple[int, str]:
            thread = traced.lists.threads[threads[row]]
            if is_frame[row]:
                return self._process(thread), f"Frames of {traced.lists.texts[domains[row]]}"
            return self._thread(thread), "Tasks"

        threads, domains = traced["thread"], traced["domain"]
        is_frame = traced["type"] == SpanType.FRAME
        owners = (self._pids(traced), is_frame, np.where(is_frame, domains, threads))
        self._slices(traced, owners, track)

    def counter(self, name: str, time_ns: int, value: float) -> None:
        track = self._track(
            name, TrackDescriptor(name=self._prefix + name, counter=pb.CounterDescriptor())
        )
        event = TrackEvent(
            type=TrackEvent.TYPE_COUNTER, track_uuid=track, double_counter_value=value
        )
        self._put(TracePacket(timestamp=max(time_ns, 0), track_event=event))

    def notes(self, notes: list[str]) -> None:
        """Writes each note as an instant at the start of the trace."""
        for note in notes:
            track = self._track(self.notes, TrackDescriptor(name="cardprof's notes"))
            name = next(self._ids)
            event = TrackEvent(type=TrackEvent.TYPE_INSTANT, track_uuid=track, name_iid=name)
            packet = TracePacket(timestamp=0, sequence_flags=_USES_INTERNED_DATA, track_event=event)
            packet.interned_data.event_names.add(iid=name, name=printable(note))
            self._put(packet)

    def _define(self, stacks: SampleStacks) -> None:
        """Writes the frames and call stacks that the samples refer to by number."""
        names = pb.InternedData(build_ids=[pb.InternedString(iid=1, str=b"")])
        modules: dict[str, int] = {}
        for id_, frame in enumerate(stacks.frames, 1):
            if frame.module not in modules:
                number = modules[frame.module] = len(modules) + 1
                names.mapping_paths.add(iid=number, str=frame.module.encode())
                names.mappings.add(iid=number, build_id=1, path_string_ids=[number])
            names.function_names.add(iid=id_, str=frame.name_in(self._shown).encode())
            names.frames.add(iid=id_, function_name_id=id_, mapping_id=modules[frame.module])
        self._put(TracePacket(sequence_flags=_USES_INTERNED_DATA, interned_data=names))
        leaves = stacks.distinct
        entries = zip(map(int, leaves), paths(stacks.tree, leaves, 1), strict=True)
        while batch := list(itertools.islice(entries, _STACK_BATCH)):
            packet = TracePacket(sequence_flags=_USES_INTERNED_DATA)
            for leaf, frames in batch:
                packet.interned_data.callstacks.add(iid=leaf, frame_ids=frames)
            self._put(packet)

    def _slices(
        self,
        traced: Traced,
        owners: tuple[Array, ...],
        track_of: Callable[[int], tuple[int, str]],
        **arguments: Array,
    ) -> None:
        """Writes each row as a slice.

        Rows with equal `owners` share a track, whose parent and name `track_of` gives.
        """
        starts = traced.session_ns(traced["start"]).clip(0)
        ends, names = np.maximum(traced.session_ns(traced["end"]), starts), traced["name"]
        order = np.lexsort((-ends, starts, *owners))
        edges = np.flatnonzero(np.logical_or.reduce([np.diff(ids[order]) != 0 for ids in owners]))
        for rows in np.split(order, edges + 1) if len(order) else ():
            (parent, name), lanes = track_of(rows[0]), _lanes(starts[rows], ends[rows])
            track = TrackDescriptor(parent_uuid=parent, name=name)
            ids = np.array([self._track(object(), track) for _ in range(lanes.max() + 1)])[lanes]
            lasts = ends[rows] > starts[rows]
            # Perfetto sorts by time and keeps the order of equal times, so the ends go first.
            for part in _batches(len(closed := np.flatnonzero(lasts))):
                event = wire.messages(
                    TrackEvent, type=TrackEvent.TYPE_SLICE_END, track_uuid=ids[closed[part]]
                )
                self._put_many(ends[rows[closed[part]]], track_event=event)
            for part in _batches(len(rows)):
                listed = [
                    wire.messages(
                        pb.DebugAnnotation,
                        pb.DebugAnnotation(name=key),
                        int_value=column[rows[part]],
                    )
                    for key, column in arguments.items()
                ]
                kinds = np.where(lasts[part], TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_INSTANT)
                fields = {"type": kinds, "track_uuid": ids[part], "name_iid": names[rows[part]] + 1}
                event = wire.messages(TrackEvent, debug_annotations=listed, **fields)
                self._put_many(starts[rows[part]], track_event=event)

    @staticmethod
    def _pids(traced: Traced) -> Array:
        pids = np.array([thread.pid for thread in traced.lists.threads], np.int64)
        return pids[traced["thread"]]

    def _process(self, thread: Thread) -> int:
        process = pb.ProcessDescriptor(
            pid=self._pid(thread), process_name=self._prefix + titled(thread)
        )
        return self._track((thread.pid, thread.process), TrackDescriptor(process=process))

    def _thread(self, thread: Thread) -> int:
        self._process(thread)
        described = pb.ThreadDescriptor(
            pid=self._pid(thread), tid=thread.tid + self._first_pid, thread_name=thread.name
        )
        return self._track((thread.pid, thread.tid, thread.name), TrackDescriptor(thread=described))

    def _pid(self, thread: Thread) -> int:
        """Returns a pid as Perfetto's signed number. perf gives -1 for a task that has gone."""
        return (thread.pid + self._first_pid + 2**31) % 2**32 - 2**31

    def _track(self, key: object, track: TrackDescriptor) -> int:
        if key not in self._tracks:
            track.uuid = self._tracks[key] = next(self._ids)
            self._put(TracePacket(track_descriptor=track))
        return self._tracks[key]

    def _put(self, packet: TracePacket) -> None:
        packet.trusted_packet_sequence_id = self._sequence
        self._file.write(pb.Trace(packet=[packet]).SerializeToString())

    def _put_many(self, times_ns: Array, **content: Any) -> None:
        shared = TracePacket(
            trusted_packet_sequence_id=self._sequence, sequence_flags=_USES_INTERNED_DATA
        )
        packets = wire.messages(TracePacket, shared, timestamp=times_ns.clip(0), **content)
        self._file.write(wire.messages(pb.Trace, packet=packets).joined())


def _counter_values(result: Result, selection: Selection) -> Iterator[tuple[str, str, int, float]]:
    """Yields the card, the name, the time and the value of each reading of a counter.

    Counters belong to whole cards, so only the filters by card and by time apply.
    """
    whole = Selection({"card": selection.patterns.get("card", ["*"])}, selection.time_ns)
    for row in tracks.views("counters")["time"](result, whole, None).rows:
        name, value = row["name"], row["value"]
        if "per_second" in row:
            name, value = f"{name} a second", row["per_second"]
        if value is not None:
            yield row["card"], name, row["start_ns"], value
    longest_ns = max((card.index.summary.duration_ns for card in result.cards), default=0)
    step_ns = max(longest_ns // _UTILISATION_STEPS, 1000)
    for row in tracks.views("utilisation")["time"](result, whole, step_ns).rows:
        yield row["card"], "Busy cores", row["start_ns"], row["busy_cores"]


def write(result: Result, selection: Selection, path: Path) -> list[str]:
    selected = select(result, selection)
    if selected.count > MAX_SAMPLES:
        raise CardprofError(
            f"{counted(selected.count, noun_of(selected))} are over Perfetto's limit of "
            f"{MAX_SAMPLES:,}; narrow the export with --time, or use pprof"
        )

    def traced(table: str, labellers: dict[str, trace_rows.Labeller]) -> list[Traced]:
        return trace_rows.select(
            result, selection, lambda c: c.index.trace.table(table), labellers
        )[0]

    by_frame = span_labels.as_frames
    commands = traced("commands", {"kernel": trace_rows.by_name, "frame": by_frame})
    calls, spans = traced("calls", {}), traced("spans", {"task": by_frame, "frame": by_frame})
    notes = output.notes_on(result, selection, selected)
    if selected.derived:
        notes.insert(
            -1,
            f"Perfetto's flame graph counts each {selected.derived.noun} once, however long it is. "
            "pprof, speedscope and folded weigh them by time.",
        )
    with output.created(path) as file:
        writers, shown = {}, output.shown_names(result, selection)
        for number, card in enumerate(result.cards):
            writer = _CardWriter(file, card, number, selected.event, shown)
            writers[card.entry.name] = writer
            for samples in (samples for samples in selected.cards if samples.card.whole is card):
                writer.samples(samples, selection.inline)
            if number == 0:
                writer.notes(notes[:-1])
            writer.commands(commands[number])
            writer.calls(calls[number])
            writer.spans(spans[number])
        for card_name, name, time_ns, value in _counter_values(result, selection):
            writers[card_name].counter(name, time_ns, value)
    return notes
