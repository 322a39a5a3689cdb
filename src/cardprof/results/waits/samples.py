"""The samples that measure CPU time. Only those of the threads in question are ever in memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cardprof.results.trace.arrays import Array
from cardprof.results.trace.tables import Columns

_ROWS_AT_ONCE = 1 << 20
_SPREAD_PARTS, _SPREAD_ROWS = 16, 1 << 14
_COUNTING_STEP = 61  # A prime, since threads take regular turns.
Found = tuple[Array, Array, Array]  # The tids, times and nodes of some samples.


@dataclass
class TimedSamples:
    """`columns` has `thread`, `time` and `node`, in order of time."""

    columns: Columns
    tids: Array  # For each thread.
    are_timed: Callable[[Array], Array] = lambda rows: np.ones(len(rows), bool)
    release: Callable[[], None] = lambda: None  # Gives back the memory of what has been read.

    def of_threads(self, tids: Array) -> Iterator[Found]:
        """Yields the samples of these threads, a part at a time."""
        is_wanted, threads = np.isin(self.tids, tids), self.columns["thread"]
        for first in range(0, len(threads) if is_wanted.any() else 0, _ROWS_AT_ONCE):
            rows = np.flatnonzero(is_wanted.take(threads[first : first + _ROWS_AT_ONCE]))
            yield self._found(first + rows)

    def spread(self) -> Found:
        """Returns all samples if they are few, and else some runs of them from all over."""
        size = len(self.columns["time"])
        if size <= _SPREAD_PARTS * _SPREAD_ROWS:
            return self._found(np.arange(size))
        firsts = np.arange(_SPREAD_PARTS) * (size // _SPREAD_PARTS)
        return self._found((firsts[:, None] + np.arange(_SPREAD_ROWS)).ravel())

    def rough_counts(self, tids: Array) -> Array:
        """Returns about how many samples each of these threads has."""
        counts = Counter[int]()
        seen = np.bincount(self.columns["thread"][::_COUNTING_STEP], minlength=len(self.tids))
        self.release()
        for tid, count in zip(self.tids.tolist(), seen.tolist(), strict=True):
            counts[tid] += count * _COUNTING_STEP
        return np.array([counts[tid] for tid in tids.tolist()], np.int64)

    def _found(self, rows: Array) -> Found:
        rows = rows[self.are_timed(rows)]
        threads, times, nodes = (self.columns[name][rows] for name in ("thread", "time", "node"))
        self.release()
        return self.tids[threads], times, nodes
