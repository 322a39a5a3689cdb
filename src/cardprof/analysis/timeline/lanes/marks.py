"""Named spans: each by itself where there is room, and otherwise by the pixel."""

from collections.abc import Mapping, Sequence

import numpy as np

from cardprof.analysis.table import Row
from cardprof.analysis.timeline.lanes.amounts import Load, Window
from cardprof.results.trace.arrays import Array, groups

MOST_LEVELS = 8
_PROBES_A_PIXEL = 4
_WIDE_PIXELS = 3


def levels_of(starts: Array, ends: Array) -> Array:
    """Returns a level for each span, so that spans which overlap are drawn apart.

    Each takes the first level that is free. Those that find none share the last.
    """
    levels = np.zeros(len(starts), np.uint8)
    is_alone = np.append(True, starts[1:] >= np.maximum.accumulate(ends)[:-1])
    crowded = np.flatnonzero(~(is_alone & np.append(is_alone[1:], True)))
    free_from, chosen = [-(1 << 63)] * MOST_LEVELS, []
    for start, end in zip(starts[crowded].tolist(), ends[crowded].tolist(), strict=True):
        level = 0
        while free_from[level] > start and level < MOST_LEVELS - 1:
            level += 1
        free_from[level] = end
        chosen.append(level)
    levels[crowded] = chosen
    return levels


class _Level:
    def __init__(self, columns: Mapping[str, Array]) -> None:
        self._columns = columns
        self._starts, self._ends = columns["start_ns"], columns["end_ns"]
        self._load = Load(self._starts, self._ends)
        self._outliers = self._starts[columns["outlier"]] if "outlier" in columns else None
        # Of the spans up to each, the one that ends last. It is that span unless they overlap.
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
        under = self._outlasting[before]
        under = np.where((before >= 0) & (self._ends[under] > probes), under, -1)
        candidates = np.vstack([under, np.where(np.diff(begun) > 0, begun[:-1], -1)])
        lengths = np.where(candidates < 0, -1, self._ends[candidates] - self._starts[candidates])
        return np.asarray(candidates[lengths.argmax(axis=0), np.arange(candidates.shape[1])])

    def _marks(self, rows: Array, texts: Sequence[str]) -> list[Row]:
        columns = {name: column[rows].tolist() for name, column in self._columns.items()}
        columns["name"] = [texts[number] for number in columns["name"]]
        return [dict(zip(columns, one, strict=True)) for one in zip(*columns.values(), strict=True)]


class Marks:
    """Draws named spans.

    `columns` has `name`, `start_ns`, `end_ns`, and whatever else each mark should tell.
    """

    def __init__(self, columns: Mapping[str, Array], texts: Sequence[str]) -> None:
        self._texts = texts
        order = np.lexsort((-columns["end_ns"], columns["start_ns"]))
        levels = levels_of(columns["start_ns"][order], columns["end_ns"][order])
        self._levels = [
            _Level({name: column[order[rows]] for name, column in columns.items()})
            for rows in groups(levels)
        ]

    def draw(self, window: Window) -> Row:
        levels = [level.draw(window, self._texts) for level in self._levels]
        return {"shape": "marks", "levels": levels}
