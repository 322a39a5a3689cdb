"""Works out which times are left out, from the program's wishes and the agent's switch.

The agent switches off a little after the program asks for it, so a *pause* is longer than the time
in which the recording was *off*. Times count from the start of the result.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from cardprof.results.index.summary import Summary
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.records import Kind

if TYPE_CHECKING:  # Every table imports this file, and protobuf is slow to import.
    from cardprof.proto.raw_pb2 import Header, Switch

Spans = list[tuple[int, int]]  # In order, and apart.
EVER_NS = 1 << 62


def joined(*spans: Iterable[tuple[int, int]]) -> Spans:
    """Returns the time that any of these spans covers."""
    found: Spans = []
    for start, end in sorted(span for each in spans for span in each):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], end)
        elif start < end:
            found.append((start, end))
    return found


def between(spans: Spans, first_ns: int = -EVER_NS, end_ns: int = EVER_NS) -> Spans:
    """Returns the time from `first_ns` to `end_ns` that none of the spans covers."""
    edges = [first_ns, *(min(max(edge, first_ns), end_ns) for span in spans for edge in span)]
    return [(a, b) for a, b in zip(edges[::2], [*edges[1::2], end_ns], strict=True) if a < b]


def as_arrays(spans: Spans) -> tuple[Array, Array]:
    """Returns the starts and the ends."""
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    return starts, ends


def _open_spans(edges: Array, end_ns: int) -> Spans:
    """Returns when more of these events, whose type says which they are, had begun than ended."""
    spans, depth, began_ns = [], 0, 0
    for time_ns, is_begin in sorted(edges[["time", "type"]].tolist(), key=lambda edge: edge[0]):
        began_ns = began_ns if depth else time_ns
        depth = max(depth + (1 if is_begin else -1), 0)
        if not depth:
            spans.append((began_ns, time_ns))
    return [*spans, (began_ns, end_ns)] if depth else spans


class Pauses:
    """Gathers one card's switches, ITT controls and capture ranges."""

    def __init__(self, summary: Summary) -> None:
        from cardprof.proto.raw_pb2 import Header

        self._summary, self._header = summary, Header()
        self._edges: list[int] = []  # At which the agent switched on, off, on and so on.
        self._controls: list[tuple[int, int, int]] = []
        self._range_edges: dict[int, list[Array]] = defaultdict(list)  # By stream.
        self._ranges: Spans = []
        self._measuring: Spans = []  # When gpu-kernels slowed the program.
        self._end_ns = EVER_NS

    def start(self, header: "Header") -> None:
        self._header = header
        self._edges = [] if header.starts_off else [-EVER_NS]

    def add_switch(self, switch: "Switch") -> None:
        """The first to switch on moves the result's start, which no data has been placed by yet."""
        summary, time_ns = self._summary, switch.time_ns % EVER_NS
        if switch.is_on == len(self._edges) % 2 or time_ns < summary.start_ns:
            return
        if not self._edges:
            summary.start_ns = time_ns
        self._edges.append(max([time_ns - summary.start_ns, *self._edges[-1:]]))

    def add_events(self, events: Array, stream: int) -> None:
        """Takes more of one log's rare events. Call `end_ranges` before asking for the pauses."""
        controls = events[np.isin(events["kind"], (Kind.PAUSE, Kind.RESUME, Kind.DETACH))]
        self._controls += controls[["time", "kind", "type"]].tolist()
        if len(edges := events[np.isin(events["kind"], (Kind.CAPTURE, Kind.MEASURING))]):
            self._range_edges[stream].append(edges)

    def end_ranges(self, end_ns_of: Callable[[int], int]) -> None:
        """Pairs the ranges' edges so far. One that is open lasts until the end of its stream."""
        self._ranges, self._measuring = [], []
        for stream, parts in self._range_edges.items():
            edges, end_ns = np.concatenate(parts), end_ns_of(stream)
            self._ranges += _open_spans(edges[edges["kind"] == Kind.CAPTURE], end_ns)
            self._measuring += _open_spans(edges[edges["kind"] == Kind.MEASURING], end_ns)

    def off(self) -> Spans:
        """Returns when the recording was off, which includes before and after a running process."""
        edges = [*self._edges, self._end_ns]
        return between(list(zip(edges[::2], edges[1::2], strict=False)))

    @property
    def is_attached(self) -> bool:
        return self._header.target not in (self._header.LAUNCH, self._header.IMPORT)

    def of_scope(self, scope: int) -> Spans:
        """Returns the pauses of the host's side or of the devices'."""
        outside = between(joined(self._ranges)) if self._header.capture_range else []
        return joined(self.off(), outside, self._of_itt(scope), self._measuring)

    def _of_itt(self, scope: int) -> Spans:
        """Any process's call acts on the whole card."""
        edges = [-EVER_NS] if self._header.starts_paused else []
        for time_ns, kind, scopes in sorted(self._controls):
            if scopes & scope and (kind != Kind.RESUME) != len(edges) % 2:
                edges.append(time_ns)
            if kind == Kind.DETACH:
                break
        return list(zip(edges[::2], [*edges[1::2], EVER_NS], strict=False))

    def end_with_recording(self, has_end: bool) -> None:
        """Ends the result at the last switch, if that turned the recording off."""
        if has_end and self.is_attached:
            self._end_ns = self._summary.duration_ns
        if self._edges and not len(self._edges) % 2:
            self._summary.duration_ns = self._edges[-1]

    def describe(self, host_scope: int) -> None:
        """Fills in the summary. All logs must have been added."""
        summary, header = self._summary, self._header
        summary.off, summary.paused = (
            between(between(spans, 0, summary.duration_ns), 0, summary.duration_ns)
            for spans in (self.off(), self.of_scope(host_scope))
        )
        summary.measuring_ns = sum(end - start for start, end in joined(self._measuring))
        summary.capture_range = header.capture_range.decode(errors="replace")
        if header.delay_s or header.capture_range or header.starts_paused:
            summary.skipped_ns = summary.start_ns - header.start_ns
        summary.notes += self._why_nothing()

    def _why_nothing(self) -> list[str]:
        header, name = self._header, self._summary.capture_range
        has_resumed = any(kind == Kind.RESUME for _, kind, _ in self._controls)
        if header.starts_paused and not has_resumed:
            return ["The session started paused, and nothing called __itt_resume."]
        if name and not self._ranges:
            missing = (
                "called cudaProfilerStart after starting CUDA"
                if name.lower() == "cuda"
                else f"began an NVTX range or an ITT task called {name}"
            )
            who = "no prepared process" if self.is_attached else "the program never"
            return [f"Nothing was recorded, because {who} {missing}, or `cardprof.capture()`."]
        if header.delay_s and not self._edges:
            what = "began no capture range after" if name else "ended before"
            return [f"Nothing was recorded, because the session {what} its --delay."]
        return []
