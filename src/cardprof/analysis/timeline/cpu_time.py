"""When each thread was on a CPU, from a card's context switches."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis.select.selection import Selection, matches
from cardprof.analysis.select.spans import to_session_ns
from cardprof.analysis.select.thread_keys import THREAD_KEYS
from cardprof.results import pauses
from cardprof.results.decode import native
from cardprof.results.index.rows import UNKNOWN_CPU
from cardprof.results.index.summary import Thread
from cardprof.results.result import Card
from cardprof.results.waits.intervals import Intervals, overlaps

FILTERS = ("card", *THREAD_KEYS, "cpu")
Times = NDArray[np.int64]
_NOBODY = (0, 0xFFFFFFFF)  # The idle task, and a thread that has already given up its id.
# A turn on a CPU, and how it ended.
_RUN = np.dtype([("start", "<i8"), ("end", "<i8"), ("tid", "<u4"), ("cpu", "<u2"), ("kind", "<u2")])


@dataclass
class CpuTime:
    """The runs of one card's selected threads, and the window of time to look at.

    Times are the session's. Runs are not cut to the window.
    """

    card: Card
    runs: NDArray[np.void]
    first_ns: int
    last_ns: int
    cpus: int  # How many the chosen threads could have kept busy.

    @cached_property
    def _threads(self) -> dict[int, Thread]:
        return {thread.tid: thread for thread in self.card.index.tasks}

    def thread(self, tid: int) -> Thread:
        return self._threads.get(tid) or Thread(tid, tid, "[unknown]", "[unknown]")

    def clipped(self, times: Times) -> Times:
        return np.clip(times, self.first_ns, self.last_ns)

    @cached_property
    def levels(self) -> tuple[Times, Times]:
        """From times[n] to times[n + 1], levels[n] CPUs were busy. They cover the window."""
        starts, ends = self.clipped(self.runs["start"]), self.clipped(self.runs["end"])
        edges = self.clipped(self._pause_edges)
        times = np.concatenate([[self.first_ns], starts, ends, edges, [self.last_ns]])
        steps = np.repeat([0, 1, -1, 0], [1, len(starts), len(ends), len(edges) + 1])
        order = np.argsort(times, kind="stable")
        return times[order], np.cumsum(steps[order])[:-1]

    @cached_property
    def _pause_edges(self) -> Times:
        return to_session_ns(self.card, np.array(self.card.index.summary.paused, np.int64).ravel())

    def recorded_ns_until(self, moments: Times) -> Times:
        """Returns the time up to each moment that lies in no pause. Only differences mean much."""
        if not len(edges := self._pause_edges):
            return moments
        paused_ns = np.cumsum(np.diff(edges, prepend=edges[0]) * (np.arange(len(edges)) % 2))
        return np.asarray(moments - np.rint(np.interp(moments, edges, paused_ns)).astype(np.int64))

    @property
    def length_ns(self) -> int:
        """The window's time that lies in no pause."""
        return int(np.diff(self.recorded_ns_until(np.array([self.first_ns, self.last_ns])))[0])

    def busy_ns_until(self, moments: Times) -> NDArray[np.float64]:
        """Returns the CPU time that was used from the window's start to each moment."""
        times, levels = self.levels
        sums = np.concatenate([[0], np.cumsum(np.diff(times) * levels)])
        return np.asarray(np.interp(moments, times, sums))


def of_card(card: Card, selection: Selection) -> CpuTime:
    summary = card.index.summary
    runs = _runs(card)
    window = [0, summary.duration_ns]
    if len(runs) and summary.target == "launch":  # Its session is a little longer than its life.
        window = [runs["start"].min(), runs["end"].max()]
    first_ns, last_ns = to_session_ns(card, np.array(window)).tolist()
    for bound in ("start", "end"):
        runs[bound] = to_session_ns(card, runs[bound])
    if selection.time_ns:
        first_ns = round(min(max(first_ns, selection.time_ns[0]), last_ns))
        last_ns = round(min(last_ns, selection.time_ns[1]))
    allowed = summary.context.allowed_cpus if summary.context and summary.target != "all" else 0
    cpus = max(allowed or summary.cpus, int(np.count_nonzero(np.bincount(runs["cpu"]))), 1)
    usage = CpuTime(card, runs, first_ns, max(first_ns, last_ns), cpus)
    for key, patterns in selection.patterns.items():
        if key in FILTERS[1:]:
            column = usage.runs["cpu" if key == "cpu" else "tid"]
            known = range(summary.cpus) if key == "cpu" else np.unique(column).tolist()
            kept = [n for n in known if matches(key, _values(usage, key, n), patterns)]
            usage.runs = usage.runs[np.isin(column, kept)]
            usage.cpus = max(len(kept), 1) if key == "cpu" else usage.cpus
    return usage


