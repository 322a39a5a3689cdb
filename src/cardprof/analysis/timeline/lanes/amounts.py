"""Amounts over time. Each is prepared once, and then answers by the pixel, whatever its size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cardprof.analysis.table import Row
from cardprof.results.trace.arrays import Array, in_order, ranges

_SAMPLES_A_BIN, _FEWEST_BINS = 24, 80
_BLOCK, _READ_AT_ONCE = 64, 1 << 18
_TIMES_A_SUM = 4  # A sum for each would double the memory of a lane.


@dataclass(frozen=True)
class Window:
    """The time that is shown, and its width on the screen."""

    first_ns: int
    last_ns: int
    pixels: int

    def edges(self, bins: int = 0) -> Array:
        """Returns the edges of even bins, by default one for each pixel. None is under 1 ns."""
        length_ns = self.last_ns - self.first_ns
        bins = min(bins or self.pixels, length_ns)
        numbers, (step_ns, rest_ns) = np.arange(bins + 1), divmod(length_ns, bins)
        return self.first_ns + numbers * step_ns + numbers * rest_ns // bins


def sums_before(values: Array) -> Array:
    """Returns the sum of the values before each position, and last the sum of all."""
    sums = np.zeros(len(values) + 1, values.dtype)
    np.cumsum(values, out=sums[1:])
    return sums


class Load:
    """How many of some spans were under way, on average."""

    def __init__(self, starts: Array, ends: Array) -> None:
        self._sides = []
        for times in map(in_order, (starts, ends)):
            whole = len(times) // _TIMES_A_SUM * _TIMES_A_SUM
            sums = sum(times[n:whole:_TIMES_A_SUM] for n in range(_TIMES_A_SUM))
            self._sides.append((times, sums_before(np.asarray(sums))))

    def between(self, edges: Array) -> Array:
        # The sums may wrap around, but their differences are then still exact.
        since = []
        for times, sums in self._sides:
            passed = np.searchsorted(times, edges)
            blocks, rests = np.divmod(passed, _TIMES_A_SUM)
            since.append(passed * edges - sums[blocks])
            for back in range(1, _TIMES_A_SUM if len(times) else 0):
                since[-1] -= times.take(passed - back, mode="clip") * (rests >= back)
        return np.asarray(np.diff(since[0] - since[1]) / np.diff(edges))

    def draw(self, window: Window) -> Row:
        return {"shape": "level", "values": self.between(window.edges()).round(4).tolist()}


class Weights(Protocol):
    """Weighted moments in order of time, each in one of several series."""

    size: int
    names: Sequence[str | None]  # For each series. One without a name is left out.

    def count_before(self, times: Array) -> Array:
        """Returns how many moments lie before each of these times."""

    def read(self, places: Array | slice) -> tuple[Array, Array]:
        """Returns the series and the weights of some moments."""


class Rates:
    """Weights a second, for each series. It keeps only the sums of blocks, and reads the rest.

    A sample of time stands for its whole period, however far the view zooms in. So no rate is taken
    over less than `fewest_periods` mean weights, and the rates together never pass `most`.
    """

    def __init__(self, moments: Weights, fewest_periods: int = 0, most: float = 0) -> None:
        self._moments, self._most = moments, most
        parts = [np.zeros((1, len(moments.names)))]
        for first in range(0, moments.size, _READ_AT_ONCE):
            count = min(_READ_AT_ONCE, moments.size - first)
            blocks = np.arange(count) // _BLOCK
            parts.append(self._sums(slice(first, first + count), blocks, blocks[-1] + 1))
        self._before_block = np.cumsum(np.concatenate(parts), axis=0)
        totals = self._before_block[-1]
        self._shortest_ns = round(fewest_periods * totals.sum() / max(moments.size, 1))
        heaviest_first = np.argsort(-totals, kind="stable").tolist()
        self._shown = [n for n in heaviest_first if totals[n] and moments.names[n]]

    def draw(self, window: Window) -> Row:
        count = int(np.diff(self._moments.count_before(window.edges(1)))[0])
        # A bin with only a few samples would show the sampling's rhythm instead of the program's.
        edges = window.edges(min(max(count // _SAMPLES_A_BIN, _FEWEST_BINS), window.pixels))
        margin_ns = max(self._shortest_ns - int(edges[1] - edges[0]), 0) // 2
        firsts, ends = edges[:-1] - margin_ns, edges[1:] + margin_ns
        rates = (self._before(ends) - self._before(firsts)).T[self._shown] / ((ends - firsts) / 1e9)
        rates /= np.maximum(rates.sum(axis=0) / self._most, 1) if self._most else 1
        series = [
            {"name": self._moments.names[number], "values": values}
            for number, values in zip(self._shown, rates.round(3).tolist(), strict=True)
        ]
        return {"shape": "stack", "series": series}

    def _before(self, times: Array) -> Array:
        """Returns each series' weight before each of these times."""
        blocks, rests = np.divmod(self._moments.count_before(times), _BLOCK)
        owners = np.repeat(np.arange(len(times)), rests)
        within = self._sums(ranges(blocks * _BLOCK, rests), owners, len(times))
        return np.asarray(self._before_block[blocks] + within)

    def _sums(self, places: Array | slice, groups: Array, count: int) -> Array:
        """Returns the weights of some moments, by their groups and their series."""
        (series, weights), width = self._moments.read(places), len(self._moments.names)
        return np.bincount(groups * width + series, weights, count * width).reshape(count, width)


