"""Gives stacks to stretches of threads' time.

Running time goes to the nearest sample, and a wait to the stack that was read in it. A wait that
was not read is covered as the time between samples is: a read wait of its thread stands for it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cardprof.results.decode.native import ROOT_NODE
from cardprof.results.spill import Spill, Spilt
from cardprof.results.trace.arrays import (
    Array,
    concatenated,
    ranges,
    stable_order,
    taken,
    translated,
)
from cardprof.results.trace.tables import Columns
from cardprof.results.waits import intervals
from cardprof.results.waits.activity import MOST_PERIODS_APART, Activity, Calls, Sampled
from cardprof.results.waits.branches import Branches
from cardprof.results.waits.intervals import NONE, Intervals
from cardprof.results.waits.marks import Mark
from cardprof.results.waits.segments import State

_SHORT_WAIT_NS = (
    20_000_000  # The agent looks several times in a longer one, unless it is kept back.
)
_CLASSES_PER_DOUBLING = (8, 1, 0.5)  # Of waits' lengths, from the finest to the coarsest.
_MOST_CLASSES = 1 << 10
_EDGES = ("start", "end")


class Wanted(NamedTuple):
    """Stretches to charge. Each lies within one life, and no two overlap."""

    places: Intervals
    stretches: Array  # A number for each, which its pieces get.
    # A sample or a read stands only for time of its own group, which is within one life.
    groups: Array
    # For each stretch, the stack of its running time if its group has no sample.
    unsampled_nodes: Array


class Charges(NamedTuple):
    """Pieces of the wanted stretches, with their stacks."""

    places: Intervals
    stretches: Array
    segments: Array
    nodes: Array
    # For a piece of a wait outside any traced call: its segment, and the segment whose read it has.
    waits: Array
    reads: Array


class _Pieces(dict[str, Array]):
    """A table with `start`, `end`, `segment`, `stretch`, `group` and `unsampled_node`.

    Those in which a thread did not run gain `call`: the stack of the call that it was in.
    """

    @property
    def places(self) -> Intervals:
        return Intervals(self["start"], self["end"])

    def take(self, rows: Array) -> "_Pieces":
        return _Pieces(taken(self, np.flatnonzero(rows) if rows.dtype == bool else rows))

    def moved(self, rows: Array, places: Intervals) -> "_Pieces":
        """Returns these rows, with other places."""
        others = {name: column[rows] for name, column in self.items() if name not in _EDGES}
        return _Pieces(others, start=places.starts, end=places.ends)

    def cut(self, by: Intervals) -> tuple["_Pieces", Array]:
        """Returns the pieces cut at the edges of `by`, and which of those holds each."""
        places, rows, holders = intervals.cut(self.places, by)
        return self.moved(rows, places), holders

    def charged(self, nodes: Array | np.uint32) -> Charges:
        nothing = np.broadcast_to(NONE, len(self["start"]))
        nodes = np.broadcast_to(np.asarray(nodes, np.uint32), len(nothing))
        return Charges(self.places, self["stretch"], self["segment"], nodes, nothing, nothing)


class Charger:
    """Charges time that comes in parts, in order. All its Charges cover that time exactly.

    With `by_calls`, time within a traced call has that call's own stack, which is exact however
    short the time is. Otherwise only what has no sample or read gets it. `sampled` must have the
    samples of all wanted lives.
    """

    def __init__(
        self, activity: Activity, sampled: Sampled, branches: Branches, by_calls: bool
    ) -> None:
        self._activity, self._sampled, self._branches = activity, sampled, branches
        self._by_calls = by_calls
        self._numbers: dict[int, int] = {}  # Of the groups.
        self._running_ns = np.zeros(0, np.int64)  # So far, for each of those.
        # The nearest sample or read may be in a later part, so these wait until the end.
        self._spill, self._running = Spill(activity.recorded.folder), list[Spilt]()
        self._samples: list[Columns] = []
        self._preempted: list[Columns] = []
        self._blocked: list[Columns] = []

    def add(self, wanted: Wanted) -> Iterator[Charges]:
        """Yields those of a part's pieces whose stacks are known already."""
        branches, found = self._branches, self._activity.segments
        places, rows, segments = intervals.overlaps(wanted.places, found.places)
        numbers = translated(
            wanted.groups, lambda n: self._numbers.setdefault(n, len(self._numbers))
        )
        pieces = _Pieces(start=places.starts, end=places.ends, segment=segments)
        pieces.update(stretch=wanted.stretches[rows], group=numbers[rows])
        pieces.update(unsampled_node=wanted.unsampled_nodes[rows])
        calls = self._calls_for(pieces)
        if self._by_calls:
            pieces, holders = pieces.cut(calls.places)
            nodes = calls.nodes[holders[holders != NONE]]
            in_calls, pieces = pieces.take(holders != NONE), pieces.take(holders == NONE)
            is_ready = found.states[in_calls["segment"]] == State.PREEMPTED
            nodes[is_ready] = branches.marked(nodes[is_ready], Mark.READY)
            yield in_calls.charged(nodes)
        states = found.states[pieces["segment"]]
        for state, mark in ((State.NEW, Mark.READY), (State.UNKNOWN, Mark.NO_SWITCHES)):
            yield pieces.take(states == state).charged(branches.alone(mark))
        blocked = pieces.take(states == State.BLOCKED)
        blocked["call"] = calls.nodes_at(found.places.starts[blocked["segment"]])
        self._blocked.append(blocked)
        pieces = pieces.take((states == State.RUNNING) | (states == State.PREEMPTED))
        pieces, holes = pieces.cut(self._sampled.holes)
        yield pieces.take(holes != NONE).charged(branches.alone(Mark.UNSAMPLED))
        self._lay(pieces.take(holes == NONE), calls)

    def _calls_for(self, pieces: _Pieces) -> Calls:
        """Returns the calls that may give these pieces a stack, or in which their waits began."""
        found = self._activity.segments
        is_wait = (states := found.states[pieces["segment"]]) == State.BLOCKED
        waits = pieces["segment"][is_wait]
        others = pieces.take(self._by_calls | (states == State.PREEMPTED))
        starts = np.append(others["start"], found.places.starts[waits])
        ends = np.append(others["end"], found.places.starts[waits] + 1)
        lives = found.lives[np.append(others["segment"], waits)]
        return self._activity.calls_in(lives, Intervals(starts, ends))

    def _lay(self, pieces: _Pieces, calls: Calls) -> None:
        """Keeps pieces in which a thread ran or was preempted, and the samples that fell in them.

        Each group's running time is laid end to end, and shared among the samples that fell into
        it. So gaps that are far shorter than a period get the samples of their own kind, and no
        others. `laid` is a piece's or a sample's point in its group's running time.
        """
        order = stable_order(pieces["start"])
        pieces = pieces.take(order[stable_order(pieces["group"][order])])
        is_running = self._activity.segments.states[pieces["segment"]] == State.RUNNING
        lengths, groups = np.where(is_running, pieces.places.lengths, 0), pieces["group"]
        added = np.zeros(len(self._numbers), np.int64)
        np.add.at(added, groups, lengths)
        before = np.pad(self._running_ns, (0, len(added) - len(self._running_ns)))
        shifts = before - intervals.end_to_end(added).starts
        pieces["laid"] = intervals.end_to_end(lengths).starts + shifts[groups]
        self._running_ns = before + added

        firsts, ends = (np.searchsorted(self._sampled.places, edge) for edge in pieces.places)
        rows, holders = (
            ranges(firsts, ends - firsts),
            np.repeat(np.arange(len(ends)), ends - firsts),
        )
        within = np.minimum(self._sampled.places[rows] - pieces["start"][holders], lengths[holders])
        laid, nodes = pieces["laid"][holders] + within, self._sampled.nodes[rows]
        self._samples.append({"group": groups[holders], "laid": laid, "node": nodes})
        self._running.append(self._spill.add(pieces.take(is_running)))
        preempted = pieces.take(~is_running)
        self._preempted.append(preempted | {"call": calls.nodes_at(preempted["start"])})

    def rest(self) -> Iterator[Charges]:
        """Yields the remaining pieces, once all parts have been added."""
        if not self._running:
            return
        samples, of_groups = _drained(self._samples), intervals.end_to_end(self._running_ns)
        samples = samples.take(stable_order(samples["group"]))
        samples["laid"] += of_groups.starts[samples["group"]]
        samples["node"] = np.append(samples["node"], np.uint32(ROOT_NODE))  # For NONE.
        territories = intervals.territories(of_groups, samples["laid"], samples["group"])
        for spilt in self._running:
            pieces = _Pieces(self._spill.read(spilt))
            shifts = pieces["start"] - pieces.pop("laid") - of_groups.starts[pieces["group"]]
            places, rows, owners = intervals.cut(pieces.places.shifted(-shifts), territories)
            pieces = pieces.moved(rows, places.shifted(shifts[rows]))
            nodes = np.where(owners == NONE, pieces["unsampled_node"], samples["node"][owners])
            yield pieces.charged(nodes)
        pieces = _drained(self._preempted)
        pieces["laid"] += of_groups.starts[pieces["group"]]
        yield self._by_nearest_samples(pieces, samples)
        yield _by_reads(self._activity, self._branches, _drained(self._blocked))

    def _by_nearest_samples(self, pieces: _Pieces, samples: Columns) -> Charges:
        """Charges the pieces in which a thread was preempted."""
        activity, at = self._activity, pieces["laid"]
        near = intervals.nearest(pieces["group"], at, samples["group"], samples["laid"])
        distances = np.abs(np.append(samples["laid"], 0)[near] - at)
        is_far = distances > MOST_PERIODS_APART * activity.period_ns
        callers = samples["node"][np.where(is_far, NONE, near)]
        callers = np.where(pieces["call"] == ROOT_NODE, callers, pieces["call"])
        return pieces.charged(self._branches.marked(callers, Mark.READY))