def _values(usage: CpuTime, key: str, number: int) -> tuple[Any, ...]:
    if key == "cpu":
        return (number,)
    return THREAD_KEYS[key].read(usage.thread(number))


def _runs(card: Card) -> NDArray[np.void]:
    """Returns all runs, without their parts in pauses."""
    summary, turns = card.index.summary, card.index.turns
    if not summary.paused:
        return _runs_between(card, turns, 0, summary.duration_ns)
    turns = turns[np.argsort(turns["time"], kind="stable")]
    found = [np.empty(0, _RUN)]
    for bounds in pauses.between(summary.off, 0, summary.duration_ns):
        found.append(
            _runs_between(card, turns[slice(*turns["time"].searchsorted(bounds))], *bounds)
        )
    runs = np.concatenate(found)
    recorded = Intervals(*pauses.as_arrays(pauses.between(summary.paused)))
    parts, rows, _ = overlaps(Intervals(runs["start"], runs["end"]), recorded)
    runs = runs[rows]
    runs["kind"][parts.ends < runs["end"]] = native.BEGAN
    runs["start"], runs["end"] = parts
    return runs


def _runs_between(
    card: Card, turns: NDArray[np.void], first_ns: int, end_ns: int
) -> NDArray[np.void]:
    """Returns the runs of a time in which the recording was on.

    Each CPU's record says who runs until its next one. A gap of lost records counts as idle.
    """
    summary = card.index.summary
    turns = turns.take(np.argsort(turns["cpu"], kind="stable"))
    is_last = np.append(turns["cpu"][1:] != turns["cpu"][:-1], True)[: len(turns)]
    next_kinds = np.where(is_last, native.BEGAN, np.roll(turns["kind"], -1))
    rows = np.flatnonzero((turns["kind"] <= native.EXECUTED) & (next_kinds != native.LOST))
    runs = np.empty(len(rows), _RUN)
    runs["start"], runs["tid"], runs["cpu"] = (turns[name][rows] for name in ("time", "tid", "cpu"))
    runs["end"] = np.where(is_last[rows], end_ns, turns["time"][(rows + 1) % max(len(turns), 1)])
    runs["kind"] = next_kinds[rows]
    if summary.target != "launch" or first_ns or summary.skipped_ns:
        firsts = turns[np.roll(is_last, 1)]
        runs = np.concatenate([runs, _already_running(card, firsts, first_ns, end_ns)])
    return runs.compress(~np.isin(runs["tid"], _NOBODY) & (runs["end"] >= runs["start"]))


def _already_running(
    card: Card, firsts: NDArray[np.void], first_ns: int, end_ns: int
) -> NDArray[np.void]:
    """Returns the runs that were under way when the recording was switched on.

    That leaves no record. A running thread shows by leaving its CPU, or by its samples.
    """
    summary, columns = card.index.summary, card.index.columns
    runs = [
        (first_ns, time_ns, tid, cpu, kind)
        for time_ns, tid, cpu, kind in firsts.tolist()
        if native.BEGAN < kind < native.LOST
    ]
    span = slice(*columns["time"].searchsorted([first_ns, end_ns + 1]))
    cpus, rows = np.unique(columns["cpu"][span], return_index=True)
    for cpu, row in zip(cpus.tolist(), rows.tolist(), strict=True):
        if cpu not in firsts["cpu"] and cpu != UNKNOWN_CPU:
            tid = summary.threads[columns["thread"][span][row]].tid
            runs.append((first_ns, end_ns, tid, cpu, native.BEGAN))
    return np.array(runs, _RUN)
