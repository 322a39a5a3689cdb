"""Charges each gap of a device to what held up the command that ended it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cardprof.common.wait_causes import Cause
from cardprof.results.decode.native import ROOT_NODE
from cardprof.results.gaps import Gaps, gaps_in_parts
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.pieces import Pieces
from cardprof.results.waits.activity import Activity
from cardprof.results.waits.branches import Branches
from cardprof.results.waits.charges import Charger, Charges, Wanted, charge
from cardprof.results.waits.intervals import NONE, Intervals
from cardprof.results.waits.marks import Mark
from cardprof.results.waits.segments import Axis
from cardprof.results.waits.wakers import Wakers

# A data loader's batch passes from its worker through a feeding and a pinning thread.
_MOST_HAND_OVERS = 4


class Idle(NamedTuple):
    """Pieces of gaps, with their stacks and the rows of the commands that ended them."""

    times: Intervals
    nodes: Array
    commands: Array
    is_running: Array  # Whether the thread of that command was on a CPU, before it enqueued it.


def device_idle(
    activity: Activity, branches: Branches, commands: Pieces, tids: Array, launchers: Array
) -> Iterator[Idle]:
    """Yields pieces that cover all gaps exactly.

    `tids` has the tid of each of the trace's threads, and `launchers` those that have commands.
    """
    axis, table, follower = activity.axis, commands.table, _Follower(activity, branches)
    sampled = activity.sampled(np.flatnonzero(np.isin(axis.lives["tid"], launchers)))
    # A thread that feeds several devices may hold up all of them at once.
    chargers: dict[int, Charger] = defaultdict(lambda: Charger(activity, sampled, branches, True))
    for device, found in gaps_in_parts(commands):
        launches = table["node"][found.commands].astype(np.uint32)
        launches[launches == ROOT_NODE] = branches.alone(Mark.NO_STACK)
        enqueued = table["enqueued"][found.commands]
        lives = axis.life_at(tids[table["thread"][found.commands]], enqueued)
        held, marked = _on_host(axis, found, lives, np.clip(enqueued, found.starts, found.ends))
        for times, rows, mark in marked:
            nodes = branches.marked(launches[rows], mark)
            yield Idle(times, nodes, found.commands[rows], np.zeros(len(rows), bool))
        if len(rows := np.flatnonzero(held.lengths > 0)):
            unsampled = branches.marked(launches[rows], Mark.BEFORE_LAUNCH)
            places = held.take(rows).shifted(axis.shifts[lives[rows]])
            alike = _alike(lives[rows], launches[rows])
            wanted = Wanted(places, found.commands[rows], alike, unsampled)
            yield from follower.follow(chargers[device].add(wanted), _MOST_HAND_OVERS)
    for charger in chargers.values():
        yield from follower.follow(charger.rest(), _MOST_HAND_OVERS)


def _on_host(
    axis: Axis, found: Gaps, lives: Array, enqueued: Array
) -> tuple[Intervals, list[tuple[Intervals, Array, Mark]]]:
    """Returns the part of each gap in which its life had yet to enqueue the command.

    The other parts follow, with their gaps and the marks that they get.
    """
    # Time that is outside the thread's life has no segments.
    is_known = lives != NONE
    edges = (np.append(edge, 0)[lives].clip(found.starts, enqueued) for edge in axis.times)
    held = Intervals(*(np.where(is_known, edge, enqueued) for edge in edges))
    marked = []
    for times, is_chosen, mark in (
        (Intervals(enqueued, found.ends), True, Mark.LATENCY),
        (Intervals(found.starts, held.starts), is_known, Mark.UNBORN),
        (Intervals(found.starts, held.starts), ~is_known, Mark.NO_SWITCHES),
        (Intervals(held.ends, enqueued), True, Mark.NO_SWITCHES),
    ):
        rows = np.flatnonzero((times.ends > times.starts) & is_chosen)
        marked.append((times.take(rows), rows, mark))
    return held, marked


def _alike(lives: Array, kinds: Array) -> Array:
    """Returns groups. Times of one life and one kind are alike enough to share samples."""
    return np.asarray(lives.astype(np.int64) << 32 | kinds)


class _Follower:
    def __init__(self, activity: Activity, branches: Branches) -> None:
        self._activity, self._branches = activity, branches

    @cached_property
    def _wakers(self) -> Wakers:
        return Wakers(self._activity)

    def follow(self, parts: Iterable[Charges], hand_overs: int) -> Iterator[Idle]:
        """Yields the charged pieces, with their stretches in the place of commands.

        Where a life waited for another, the other's stack continues its own, up to `hand_overs`
        times.
        """
        found, axis = self._activity.segments, self._activity.axis
        waiting = []
        for charges in parts:
            times = charges.places.shifted(-axis.shifts[found.lives[charges.segments]])
            wakers = self._mark(charges)
            is_running = self._activity.are_on_cpus(charges.segments)
            idle = Idle(times, charges.nodes, charges.stretches, is_running)
            if hand_overs and (is_passed := wakers != NONE).any():
                columns = (*times, charges.nodes, charges.stretches, wakers)
                waiting.append([column[is_passed] for column in columns])
                idle = Idle(times.take(~is_passed), *(column[~is_passed] for column in idle[1:]))
            yield idle
        if waiting:
            starts, ends, nodes, rows, wakers = map(np.concatenate, zip(*waiting, strict=True))
            waits = Idle(Intervals(starts, ends), nodes, rows, np.zeros(len(rows), bool))
            yield from self._continued(waits, wakers, hand_overs - 1)

    def _continued(self, waits: Idle, wakers: Array, hand_overs: int) -> Iterator[Idle]:
        """Yields the pieces of these waits, with what their wakers did meanwhile."""
        branches, axis, times = self._branches, self._activity.axis, waits.times
        alive = Intervals(*(np.clip(edge[wakers], *times) for edge in axis.times))
        for outside in (Intervals(times.starts, alive.starts), Intervals(alive.ends, times.ends)):
            is_real = outside.lengths > 0
            yield Idle(outside.take(is_real), *(column[is_real] for column in waits[1:]))
        unsampled = np.full(len(wakers), branches.alone(Mark.UNSAMPLED), np.uint32)
        places, alike = alive.shifted(axis.shifts[wakers]), _alike(wakers, waits.nodes)
        wanted = Wanted(places, np.arange(len(wakers)), alike, unsampled)
        parts = charge(self._activity, branches, wakers, wanted, by_calls=True)
        for inner, inner_nodes, outer, _ in self.follow(parts, hand_overs):
            nodes = branches.grafted(waits.nodes[outer], inner_nodes)
            yield Idle(inner, nodes, waits.commands[outer], waits.is_running[outer])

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
