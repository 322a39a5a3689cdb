"""Concludes from the context switches which thread ended a wait.

Linux tells only a privileged tracer who woke a thread. But the waker was on a CPU just before the
waiter ran again, and what the waiter was blocked on shows where the waker can be.
"""

import numpy as np

from cardprof.common.wait_causes import Cause
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.waits import intervals
from cardprof.results.waits.activity import NEVER_NS, Activity
from cardprof.results.waits.intervals import NONE
from cardprof.results.waits.segments import State

_HAND_OVER_NS = 500_000  # A thread that blocks this close to a wait's end has handed over.
_NEIGHBOURS = 4  # So many runs before and after a wait's end are looked at.
_SEVERAL = -2


class Wakers:
    def __init__(self, activity: Activity) -> None:
        self._axis, self._segments = activity.axis, activity.segments
        found = activity.segments
        self._times = found.places.shifted(-self._axis.shifts[found.lives])
        goes_on = np.append(found.lives[1:] == found.lives[:-1], False)
        self._is_last = ~goes_on
        runs = np.flatnonzero((found.states == State.RUNNING) & (self._times.lengths > 0))
        self._runs = runs[np.argsort(self._times.ends[runs], kind="stable")]
        is_preempted = goes_on & (np.roll(found.states, -1) == State.PREEMPTED)
        self._runs_to_block = self._runs[~is_preempted[self._runs]]

    def of(self, waits: Array, causes: Array) -> Array:
        """Returns the life that ended each of these segments, or NONE if the records do not say.

        First comes a thread that blocked as the waiter woke, then the only one that was running,
        and with none running the one that ran last. So a thread that merely spins is passed over.
        """
        handing_over = self._nearest(self._runs_to_block, waits, causes, _HAND_OVER_NS, True)
        running = self._only_running(waits, causes)
        latest = self._nearest(self._runs, waits, causes, NEVER_NS, False)
        found = np.select(
            # Every thread that waits for the GIL wakes briefly now and then, and blocks again.
            [(causes == Cause.GIL) & (running >= 0), handing_over != NONE, running != NONE],
            [running, handing_over, running],
            latest,
        )
        return np.where((found < 0) | self._is_last[waits], NONE, found)

    def _may_wake(self, runs: Array, waits: Array, causes: Array, hands_over: bool) -> Array:
        waiters, others = self._segments.lives[waits], self._segments.lives[runs]
        is_at_home = self._axis.lives["pid"][waiters] == self._axis.lives["pid"][others]
        fits = np.select(
            [
                (causes == Cause.LOCK) | (causes == Cause.GIL),
                causes == Cause.CHILD,
                causes == Cause.PIPE,  # Its other end may be outside the session.
            ],
            [is_at_home, ~is_at_home, ~is_at_home | hands_over],
            True,
        )
        starts, ends = self._times.take(runs)
        overlaps = (starts < self._times.ends[waits]) & (ends > self._times.starts[waits])
        return np.asarray(fits & overlaps & (waiters != others))

    def _nearest(
        self, runs: Array, waits: Array, causes: Array, within_ns: int, hands_over: bool
    ) -> Array:
        """Returns the life of the run whose end is nearest to each wait's, or NONE."""
        found, best = np.full(len(waits), NONE), np.full(len(waits), within_ns)
        if not len(runs):
            return found
        places = np.searchsorted(self._times.ends[runs], self._times.ends[waits])
        for step in range(-_NEIGHBOURS, _NEIGHBOURS):
            tried = runs[np.clip(places + step, 0, len(runs) - 1)]
            distance = np.abs(self._times.ends[tried] - self._times.ends[waits])
            is_better = (distance < best) & self._may_wake(tried, waits, causes, hands_over)
            found[is_better] = self._segments.lives[tried[is_better]]
            best[is_better] = distance[is_better]
        return found

    def _only_running(self, waits: Array, causes: Array) -> Array:
        """Returns the life that was on a CPU as each wait ended: NONE, one, or _SEVERAL."""
        found = np.full(len(waits), NONE)
        for rows in groups(self._segments.cpus[self._runs]):
            runs = self._runs[rows]
            holders = intervals.holding(self._times.take(runs), self._times.ends[waits])
            is_one = (holders != NONE) & self._may_wake(runs[holders], waits, causes, False)
            lives = np.where(found == NONE, self._segments.lives[runs[holders]], _SEVERAL)
            found = np.where(is_one, lives, found)
        return found
