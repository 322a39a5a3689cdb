"""All that is known of what each thread did, placed on the axis."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cardprof.common.wait_causes import Cause
from cardprof.results.decode.native import ROOT_NODE
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.pieces import Pieces
from cardprof.results.waits import intervals
from cardprof.results.waits.intervals import NONE, Intervals
from cardprof.results.waits.samples import Found, TimedSamples
from cardprof.results.waits.segments import Axis, Birth, State, segments

# A read took from `start` to `end`. Its wait would have timed out at `deadline`.
READ = np.dtype(
    [
        *((name, "<i8") for name in ("start", "end", "deadline")),
        *((name, "<u4") for name in ("tid", "node", "cause")),
    ]
)
NEVER_NS = 1 << 62
# Samples come at even steps of a thread's running time. A longer step shows that some are missing.
MOST_PERIODS_APART = 4
ROWS_A_BATCH = 1 << 19


@dataclass
class Recorded:
    """What a recording says about its threads. Times count from the card's start."""

    lives: Array  # Of segments.LIFE.
    turns: Array | None  # None if no context switches were recorded.
    samples: TimedSamples
    reads: Array  # Of READ.
    calls: Pieces
    tids_of_callers: Array  # For each value of the calls' `thread`.
    reading_since_ns: int = NEVER_NS
    refused_pids: tuple[int, ...] = ()
    folder: Path | None = None  # For what is put aside.


class Calls(NamedTuple):
    """Some of the traced calls that have a stack. Of nested ones, the outermost counts."""

    places: Intervals
    nodes: Array  # With ROOT_NODE at the end, for NONE.

    def nodes_at(self, places: Array) -> Array:
        """Returns the stack of the call that holds each place, or ROOT_NODE."""
        return np.asarray(self.nodes[intervals.holding(self.places, places)])


class Sampled(NamedTuple):
    """The samples of some lives, in the order of the axis."""

    places: Array
    nodes: Array
    holes: Intervals  # Where one of them ran for longer than its samples can stand for.


