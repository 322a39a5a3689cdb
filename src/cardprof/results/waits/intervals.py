"""Arithmetic on many intervals at once. An interval holds its start, but not its end."""

from typing import NamedTuple

import numpy as np

from cardprof.results.trace.arrays import Array, ranges, span_order

NONE = -1  # In place of a row's number.
_EVER = 1 << 62


class Intervals(NamedTuple):
    starts: Array
    ends: Array

    @property
    def lengths(self) -> Array:
        return np.asarray(self.ends - self.starts)

    def take(self, rows: Array | slice) -> "Intervals":
        return Intervals(self.starts[rows], self.ends[rows])

    def shifted(self, by: Array) -> "Intervals":
        return Intervals(self.starts + by, self.ends + by)


def end_to_end(lengths: Array) -> Intervals:
    """Returns intervals of these lengths, the first from 0 and each from the end of the last."""
    ends = np.cumsum(lengths, dtype=np.int64)
    return Intervals(ends - lengths, ends)


def made_disjoint(intervals: Intervals) -> tuple[Intervals, Array]:
    """Returns the intervals in order, each without what an earlier one covers, and their rows."""
    rows = span_order(*intervals)
    starts, ends = intervals.take(rows)
    starts[1:] = np.maximum(starts[1:], np.maximum.accumulate(ends)[:-1])
    is_left = ends > starts
    return Intervals(starts, ends).take(is_left), rows[is_left]


def holding(disjoint: Intervals, points: Array) -> Array:
    """Returns the row of the interval that holds each point, or NONE. They must be in order."""
    rows = np.searchsorted(disjoint.starts, points, "right") - 1
    return np.where(points < np.append(disjoint.ends, -_EVER)[rows], rows, NONE)


def are_touched(some: Intervals, disjoint: Intervals) -> Array:
    """Returns which of `some` overlap any of `disjoint`, which must be in order."""
    following = np.searchsorted(disjoint.ends, some.starts, "right")
    return np.asarray(np.append(disjoint.starts, _EVER)[following] < some.ends)


def may_touch(some: Intervals, disjoint: Intervals) -> Array:
    """Returns what `are_touched` does, and some near those. It is quicker for shuffled ones."""
    if not len(some.starts):
        return np.empty(0, bool)
    first, last = int(min(map(np.min, some))), int(max(map(np.max, some)))
    near = slice(disjoint.ends.searchsorted(first), disjoint.starts.searchsorted(last))
    bits = ((last - first) // len(some.starts)).bit_length()  # Of a bin's width.
    begun, ended = (
        np.cumsum(
            np.bincount((edge.clip(first, last) - first) >> bits, minlength=len(some.starts) + 1)
        )
        for edge in disjoint.take(near)
    )
    return np.asarray(
        begun[(some.ends - first) >> bits] > np.append(0, ended)[(some.starts - first) >> bits]
    )


def overlaps(some: Intervals, disjoint: Intervals) -> tuple[Intervals, Array, Array]:
    """Returns each overlap of one of `some` with one of `disjoint`, and its row in both.

    `disjoint` must be in order. The overlaps are in the order of `some`, and none is empty.
    """
    firsts = np.searchsorted(disjoint.ends, some.starts, "right")
    counts = np.maximum(np.searchsorted(disjoint.starts, some.ends, "left") - firsts, 0)
    rows = np.repeat(np.arange(len(counts)), counts)
    others = ranges(firsts, counts)
    shared = Intervals(
        np.maximum(some.starts[rows], disjoint.starts[others]),
        np.minimum(some.ends[rows], disjoint.ends[others]),
    )
    is_real = shared.ends > shared.starts
    if is_real.all():
        return shared, rows, others
    return shared.take(is_real), rows[is_real], others[is_real]


def cut(some: Intervals, disjoint: Intervals) -> tuple[Intervals, Array, Array]:
    """Cuts `some` at every edge of `disjoint`.

    It returns the pieces as `overlaps` does, and also those in none of `disjoint`, with NONE.
    """
    edges = np.concatenate([[-_EVER], np.column_stack(disjoint).ravel(), [_EVER]])
    pieces, rows, between = overlaps(some, Intervals(edges[:-1], edges[1:]))
    return pieces, rows, np.where(between % 2, between // 2, NONE)


def nearest(groups: Array, points: Array, known_groups: Array, known_points: Array) -> Array:
    """Returns, for each point, the row of the nearest known point of its group, or NONE."""
    count = len(known_points)
    if not count:
        return np.full(len(points), NONE)
    distinct, in_order = np.unique(known_groups), np.sort(known_points)

    def keys(groups: Array, points: Array) -> Array:
        # Ranks are small enough to share one number, which the values themselves are not.
        ranks = np.searchsorted(distinct, groups) * (count + 1)
        return np.asarray(ranks + np.searchsorted(in_order, points))

    known_keys = keys(known_groups, known_points)
    order = np.argsort(known_keys, kind="stable")
    places = np.searchsorted(known_keys[order], keys(groups, points))
    before, after = order[np.maximum(places - 1, 0)], order[np.minimum(places, count - 1)]
    to_before, to_after = (
        np.where(known_groups[rows] == groups, np.abs(known_points[rows] - points), _EVER)
        for rows in (before, after)
    )
    found = np.where(to_before <= to_after, before, after)
    return np.where(np.minimum(to_before, to_after) < _EVER, found, NONE)


def territories(groups: Intervals, points: Array, group_of_point: Array) -> Intervals:
    """Returns the part of its group's interval that is nearer to each point than to any other.

    The points must be in order.
    """
    starts, ends = groups.take(group_of_point)
    middles = (points[:-1] + points[1:]) // 2
    are_together = group_of_point[:-1] == group_of_point[1:]
    starts[1:] = np.where(are_together, middles, starts[1:])
    ends[:-1] = np.where(are_together, middles, ends[:-1])
    return Intervals(starts, ends)
