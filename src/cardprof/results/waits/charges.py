"""Gives stacks to stretches of threads' time.

Running time goes to the nearest sample, and a wait to the stack that was read in it. A wait that
was not read is covered as the time between samples is: a read wait of its thread stands for it.
"""

from typing import NamedTuple

import numpy as np

from cardprof.results.decode.native import ROOT_NODE
from cardprof.results.trace.arrays import Array, ranges
from cardprof.results.waits import intervals
from cardprof.results.waits.activity import MOST_PERIODS_APART, Activity
from cardprof.results.waits.branches import Branches
from cardprof.results.waits.intervals import NONE, Intervals
from cardprof.results.waits.marks import Mark
from cardprof.results.waits.segments import State

_SHORT_WAIT_NS = (
    20_000_000  # The agent looks several times in a longer one, unless it is kept back.
)
_CLASSES_PER_DOUBLING = (8, 1, 0.5)  # Of waits' lengths, from the finest to the coarsest.
_MOST_CLASSES = 1 << 10


class Wanted(NamedTuple):
    """The stretches to charge. Each lies within one life, and no two overlap."""

    places: Intervals
    # A sample or a read stands only for time of its own group, which is within one life.
    groups: Array
    # For each stretch, the stack of its running time if its group has no sample.
    unsampled_nodes: Array


class Charges(NamedTuple):
    """Pieces that cover the wanted stretches exactly."""

    places: Intervals
    stretches: Array  # The row of each piece's stretch.
    nodes: Array
    # For a piece of a wait outside any traced call: its segment, and the segment whose read it has.
    waits: Array
    reads: Array

    def take(self, rows: Array) -> "Charges":
        return Charges(self.places.take(rows), *(column[rows] for column in self[1:]))


class _Pieces(NamedTuple):
    places: Intervals
    stretches: Array
    segments: Array

    def take(self, rows: Array) -> "_Pieces":
        return _Pieces(self.places.take(rows), self.stretches[rows], self.segments[rows])

    def cut(self, by: Intervals) -> tuple["_Pieces", Array]:
        """Returns the pieces cut at the edges of `by`, and which of those holds each."""
        places, rows, holders = intervals.cut(self.places, by)
        return _Pieces(places, self.stretches[rows], self.segments[rows]), holders

    def charged(self, nodes: Array | np.uint32) -> Charges:
        nothing = np.broadcast_to(NONE, len(self.stretches))
        nodes = np.broadcast_to(np.asarray(nodes, np.uint32), len(self.stretches))
        return Charges(self.places, self.stretches, nodes, nothing, nothing)


def charge(activity: Activity, branches: Branches, wanted: Wanted, by_calls: bool) -> Charges:
    """Returns the wanted time with its stacks.

    With `by_calls`, time within a traced call has that call's own stack, which is exact however
    short the time is. Otherwise only what has no sample or read gets it.
    """
    pieces = _Pieces(*intervals.overlaps(wanted.places, activity.segments.places))
    parts = []
    if by_calls:
        pieces, calls = pieces.cut(activity.calls)
        nodes = activity.call_nodes(calls[calls != NONE])
        in_calls, pieces = pieces.take(calls != NONE), pieces.take(calls == NONE)
        is_ready = activity.segments.states[in_calls.segments] == State.PREEMPTED
        nodes[is_ready] = branches.marked(nodes[is_ready], Mark.READY)
        parts.append(in_calls.charged(nodes))
    states = activity.segments.states[pieces.segments]
    on_cpus = pieces.take((states == State.RUNNING) | (states == State.PREEMPTED))
    parts += _by_samples(activity, branches, wanted, on_cpus)
    parts.append(_by_reads(activity, branches, wanted, pieces.take(states == State.BLOCKED)))
    for state, mark in ((State.NEW, Mark.READY), (State.UNKNOWN, Mark.NO_SWITCHES)):
        parts.append(pieces.take(states == state).charged(branches.alone(mark)))
    places, *columns = zip(*parts, strict=True)
    edges = map(np.concatenate, zip(*places, strict=True))
    return Charges(Intervals(*edges), *map(np.concatenate, columns))