class Activity:
    """The segments of all lives, and the samples, reads and calls that give them stacks.

    Samples and calls are placed only where they are asked for, since they may be many millions.
    """

    def __init__(self, recorded: Recorded) -> None:
        self.recorded, self.axis = recorded, Axis(recorded.lives)
        running = recorded.reads[recorded.reads["cause"] == Cause.RUNNING]
        rows, lives, places = self.axis.placed(running["tid"], running["end"])
        self._read_running = lives, places, running["node"][rows]
        self.is_read_running = np.bincount(lives, minlength=len(self.axis.lives)) > 0
        earlier = np.flatnonzero(recorded.lives["birth"] == Birth.EARLIER)
        self.segments = segments(self.axis, recorded.turns, self._are_sampled(earlier))
        self._place_reads()

    def _are_sampled(self, lives: Array) -> Array:
        """Returns for every life whether it has samples. Only these are looked at."""
        is_sampled = np.zeros(len(self.axis.lives), bool)
        for tids, times, _ in self.recorded.samples.of_threads(self.axis.lives["tid"][lives]):
            is_sampled[self.axis.placed(tids, times)[1]] = True
        return is_sampled

    def are_on_cpus(self, rows: Array) -> Array:
        """Returns which of these segments are known to have run.

        Some sandboxes record no switch at all. That a life began says nothing of its later time.
        """
        is_running = self.segments.states[rows] == State.RUNNING
        if self.recorded.turns is not None and not len(self.recorded.turns):
            is_running &= self.axis.lives["birth"][self.segments.lives[rows]] == Birth.EARLIER
        return np.asarray(is_running)

    def batches(self, lives: Array) -> Iterator[Array]:
        """Yields these lives in batches, each with a bounded number of samples and segments.

        A thread that has more than that is a batch by itself.
        """
        tids, places = np.unique(self.axis.lives["tid"][lives], return_inverse=True)
        of_life = np.bincount(self.segments.lives, minlength=len(self.axis.lives))[lives]
        sizes = self.recorded.samples.rough_counts(tids) + np.bincount(places, of_life, len(tids))
        numbers = np.cumsum(sizes) // ROWS_A_BATCH + np.cumsum(np.roll(sizes, 1) > ROWS_A_BATCH)
        return (lives[rows] for rows in groups(numbers[places]))

    def sampled(self, lives: Array) -> Sampled:
        """Returns the samples of these lives."""
        is_wanted = np.zeros(len(self.axis.lives), bool)
        is_wanted[lives] = True
        found = self.recorded.samples.of_threads(self.axis.lives["tid"][lives])
        places, nodes = self._placed_samples(found, is_wanted)
        return Sampled(places, nodes, self._holes(places, is_wanted))

    def _placed_samples(self, found: Iterable[Found], is_wanted: Array) -> tuple[Array, Array]:
        """Returns places and nodes. Python's frames read from outside replace a life's own."""
        lives, places, nodes = self._read_running
        parts = [(places[is_wanted[lives]], nodes[is_wanted[lives]])]
        for tids, times, nodes in found:
            rows, lives, places = self.axis.placed(tids, times)
            is_kept = (is_wanted & ~self.is_read_running)[lives]
            parts.append((places[is_kept], nodes[rows[is_kept]]))
        places, nodes = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(places, kind="stable")
        return places[order], nodes[order]

    def calls_in(self, lives: Array, places: Intervals) -> Calls:
        """Returns at least the calls that overlap these places, each of which is in its life."""
        calls, axis = self.recorded.calls, self.axis
        rows = np.flatnonzero(np.isin(axis.lives["tid"], self.recorded.tids_of_callers)[lives])
        lives, places = lives[rows], places.take(rows)
        times, _ = intervals.made_disjoint(places.shifted(-axis.shifts[lives]))
        wanted, _ = intervals.made_disjoint(places)
        is_asked = np.bincount(lives, minlength=len(axis.lives)) > 0
        is_caller = np.isin(self.recorded.tids_of_callers, axis.lives["tid"][is_asked])
        parts = [(times.starts[:0], times.ends[:0], np.empty(0, np.uint32))]
        for part in calls.read(intervals.are_touched(Intervals(calls.starts, calls.ends), times)):
            starts, ends, threads, nodes = (
                calls.table[name][part] for name in ("start", "end", "thread", "node")
            )
            is_near = (starts < times.ends[-1]) & (ends > times.starts[0])
            rows = np.flatnonzero(is_near & (nodes != ROOT_NODE) & is_caller.take(threads))
            found = Intervals(starts, ends).take(rows)
            near = np.flatnonzero(intervals.may_touch(found, times))
            rows, found = rows[near], found.take(near)
            callers = axis.life_at(self.recorded.tids_of_callers.take(threads[rows]), found.starts)
            found = axis.clipped(callers, found)
            kept = np.flatnonzero(intervals.may_touch(found, wanted))
            parts.append((*found.take(kept), nodes[rows[kept]]))
        starts, ends, nodes = map(np.concatenate, zip(*parts, strict=True))
        found, rows = intervals.made_disjoint(Intervals(starts, ends))
        return Calls(found, np.append(nodes[rows], np.uint32(ROOT_NODE)))

    def _place_reads(self) -> None:
        """Gives each wait the read that lies wholly within it, if there is one."""
        found = self.segments
        reads = self.recorded.reads[self.recorded.reads["cause"] != Cause.RUNNING]
        rows, lives, places = self.axis.placed(reads["tid"], reads["start"])
        reads, waits = reads[rows], intervals.holding(found.places, places)
        ended = found.places.ends[waits] - self.axis.shifts[lives]
        is_within = (found.states[waits] == State.BLOCKED) & (reads["end"] <= ended)
        reads, waits, ended = reads[is_within], waits[is_within], ended[is_within]
        # These three have an entry for each segment.
        self.read_nodes = np.full(len(found.states), ROOT_NODE, np.uint32)
        self.causes = np.full(len(found.states), Cause.OTHER, np.uint8)
        self.has_timed_out = np.zeros(len(found.states), bool)
        self.read_nodes[waits], self.causes[waits] = reads["node"], reads["cause"]
        self.has_timed_out[waits] = reads["deadline"] <= ended

    def _running_time(self, places: Array, rows: Array | slice) -> tuple[Intervals, Array, Array]:
        """Lays the running time of these segments end to end.

        It returns each one's part of that, and for each of `places` its point in it and its life.
        """
        found = self.segments
        starts, ends = found.places.take(rows)
        running = intervals.end_to_end(
            np.where(found.states[rows] == State.RUNNING, ends - starts, 0)
        )
        holders = np.searchsorted(starts, places, "right") - 1
        points = np.minimum((running.starts - starts)[holders] + places, running.ends[holders])
        return running, points, found.lives[rows][holders]

    @cached_property
    def period_ns(self) -> int:
        """The usual running time from one sample of a thread to its next."""
        everyone = np.ones(len(self.axis.lives), bool)
        places, _ = self._placed_samples([self.recorded.samples.spread()], everyone)
        _, points, lives = self._running_time(places, slice(None))
        steps = np.diff(points)[lives[:-1] == lives[1:]]
        return max(int(np.median(steps)), 1) if len(steps) else 1_000_000

    def _holes(self, places: Array, is_wanted: Array) -> Intervals:
        """Returns where the wanted lives ran for longer than the samples at `places` stand for."""
        chosen = np.flatnonzero(is_wanted[self.segments.lives])
        running, points, _ = self._running_time(places, chosen)
        edges = running.starts[np.flatnonzero(np.diff(self.segments.lives[chosen], prepend=NONE))]
        points = np.sort(np.concatenate([points, edges, running.ends[-1:]]), kind="stable")
        is_long = np.diff(points) > MOST_PERIODS_APART * self.period_ns
        reach = self.period_ns // 2
        holes = Intervals(points[:-1][is_long] + reach, points[1:][is_long] - reach)
        parts, _, rows = intervals.overlaps(holes, running)
        parts = parts.shifted(self.segments.places.starts[chosen[rows]] - running.starts[rows])
        # Reads from outside come at uneven times, so a long step between them means nothing.
        return parts.take(~self.is_read_running[self.segments.lives[chosen[rows]]])