def charge(
    activity: Activity, branches: Branches, lives: Array, wanted: Wanted, by_calls: bool
) -> Iterator[Charges]:
    """Yields pieces that cover the stretches exactly. `lives` has the life of each."""
    for batch in activity.batches(np.unique(lives)):
        rows = np.flatnonzero(np.isin(lives, batch))
        charger = Charger(activity, activity.sampled(batch), branches, by_calls)
        yield from charger.add(Wanted(wanted.places.take(rows), *(c[rows] for c in wanted[1:])))
        yield from charger.rest()


def _drained(parts: list[Columns]) -> _Pieces:
    """Returns the parts as one table, and lets go of them."""
    whole = _Pieces(concatenated(parts))
    parts.clear()
    return whole


def _by_reads(activity: Activity, branches: Branches, pieces: _Pieces) -> Charges:
    """Charges the pieces in which a thread was blocked."""
    waits, recorded = pieces["segment"], activity.recorded
    places, lives = activity.segments.places.take(waits), activity.segments.lives[waits]
    in_calls = pieces["call"]
    is_read = activity.read_nodes[waits] != ROOT_NODE
    is_recorded = places.ends - activity.axis.shifts[lives] > recorded.reading_since_ns
    stand_ins = _stand_ins(
        places,
        (pieces["group"].astype(np.int64), lives),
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
    return Charges(pieces.places, pieces["stretch"], pieces["segment"], nodes, waits, reads)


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