def _by_samples(
    activity: Activity, branches: Branches, wanted: Wanted, pieces: _Pieces
) -> list[Charges]:
    """Charges the pieces in which a thread ran or was preempted.

    Each group's running time is laid end to end, and shared among the samples that fell into it.
    So gaps that are far shorter than a period get the samples of their own kind, and no others.
    """
    pieces, holes = pieces.cut(activity.unsampled)
    parts = [pieces.take(holes != NONE).charged(branches.alone(Mark.UNSAMPLED))]
    pieces = pieces.take(holes == NONE)
    pieces = pieces.take(np.argsort(pieces.places.starts, kind="stable"))
    firsts, ends = (np.searchsorted(activity.sample_places, edge) for edge in pieces.places)
    samples, holders = ranges(firsts, ends - firsts), np.repeat(np.arange(len(ends)), ends - firsts)

    order = np.argsort(wanted.groups[pieces.stretches], kind="stable")
    holders, pieces = np.argsort(order, kind="stable")[holders], pieces.take(order)
    groups = wanted.groups[pieces.stretches]
    is_running = activity.segments.states[pieces.segments] == State.RUNNING
    laid = intervals.end_to_end(np.where(is_running, pieces.places.lengths, 0))
    shifts = pieces.places.starts - laid.starts
    points = np.minimum(activity.sample_places[samples] - shifts[holders], laid.ends[holders])
    order = np.lexsort((points, holders))
    points, holders, nodes = points[order], holders[order], activity.sample_nodes[samples[order]]

    is_first, is_last = (np.diff(groups, **{end: NONE}) != 0 for end in ("prepend", "append"))
    of_groups = Intervals(laid.starts[is_first], laid.ends[is_last])
    territories = intervals.territories(of_groups, points, np.cumsum(is_first)[holders] - 1)
    places, rows, owners = intervals.cut(laid, territories)
    running = pieces.take(rows)._replace(places=places.shifted(shifts[rows]))
    found = np.append(nodes, np.uint32(ROOT_NODE))[owners]
    found = np.where(owners == NONE, wanted.unsampled_nodes[running.stretches], found)
    parts.append(running.charged(found))

    preempted, at = pieces.take(~is_running), laid.starts[~is_running]
    near = intervals.nearest(groups[~is_running], at, groups[holders], points)
    is_far = np.abs(np.append(points, 0)[near] - at) > MOST_PERIODS_APART * activity.period_ns
    callers = np.append(nodes, np.uint32(ROOT_NODE))[np.where(is_far, NONE, near)]
    in_calls = activity.call_nodes(intervals.holding(activity.calls, preempted.places.starts))
    callers = np.where(in_calls == ROOT_NODE, callers, in_calls)
    return [*parts, preempted.charged(branches.marked(callers, Mark.READY))]


def _by_reads(activity: Activity, branches: Branches, wanted: Wanted, pieces: _Pieces) -> Charges:
    """Charges the pieces in which a thread was blocked."""
    waits, recorded = pieces.segments, activity.recorded
    places, lives = activity.segments.places.take(waits), activity.segments.lives[waits]
    in_calls = activity.call_nodes(intervals.holding(activity.calls, places.starts))
    is_read = activity.read_nodes[waits] != ROOT_NODE
    is_recorded = places.ends - activity.axis.shifts[lives] > recorded.reading_since_ns
    stand_ins = _stand_ins(
        places,
        (wanted.groups[pieces.stretches], lives),
        np.flatnonzero(is_read & (in_calls == ROOT_NODE)),
        np.flatnonzero(~is_read & (in_calls == ROOT_NODE) & is_recorded),
    )
    reads = np.where(is_read, waits, np.append(waits, NONE)[stand_ins])
    nodes = np.select(
        [
            reads != NONE,
            in_calls != ROOT_NODE,
            ~is_recorded,
            np.isin(activity.axis.lives["pid"][lives], recorded.refused_pids),
            places.lengths < _SHORT_WAIT_NS,
        ],
        [
            activity.read_nodes[reads],
            in_calls,
            *(branches.alone(mark) for mark in (Mark.NOT_RECORDED, Mark.REFUSED, Mark.TOO_SHORT)),
        ],
        branches.alone(Mark.MISSED),
    )
    waits = np.where((in_calls == ROOT_NODE) & (reads != NONE), waits, NONE)
    return Charges(pieces.places, pieces.stretches, nodes, waits, reads)


def _stand_ins(waits: Intervals, groupings: tuple[Array, ...], read: Array, unread: Array) -> Array:
    """Returns the row of the read wait that stands for each unread one. The others have NONE.

    It is the nearest of the same length. The chance that a wait is read depends on its length and
    not on its stack, so the read ones are a fair sample only of the waits that are as long.
    """
    found, doublings = np.full(len(waits.starts), NONE), np.log2(waits.lengths)
    for per_doubling in _CLASSES_PER_DOUBLING:
        for groups in groupings:
            keys = groups * _MOST_CLASSES + (doublings * per_doubling).astype(np.int64)
            near = intervals.nearest(
                keys[unread], waits.starts[unread], keys[read], waits.starts[read]
            )
            found[unread[near != NONE]] = read[near[near != NONE]]
            unread = unread[near == NONE]
    return found
