"""Charges each gap of a device to what held up the command that ended it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cardprof.common.wait_causes import Cause
from cardprof.results.decode.native import ROOT_NODE
from cardprof.results.gaps import gaps
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.tables import Columns
from cardprof.results.waits.activity import Activity
from cardprof.results.waits.branches import Branches
from cardprof.results.waits.charges import Charges, Wanted, charge
from cardprof.results.waits.intervals import NONE, Intervals
from cardprof.results.waits.marks import Mark
from cardprof.results.waits.wakers import Wakers

# A data loader's batch passes from its worker through a feeding and a pinning thread.
_MOST_HAND_OVERS = 4


class Idle(NamedTuple):
    """Pieces of gaps, with their stacks and the rows of the commands that ended them."""

    times: Intervals
    nodes: Array
    commands: Array


def device_idle(activity: Activity, branches: Branches, commands: Columns, tids: Array) -> Idle:
    """Returns pieces that cover all gaps exactly. `tids` has each command's thread."""
    found, charger = gaps(commands), _Charger(activity, branches)
    launches = commands["node"][found.commands].astype(np.uint32)
    launches[launches == ROOT_NODE] = branches.alone(Mark.NO_STACK)
    enqueued = np.clip(commands["enqueued"][found.commands], found.starts, found.ends)
    lives = activity.axis.life_at(tids[found.commands], commands["enqueued"][found.commands])
    parts = [(Intervals(enqueued, found.ends), np.arange(len(lives)), Mark.LATENCY)]

    # Time that is outside the thread's life has no segments.
    known = np.flatnonzero(lives != NONE)
    held = Intervals(enqueued.copy(), enqueued.copy())
    for edge, life_edge in zip(held, activity.axis.times, strict=True):
        edge[known] = np.clip(life_edge[lives[known]], found.starts[known], enqueued[known])
    is_unborn = lives != NONE
    parts += [
        (Intervals(found.starts, held.starts).take(is_unborn), known, Mark.UNBORN),
        (Intervals(found.starts, held.starts).take(~is_unborn), ~is_unborn, Mark.NO_SWITCHES),
        (Intervals(held.ends, enqueued), np.arange(len(lives)), Mark.NO_SWITCHES),
    ]
    pieces = []
    for times, chosen, mark in parts:
        rows = np.arange(len(lives))[chosen][is_real := times.lengths > 0]
        pieces.append((times.take(is_real), branches.marked(launches[rows], mark), rows))

    # A thread that feeds several devices may hold up all of them at once.
    on_host = np.flatnonzero(held.lengths > 0)
    for rows in groups(commands["device"][found.commands[on_host]]):
        rows = on_host[rows]
        unsampled = branches.marked(launches[rows], Mark.BEFORE_LAUNCH)
        for times, nodes, stretches in charger.follow(
            held.take(rows), lives[rows], launches[rows], unsampled, _MOST_HAND_OVERS
        ):
            pieces.append((times, nodes, rows[stretches]))
    all_times, all_nodes, all_rows = zip(*pieces, strict=True)
    return Idle(
        Intervals(*map(np.concatenate, zip(*all_times, strict=True))),
        np.concatenate(all_nodes),
        found.commands[np.concatenate(all_rows)],
    )


class _Charger:
    def __init__(self, activity: Activity, branches: Branches) -> None:
        self._activity, self._branches = activity, branches

    @cached_property
    def _wakers(self) -> Wakers:
        return Wakers(self._activity)

    def follow(
        self, times: Intervals, lives: Array, kinds: Array, unsampled: Array, hand_overs: int
    ) -> Iterator[tuple[Intervals, Array, Array]]:
        """Yields pieces of these times, their stacks, and the rows that they came from.

        Times of one life and one kind are alike enough to share samples. Where a life waited for
        another, the other's stack continues its own, up to `hand_overs` times.
        """
        activity, branches, axis = self._activity, self._branches, self._activity.axis
        alike = np.unique(lives.astype(np.int64) << 32 | kinds, return_inverse=True)[1]
        wanted = Wanted(times.shifted(axis.shifts[lives]), alike, unsampled)
        charges = charge(activity, branches, wanted, by_calls=True)
        rows, nodes = charges.stretches, charges.nodes
        times, wakers = charges.places.shifted(-axis.shifts[lives[rows]]), self._mark(charges)
        if not hand_overs:
            wakers[:] = NONE
        yield times.take(wakers == NONE), nodes[wakers == NONE], rows[wakers == NONE]
        if not len(passed := np.flatnonzero(wakers != NONE)):
            return
        times, nodes, rows, wakers = times.take(passed), nodes[passed], rows[passed], wakers[passed]
        alive = Intervals(*(np.clip(edge[wakers], *times) for edge in axis.times))
        for outside in (Intervals(times.starts, alive.starts), Intervals(alive.ends, times.ends)):
            is_real = outside.lengths > 0
            yield outside.take(is_real), nodes[is_real], rows[is_real]
        unsampled = np.full(len(rows), branches.alone(Mark.UNSAMPLED), np.uint32)
        for inner, inner_nodes, outer in self.follow(
            alive, wakers, nodes, unsampled, hand_overs - 1
        ):
            yield inner, branches.grafted(nodes[outer], inner_nodes), rows[outer]

    def _mark(self, charges: Charges) -> Array:
        """Marks the waits for other threads in `charges`, and returns each piece's waker."""
        activity, wakers = self._activity, np.full(len(charges.nodes), NONE)
        rows = np.flatnonzero(charges.waits != NONE)
        causes = activity.causes[charges.reads[rows]]
        # Nobody ended a wait that timed out. Python's lock is waited for in turns that do.
        is_ended = (causes != Cause.OTHER) & ~activity.has_timed_out[charges.reads[rows]]
        is_ended |= causes == Cause.GIL
        if not is_ended.any():
            return wakers
        rows, causes = rows[is_ended], causes[is_ended]
        found = wakers[rows] = self._wakers.of(charges.waits[rows], causes)
        pids = activity.axis.lives["pid"]
        is_at_home = (found != NONE) & (
            pids[found] == pids[activity.segments.lives[charges.waits[rows]]]
        )
        for mark, is_so in (
            (Mark.FOR_GIL, causes == Cause.GIL),
            (Mark.FOR_THREAD, (causes != Cause.GIL) & (is_at_home | (causes == Cause.LOCK))),
            (Mark.FOR_PROCESS, ((found != NONE) & ~is_at_home) | (causes == Cause.CHILD)),
        ):
            charges.nodes[rows[is_so]] = self._branches.marked(charges.nodes[rows[is_so]], mark)
        return wakers
