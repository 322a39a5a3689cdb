"""Named spans: each by itself where there is room, and otherwise by the pixel."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cardprof.analysis.table import Row
from cardprof.analysis.timeline.lanes.amounts import Load, Window
from cardprof.results.trace.arrays import Array, groups, span_order, taken

MOST_LEVELS = 8
_PROBES_A_PIXEL = 4
_WIDE_PIXELS = 3
Details = Callable[[Array], dict[str, Array]]


def levels_of(starts: Array, ends: Array) -> Array:
    """Returns a level for each span, so that spans which overlap are drawn apart.

    Each takes the first level that is free. Those that find none share the last.
    """
    levels, left = np.zeros(len(starts), np.uint8), np.arange(len(starts))
    for level in range(1, MOST_LEVELS):
        if len(left):
            left = left[~_fit_in_one_level(starts[left], ends[left])]
            levels[left] = level
    return levels


def _fit_in_one_level(starts: Array, ends: Array) -> Array:
    """Returns which spans a level takes: the first, then always the next that it is free for."""
    is_taken = np.append(True, starts[1:] >= np.maximum.accumulate(ends)[:-1])
    crowded = np.flatnonzero(~(is_taken & np.append(is_taken[1:], True)))
    following = np.searchsorted(starts[crowded], ends[crowded])
    following = np.append(np.maximum(following, np.arange(len(crowded)) + 1), len(crowded))
    is_reached = np.append(is_taken[crowded], True)
    # From each span that is surely taken it follows one step, then two more, then four...
    while not is_reached[reached := following[is_reached]].all():
        is_reached[reached], following = True, following[following]
    is_taken[crowded] = is_reached[:-1]
    return is_taken


class _Level:
    """Some of the spans, by their places in `columns` and in the order of their starts."""

    def __init__(self, columns: Mapping[str, Array], places: Array, details: Details) -> None:
        self._columns = {name: column[places] for name, column in columns.items()}
        self._places, self._details = places.astype(np.uint32), details
        self._starts, self._ends = self._columns["start_ns"], self._columns["end_ns"]
        self._load = Load(self._starts, self._ends)
        self._outliers = self._starts[self._columns["outlier"]] if "outlier" in columns else None
        # Of the spans up to each, the one that ends last. It is that span unless they overlap.
        self._reach, self._outlasting = self._ends, None
        if (self._ends[1:] < self._ends[:-1]).any():
            self._reach = np.maximum.accumulate(self._ends)
            ends_last = np.where(self._ends == self._reach, np.arange(len(self._ends)), 0)
            self._outlasting = np.maximum.accumulate(ends_last)

    def draw(self, window: Window, texts: Sequence[str]) -> Row:
        edges = window.edges()
        begun = np.searchsorted(self._starts, edges)
        first = min(int(np.searchsorted(self._reach, edges[0], "right")), begun[0])
        if begun[-1] - first <= window.pixels // 2:
            rows = np.arange(first, begun[-1])
            return {"marks": self._marks(rows[self._ends[rows] >= edges[0]], texts)}
        typical = self._typical(edges, begun)
        shown = np.unique(typical[typical >= 0])
        wide_ns = _WIDE_PIXELS * (edges[-1] - edges[0]) / window.pixels
        numbers, labels = np.unique(self._columns["name"][typical], return_inverse=True)
        row = {
            "marks": self._marks(shown[self._ends[shown] - self._starts[shown] > wide_ns], texts),
            "busy": self._load.between(edges).round(3).tolist(),
            "counts": np.diff(begun).tolist(),
            "labels": np.where(typical < 0, -1, labels).tolist(),
            "names": [texts[number] for number in numbers.tolist()],
        }
        if self._outliers is not None:
            row["outliers"] = np.diff(np.searchsorted(self._outliers, edges)).tolist()
        return row

    def _typical(self, edges: Array, begun: Array) -> Array:
        """For each pixel, the longest of its first span and those under a few probes, or -1."""
        steps = np.arange(_PROBES_A_PIXEL)[:, None]
        probes = edges[:-1] + np.diff(edges) * steps // _PROBES_A_PIXEL
        before = np.searchsorted(self._starts, probes, "right") - 1
        under = before if self._outlasting is None else self._outlasting[before]
        under = np.where((before >= 0) & (self._ends[under] > probes), under, -1)
        candidates = np.vstack([under, np.where(np.diff(begun) > 0, begun[:-1], -1)])
        lengths = np.where(candidates < 0, -1, self._ends[candidates] - self._starts[candidates])
        return np.asarray(candidates[lengths.argmax(axis=0), np.arange(candidates.shape[1])])

    def _marks(self, rows: Array, texts: Sequence[str]) -> list[Row]:
        found = taken(self._columns, rows) | self._details(self._places[rows])
        columns = {name: column.tolist() for name, column in found.items()}
        columns["name"] = [texts[number] for number in columns["name"]]
        return [dict(zip(columns, one, strict=True)) for one in zip(*columns.values(), strict=True)]


class Marks:
    """Draws named spans.

    `columns` has `name`, `start_ns`, `end_ns`, and perhaps `outlier`. `details` gives whatever else
    the marks at some places in those should tell. It is asked only for marks that are shown.
    """

    def __init__(
        self, columns: Mapping[str, Array], texts: Sequence[str], details: Details = lambda _: {}
    ) -> None:
        self._texts = texts
        order = span_order(columns["start_ns"], columns["end_ns"])
        levels = levels_of(columns["start_ns"][order], columns["end_ns"][order])
        self._levels = [_Level(columns, order[rows], details) for rows in groups(levels)]

    def draw(self, window: Window) -> Row:
        levels = [level.draw(window, self._texts) for level in self._levels]
        return {"shape": "marks", "levels": levels}
