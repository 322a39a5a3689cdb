"""All that is known of what each thread did, placed on the axis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardprof.common.wait_causes import Cause
from cardprof.results.decode.native import ROOT_NODE
from cardprof.results.trace.arrays import Array
from cardprof.results.waits import intervals
from cardprof.results.waits.intervals import NONE, Intervals
from cardprof.results.waits.segments import Axis, State, segments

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


@dataclass
class Recorded:
    """What a recording says about its threads. Times count from the card's start."""

    lives: Array  # Of segments.LIFE.
    turns: Array | None  # None if no context switches were recorded.
    samples: tuple[Array, Array, Array]  # The tids, times and nodes of those that measure CPU time.
    reads: Array  # Of READ.
    calls: tuple[Array, Intervals, Array]  # The tids, times and nodes of the traced calls.
    reading_since_ns: int = NEVER_NS
    refused_pids: tuple[int, ...] = ()


class Activity:
    """The segments of all lives, with the samples, reads and calls that give them stacks."""

    def __init__(self, recorded: Recorded) -> None:
        self.recorded, self.axis = recorded, Axis(recorded.lives)
        self._place_samples()
        self.segments = segments(self.axis, recorded.turns, self._is_sampled)
        self._place_calls()
        self._place_reads()

    def _place_samples(self) -> None:
        """Sets the samples. Python's frames that were read from outside replace a life's own."""
        tids, times, nodes = self.recorded.samples
        rows, lives, places = self.axis.placed(tids, times)
        nodes = nodes[rows]
        self._is_sampled = np.bincount(lives, minlength=len(self.axis.lives)) > 0
        running = self.recorded.reads[self.recorded.reads["cause"] == Cause.RUNNING]
        rows, read_lives, read_places = self.axis.placed(running["tid"], running["end"])
        self.is_read_running = np.bincount(read_lives, minlength=len(self.axis.lives)) > 0
        if len(rows):
            kept = ~self.is_read_running[lives]
            places = np.concatenate([places[kept], read_places])
            order = np.argsort(places, kind="stable")
            nodes = np.concatenate([nodes[kept], running["node"][rows]])[order]
            places = places[order]
        self.sample_places, self.sample_nodes = places, nodes

    def _place_calls(self) -> None:
        """Sets the calls that have a stack. Of nested ones, the outermost counts."""
        tids, times, nodes = self.recorded.calls
        lives = self.axis.life_at(tids, times.starts)
        rows = np.flatnonzero((lives != NONE) & (nodes != ROOT_NODE))
        self.calls, kept = intervals.made_disjoint(self.axis.clipped(lives[rows], times.take(rows)))
        self._call_nodes = np.append(nodes[rows[kept]], np.uint32(ROOT_NODE))

    def call_nodes(self, calls: Array) -> Array:
        """Returns the stacks of these rows of `calls`, and ROOT_NODE for NONE."""
        return np.asarray(self._call_nodes[calls])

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

    @cached_property
    def _running_time(self) -> tuple[Intervals, Array, Array]:
        """Each segment's part of all running time, and each sample's place in that and its life."""
        found = self.segments
        running = intervals.end_to_end(
            np.where(found.states == State.RUNNING, found.places.lengths, 0)
        )
        # The segments cover the axis, and are usually far fewer than the samples.
        firsts = np.searchsorted(self.sample_places, found.places.starts)
        rows = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(self.sample_places)))
        places = (running.starts - found.places.starts)[rows] + self.sample_places
        return running, np.minimum(places, running.ends[rows]), found.lives[rows]

    @cached_property
    def period_ns(self) -> int:
        """The usual running time from one sample of a thread to its next."""
        _, places, lives = self._running_time
        steps = np.diff(places)[lives[:-1] == lives[1:]]
        return max(int(np.median(steps)), 1) if len(steps) else 1_000_000

    @cached_property
    def unsampled(self) -> Intervals:
        """The places in which a thread ran for longer than its samples can stand for."""
        running, places, _ = self._running_time
        edges = running.starts[np.flatnonzero(np.diff(self.segments.lives, prepend=NONE))]
        points = np.sort(np.concatenate([places, edges, running.ends[-1:]]), kind="stable")
        is_long = np.diff(points) > MOST_PERIODS_APART * self.period_ns
        reach = self.period_ns // 2
        holes = Intervals(points[:-1][is_long] + reach, points[1:][is_long] - reach)
        parts, _, rows = intervals.overlaps(holes, running)
        parts = parts.shifted(self.segments.places.starts[rows] - running.starts[rows])
        # Reads from outside come at uneven times, so a long step between them means nothing.
        return parts.take(~self.is_read_running[self.segments.lives[rows]])