class _Highest:
    """The largest value of any range, from the largest of each aligned block of 1, 2, 4..."""

    def __init__(self, values: Array) -> None:
        self._levels = [values]
        while len(values) > 1:
            values = np.maximum(values[0:-1:2], values[1::2])
            self._levels.append(values)

    def within(self, firsts: Array, lasts: Array) -> Array:
        best = np.full(len(firsts), -np.inf)
        for level in self._levels:
            if not (is_open := firsts < lasts).any():
                break
            left, right = is_open & (firsts % 2 == 1), is_open & (lasts % 2 == 1)
            best[left] = np.maximum(best[left], level[firsts[left]])
            best[right] = np.maximum(best[right], level[lasts[right] - 1])
            firsts, lasts = (firsts + 1) // 2, lasts // 2
        return best


class Steps:
    """A counter's mean and peak, so that no spike is too short to show. Its spans lie apart."""

    def __init__(self, starts: Array, ends: Array, values: Array) -> None:
        order = np.lexsort((ends, starts))
        order = order[np.isfinite(values[order])]
        self._starts, self._values = starts[order], values[order].astype(np.float64)
        self._ends = np.maximum.accumulate(ends[order])
        self._lengths = (ends - starts)[order]
        self._times = sums_before(self._lengths)
        self._areas = sums_before(self._lengths * self._values)
        self._highest, self._lowest = _Highest(self._values), _Highest(-self._values)

    def draw(self, window: Window) -> Row:
        if not len(self._starts):
            return {"shape": "level", "values": [None]}
        edges = window.edges()
        begun = np.searchsorted(self._starts, edges)
        at = np.maximum(begun - 1, 0)
        part = np.clip(edges - self._starts[at], 0, self._lengths[at])
        times = np.diff(self._times[at] + part)
        areas = np.diff(self._areas[at] + part * self._values[at])
        firsts = np.minimum(np.searchsorted(self._ends, edges[:-1], "right"), begun[:-1])
        peaks = self._highest.within(firsts, begun[1:])
        means = np.clip(
            areas / np.maximum(times, 1), -self._lowest.within(firsts, begun[1:]), peaks
        )
        is_known = firsts < begun[1:]
        return {
            "shape": "level",
            "values": np.where(is_known, means, np.array(None)).tolist(),
            "peaks": np.where(is_known, peaks, np.array(None)).tolist(),
        }
