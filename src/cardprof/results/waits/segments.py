"""Divides every life into segments, by the context switches."""

import enum
from dataclasses import dataclass

import numpy as np

from cardprof.results.decode import native
from cardprof.results.trace.arrays import Array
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

    def life_at(self, tids: Array, times: Array) -> Array:
        """Returns the last life of each tid that had begun by its time, or else its first.

        It is NONE for a tid that had no life.
        """
        known = self.lives["tid"]
        firsts, ends = np.searchsorted(known, tids), np.searchsorted(known, tids, "right")
        is_known = firsts < ends
        searching = np.flatnonzero(ends - firsts > 1)
        while len(searching):
            middles = (firsts[searching] + ends[searching]) // 2
            has_begun = self.times.starts[middles] <= times[searching]
            firsts[searching[has_begun]] = middles[has_begun]
            ends[searching[~has_begun]] = middles[~has_begun]
            searching = searching[ends[searching] - firsts[searching] > 1]
        return np.where(is_known, firsts, NONE)

    def placed(self, tids: Array, times: Array) -> tuple[Array, Array, Array]:
        """Returns the rows of the moments that lie in a life, and their lives and places.

        They are in the order of their places.
        """
        lives = self.life_at(tids, times)
        rows = np.flatnonzero(lives != NONE)
        starts, ends = self.times.take(lives[rows])
        rows = rows[(starts <= times[rows]) & (times[rows] < ends)]
        places = times[rows] + self.shifts[lives[rows]]
        order = np.argsort(places, kind="stable")
        return rows[order], lives[rows[order]], places[order]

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

    `is_sampled` says which lives have samples. It decides the state of one that never switched.
    """
    everyone = np.flatnonzero(axis.times.lengths > 0)
    if turns is None:
        states = np.full(len(everyone), State.UNKNOWN, np.uint8)
        return Segments(axis.places.take(everyone), everyone, states, np.zeros_like(states))
    switches = turns[turns["kind"] != native.LOST]
    rows, lives, places = axis.placed(switches["tid"], switches["time"])
    after = np.array([_STATE_AFTER[kind] for kind in sorted(_STATE_AFTER)], np.uint8)
    states, cpus = after[switches["kind"][rows]], switches["cpu"][rows]

    # A thread that was there already shows its state by how it leaves it.
    firsts = np.searchsorted(lives, everyone)
    has_switched = np.append(lives, NONE)[firsts] == everyone
    first_kinds = np.append(switches["kind"][rows], 0)[firsts]
    was_running = np.where(has_switched, first_kinds != native.BEGAN, is_sampled[everyone])
    births = axis.lives["birth"][everyone]
    first_states = np.select(
        [births == Birth.FORK, was_running | (births == Birth.EXEC)],
        [State.NEW, State.RUNNING],
        State.BLOCKED,
    )
    starts = np.insert(places, firsts, axis.places.starts[everyone])
    found = Segments(
        Intervals(starts, np.append(starts[1:], axis.places.ends[-1:])[: len(starts)]),
        np.insert(lives, firsts, everyone),
        np.insert(states, firsts, first_states),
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
