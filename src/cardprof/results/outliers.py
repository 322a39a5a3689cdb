"""Finds the commands and the frames that took unusually long, by comparing like with like.

It judges the bins of a histogram (trace/histogram.py), and so all of a card's trace at once.
"""

import numpy as np

from cardprof.results import variants
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.histogram import hashed, rounded
from cardprof.results.trace.tables import Columns, Lists

_FEWEST_TO_COMPARE = 8
# So many commands of like duration are a cluster, unless they are rare too.
_FEWEST_IN_A_CLUSTER, _RARE_SHARE = 8, 0.01
_LIKE_DURATION = 1.25


def slow_commands(bins: Columns, stacks: Array, lists: Lists) -> Array:
    """Returns which bins took unusually long for their code, sizes, device and stack.

    `stacks` has a number for each bin's stack that is the same in every process, as the bin's own
    is not. A compiler may give an unusual turn of a loop its own copy of the call. So if a stack
    has too few commands, one that is alone with it in its process is compared with all stacks'.
    """
    alike = [bins[name] for name in ("name", "shape", "device", "bytes")]
    alike.append(variants.of_commands(bins, lists)[0])
    with_stack = _Groups(hashed([*alike, stacks]), bins)
    is_slow = with_stack.outside_clusters()
    if (is_alone := with_stack.sizes < _FEWEST_TO_COMPARE).any():
        is_alone &= _Groups(hashed([*alike, bins["stack"]]), bins).sizes == 1
        is_slow[is_alone] = _Groups(hashed(alike), bins).outside_clusters()[is_alone]
    return is_slow


def slow_frames(bins: Columns) -> Array:
    """Returns which bins of frames took unusually long for their name."""
    return _Groups(bins["name"], bins).outliers()


class _Groups:
    """The bins that share a key. All that it returns has a value for each bin."""

    def __init__(self, key: Array, bins: Columns) -> None:
        self._durations = bins["duration"].view(np.float32)
        self._groups = np.unique(key, return_inverse=True)[1].astype(np.int64)
        codes = self._groups << 32 | bins["duration"]
        self._order = np.argsort(codes)
        self._codes = codes[self._order]
        # Imagine all rows in order of group and duration. These count the rows before some.
        self._before_bin = np.append(0, np.cumsum(bins["count"][self._order]))
        self._before_group = self._rows_before(np.arange(self._groups.max() + 2) << 32)
        self.sizes = np.diff(self._before_group)[self._groups]

    def outliers(self) -> Array:
        """Returns those past Tukey's outer fence, and half as long again as the median."""
        low, median, high = map(self._quantile, (0.25, 0.5, 0.75))
        fence = np.maximum(high + 3 * (high - low), 1.5 * median)[self._groups]
        return np.asarray((self.sizes >= _FEWEST_TO_COMPARE) & (self._durations > fence))

    def outside_clusters(self) -> Array:
        """Returns the outliers, less any that have many of like duration.

        One call may serve problems of several sizes, and each of those makes a cluster.
        """
        slow = np.flatnonzero(is_slow := self.outliers())
        groups, durations = self._groups[slow] << 32, self._durations[slow]
        first = self._rows_before(groups | rounded(durations / _LIKE_DURATION))
        end = self._rows_before((groups | rounded(durations * _LIKE_DURATION)) + 1)
        is_slow[slow] = end - first < np.maximum(
            _FEWEST_IN_A_CLUSTER, _RARE_SHARE * self.sizes[slow]
        )
        return is_slow

    def _rows_before(self, codes: Array) -> Array:
        return np.asarray(self._before_bin[np.searchsorted(self._codes, codes)])

    def _quantile(self, share: float) -> Array:
        """Returns for each group the duration of the row that is nearest to this share."""
        ranks = np.round(share * (np.diff(self._before_group) - 1)).astype(np.int64)
        places = np.searchsorted(self._before_bin, self._before_group[:-1] + ranks, "right") - 1
        return np.asarray(self._durations[self._order[places]])
