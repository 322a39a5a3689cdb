"""Divides every life into segments, by the context switches."""

import enum
from dataclasses import dataclass

import numpy as np

from cardprof.results.decode import native
from cardprof.results.trace.arrays import Array, stable_order
from cardprof.results.waits import intervals
from cardprof.results.waits.intervals import NONE, Intervals


class State(enum.IntEnum):
    RUNNING = 0
    BLOCKED = 1
    PREEMPTED = 2
    NEW = 3  # It has been forked, and has not run yet.
    UNKNOWN = 4


class Birth(enum.IntEnum):
    """How a life began."""

    EARLIER = 0  # Before the session.
    FORK = 1
    EXEC = 2


LIFE = np.dtype([("start", "<i8"), ("end", "<i8"), ("pid", "<u4"), ("tid", "<u4"), ("birth", "u1")])
_MOST_TIDS = 1 << 22  # As in Linux. A thread that has given up its id shows a larger one.
_PLACED_AT_ONCE = 1 << 16  # So few stay in the CPU's cache.
_STATE_AFTER = {
    native.BEGAN: State.RUNNING,
    native.EXECUTED: State.RUNNING,
    native.BLOCKED: State.BLOCKED,
    native.PREEMPTED: State.PREEMPTED,
    native.EXITED: State.RUNNING,  # For the moment until the side band has the exit too.
}


class Axis:
    """Converts between times and places on the axis. `lives` are sorted by tid, then by start."""

    def __init__(self, lives: Array) -> None:
        self.lives = lives
        self.times = Intervals(lives["start"], lives["end"])
        self.places = intervals.end_to_end(self.times.lengths)
        self.shifts = self.places.starts - self.times.starts  # From a life's times to its places.
        # The last row of these is for every tid that had no life.
        tids, firsts, counts = np.unique(lives["tid"], return_index=True, return_counts=True)
        self._first_lives = np.append(firsts, NONE)
        self._last_lives = np.append(firsts + counts - 1, NONE)
        self._last_starts = np.append(self.times.starts, 0)[self._last_lives]
        tids = tids[tids < _MOST_TIDS]
        self._row_of_tid = np.full(int(tids.max(initial=0)) + 2, len(firsts), np.int32)
        self._row_of_tid[tids] = np.arange(len(tids))

    def life_at(self, tids: Array, times: Array) -> Array:
        """Returns the last life of each tid that had begun by its time, or else its first.

        It is NONE for a tid that had no life.
        """
        rows = self._row_of_tid.take(tids, mode="clip").astype(np.intp)
        found = self._last_lives[rows]
        earlier = np.flatnonzero(times < self._last_starts[rows])  # These are usually few.
        found[earlier] = self._searched(
            self._first_lives[rows[earlier]], found[earlier], times[earlier]
        )
        return np.asarray(found)

    def _searched(self, firsts: Array, ends: Array, times: Array) -> Array:
        """Returns the last life of each range that had begun by its time, or else its first."""
        searching = np.flatnonzero(ends - firsts > 1)
        while len(searching):
            middles = (firsts[searching] + ends[searching]) // 2
            has_begun = self.times.starts[middles] <= times[searching]
            firsts[searching[has_begun]] = middles[has_begun]
            ends[searching[~has_begun]] = middles[~has_begun]
            searching = searching[ends[searching] - firsts[searching] > 1]
        return np.asarray(firsts)

    def placed(self, tids: Array, times: Array) -> tuple[Array, Array, Array]:
        """Returns the rows of the moments that lie in a life, and their lives and places.

        They are in the order of their places.
        """
        parts = [(np.empty(0, np.intp), np.empty(0, np.int32), np.empty(0, np.int64))]
        for first in range(0, len(tids), _PLACED_AT_ONCE):
            some_times = np.ascontiguousarray(times[first : first + _PLACED_AT_ONCE])
            lives = self.life_at(tids[first : first + _PLACED_AT_ONCE], some_times)
            starts, ends = (np.append(edge, 0)[lives] for edge in self.times)
            rows = np.flatnonzero((starts <= some_times) & (some_times < ends))
            lives = lives[rows].astype(np.int32)
            parts.append((first + rows, lives, some_times[rows] + self.shifts[lives]))
        rows, lives, places = map(np.concatenate, zip(*parts, strict=True))
        del parts
        order = stable_order(places)
        return rows[order], lives[order], places[order]

    def clipped(self, lives: Array, times: Intervals) -> Intervals:
        """Returns the places of the part of each interval that lies in its life. Some are empty."""
        bounds = self.times.take(lives)
        return Intervals(*(np.clip(edge, *bounds) + self.shifts[lives] for edge in times))


@dataclass
class Segments:
    """All segments, in the order of the axis, which they cover."""

    places: Intervals
    lives: Array
    states: Array
    cpus: Array  # Where each began.


def segments(axis: Axis, turns: Array | None, is_sampled: Array) -> Segments:
    """Returns the segments. `turns` is None if no context switches were recorded.

    `is_sampled` says which lives have samples. It decides the state of one that began before the
    session and never switched.
    """
    everyone = np.flatnonzero(axis.times.lengths > 0)
    if turns is None:
        states = np.full(len(everyone), State.UNKNOWN, np.uint8)
        return Segments(axis.places.take(everyone), everyone, states, np.zeros_like(states))
    is_switch = turns["kind"] != native.LOST
    switches = turns if is_switch.all() else turns.compress(is_switch)
    rows, lives, places = axis.placed(switches["tid"], switches["time"])
    after = np.array([_STATE_AFTER[kind] for kind in sorted(_STATE_AFTER)], np.uint8)
    kinds, cpus = switches["kind"][rows], switches["cpu"][rows]

    # A thread that was there already shows its state by how it leaves it.
    firsts = np.searchsorted(lives, everyone.astype(np.int32))
    has_switched = np.append(lives, NONE)[firsts] == everyone
    first_kinds = np.append(kinds, 0)[firsts]
    was_running = np.where(has_switched, first_kinds != native.BEGAN, is_sampled[everyone])
    births = axis.lives["birth"][everyone]
    first_states = np.select(
        [births == Birth.FORK, was_running | (births == Birth.EXEC)],
        [State.NEW, State.RUNNING],
        State.BLOCKED,
    )
    starts = np.append(axis.places.starts[everyone], axis.places.ends[-1:].sum())
    edges = np.insert(places, np.append(firsts, len(places)), starts)
    found = Segments(
        Intervals(edges[:-1], edges[1:]),
        np.insert(lives, firsts, everyone),
        np.insert(after[kinds], firsts, first_states),
        np.insert(cpus, firsts, np.append(cpus, 0)[firsts]),
    )
    if len(switches) < len(turns):
        times = found.places.shifted(-axis.shifts[found.lives])
        found.states[intervals.overlaps(times, _lost_times(turns))[1]] = State.UNKNOWN
    return found


def _lost_times(turns: Array) -> Intervals:
    """Returns the times in which some CPU's records are missing."""
    turns = turns[np.argsort(turns["cpu"], kind="stable")]
    reports = np.flatnonzero(turns["kind"] == native.LOST)
    is_first = (reports == 0) | (turns["cpu"][reports - 1] != turns["cpu"][reports])
    starts = np.where(is_first, 0, turns["time"][reports - 1])
    return intervals.made_disjoint(Intervals(starts, turns["time"][reports]))[0]
