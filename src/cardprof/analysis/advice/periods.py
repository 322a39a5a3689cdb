"""Sets of moments, as spans that are in order and apart."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cardprof.results.trace.arrays import Array

_EVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Periods:
    """A set of moments. The operators are those of a set, and `~` is the complement."""

    starts: Array
    ends: Array

    @classmethod
    def of(cls, starts: Array, ends: Array) -> "Periods":
        """The union of spans in any order."""
        is_real = ends > starts
        # Most come in a few sorted runs, which a stable sort only has to merge.
        starts, ends = (np.sort(times[is_real], kind="stable") for times in (starts, ends))
        apart = starts[1:] > ends[:-1]
        edge = np.ones(min(len(starts), 1), bool)
        return cls(starts[np.append(edge, apart)], ends[np.append(apart, edge)])

    @classmethod
    def covered(cls, starts: Array, ends: Array, least: int) -> "Periods":
        """The moments that so many of the spans hold at once."""
        count = max(len(starts) - least + 1, 0)
        return cls.of(np.sort(starts)[least - 1 :], np.sort(ends)[:count])

    @classmethod
    def union(cls, parts: Iterable["Periods"]) -> "Periods":
        pairs = [(np.empty(0, np.int64),) * 2, *((part.starts, part.ends) for part in parts)]
        return cls.of(*map(np.concatenate, zip(*pairs, strict=True)))

    @classmethod
    def between(cls, first: int, last: int) -> "Periods":
        return cls.of(np.array([first], np.int64), np.array([last], np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    def __invert__(self) -> "Periods":
        return Periods.of(np.append(-_EVER, self.ends), np.append(self.starts, _EVER))

    def __or__(self, other: "Periods") -> "Periods":
        return Periods.union([self, other])

    def __and__(self, other: "Periods") -> "Periods":
        return ~(~self | ~other)

    def __sub__(self, other: "Periods") -> "Periods":
        return ~(~self | other)

    @property
    def total_ns(self) -> int:
        return int((self.ends - self.starts).sum())

    def at_least(self, ns: int) -> "Periods":
        """Returns the spans that last `ns` or longer."""
        is_long = self.ends - self.starts >= ns
        return Periods(self.starts[is_long], self.ends[is_long])

    def time_within(self, starts: Array, ends: Array) -> Array:
        """Returns how much of the set lies in each of these spans."""
        return np.asarray(self._time_until(ends) - self._time_until(starts))

    def _time_until(self, times: Array) -> Array:
        ended = np.searchsorted(self.ends, times, "right")
        whole = np.append(0, np.cumsum(self.ends - self.starts))[ended]
        following = np.append(self.starts, _EVER)[ended]
        return np.asarray(whole + np.maximum(times, following) - following)

    def hold(self, times: Array) -> Array:
        """Returns whether each time is in the set."""
        begun = np.searchsorted(self.starts, times, "right")
        return np.asarray(begun > np.searchsorted(self.ends, times, "right"))
