"""Indexes what a session measured beside its samples: counts, context switches and the card."""

import ctypes
import math
from pathlib import Path

import numpy as np

from cardprof.common.perf_abi import SOFTWARE_EVENTS, Attributes, EventType, Flag
from cardprof.common.text import text
from cardprof.proto import raw_pb2
from cardprof.proto.raw_pb2 import Counts, Event, Header, Losses
from cardprof.results.decode import native
from cardprof.results.index.seal import Checksums
from cardprof.results.index.summary import (
    Context,
    CounterSummary,
    EventSummary,
    Summary,
    Total,
)

# Events are enabled and read one after the other, so their times never quite agree.
_ALL_THE_TIME = 0.995
_BUFFERED_BYTES = 1 << 20
_CLOCKS = (SOFTWARE_EVENTS.index("cpu-clock"), SOFTWARE_EVENTS.index("task-clock"))


class Measures:
    def __init__(self, folder: Path, summary: Summary, checksums: Checksums) -> None:
        self._folder, self._summary, self._checksums = folder, summary, checksums
        self._turns = bytearray()
        self._lost_switches = ctypes.c_uint64()
        for name in ("turns", "counts"):
            (folder / name).touch()

    def start(self, header: Header) -> None:
        """Lists the session's events in the summary."""
        summary = self._summary
        summary.events = [_event_summary(event) for event in header.events]
        summary.counters = [
            CounterSummary(e.name, e.unit, e.scale if 0 < e.scale < math.inf else 1)
            for e in header.counted
        ]
        summary.has_switches, summary.samples_cpus = header.has_switches, header.samples_cpus
        summary.analysis = header.analysis.SerializeToString()

    def add_switches(self, cpu: int, data: bytes) -> None:
        """Takes the next bytes of one CPU's ring of context switches."""
        turns = np.empty(len(data) // native.SMALLEST_SWITCH, native.TURN)
        outputs = turns.ctypes.data, ctypes.byref(self._lost_switches)
        count = native.switches(data, len(data), cpu, self._summary.start_ns, *outputs)
        self._turns += turns[:count].tobytes()
        if len(self._turns) >= _BUFFERED_BYTES:
            self._write_turns()

    def _write_turns(self) -> None:
        self._checksums.append(self._folder / "turns", self._turns)
        self._turns.clear()

    def add_counts(self, counts: Counts) -> None:
        """Takes the events' totals so far. Those of counted events also go into a time series."""
        summary = self._summary
        for event, count in zip(summary.events, counts.sampled, strict=False):
            event.total = _total(count, 1)
        if counts.user_ns or counts.system_ns:
            summary.user_ns, summary.system_ns = counts.user_ns, counts.system_ns
        if summary.counters and len(counts.counted) == len(summary.counters):
            row = [counts.time_ns - summary.start_ns]
            for counter, count in zip(summary.counters, counts.counted, strict=True):
                counter.total = _total(count, counter.scale)
                row += count.value, count.enabled_ns, count.running_ns
            with open(self._folder / "counts", "ab") as file:
                file.write(np.array(row, "<f8").tobytes())

    def add_context(self, context: raw_pb2.Context) -> None:
        """Takes a description of the card and its other work, which replaces the one before."""
        fields = {name: getattr(context, name) for name in Context.__struct_fields__}
        fields["others"] = [(text(o.name), o.pid, o.cpu_ns) for o in context.others]
        self._summary.context = Context(**fields)

    def finish(self, losses: Losses) -> None:
        self._write_turns()
        self._summary.lost_switches = max(self._lost_switches.value, losses.switches)


def _event_summary(event: Event) -> EventSummary:
    attributes = Attributes.parse(event.attributes)
    is_software, rate = attributes.type == EventType.SOFTWARE, attributes.period_or_frequency
    frequency, period = (rate, 0) if attributes.flags & Flag.FREQ else (0, rate)
    is_switch = is_software and attributes.config == SOFTWARE_EVENTS.index("context-switches")
    is_time = is_software and attributes.config in _CLOCKS
    return EventSummary(
        event.name,
        is_time=is_time,
        counts_more=is_time and bool(attributes.flags & (Flag.EXCLUDE_USER | Flag.EXCLUDE_KERNEL)),
        is_only_linux=bool(attributes.flags & Flag.EXCLUDE_USER),
        is_cycles=attributes.is_cycles,
        frequency_hz=frequency,
        period=period,
        is_waits=is_switch and period == 1,
    )


def _total(count: Counts.Count, scale: float) -> Total:
    """Returns an event's total, scaled up if it had a counter for only a part of the time."""
    if count.running_ns >= _ALL_THE_TIME * count.enabled_ns:
        return Total(float(count.value * scale), 1.0)
    share = count.running_ns / count.enabled_ns
    return Total(float(round(count.value / share) * scale) if share else 0.0, share)
