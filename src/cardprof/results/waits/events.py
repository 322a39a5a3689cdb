"""Works out the rows of `wall-time` and `device-idle` from a finished index."""

import re
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from cardprof.common.errors import DamagedFile
from cardprof.results.index.derived import Stretches
from cardprof.results.index.index import Index
from cardprof.results.index.summary import DerivedEvent, Thread
from cardprof.results.trace.arrays import Array
from cardprof.results.waits import notes, store
from cardprof.results.waits.activity import NEVER_NS, READ, Activity, Recorded
from cardprof.results.waits.branches import Branches
from cardprof.results.waits.charges import Wanted, charge
from cardprof.results.waits.device_idle import device_idle
from cardprof.results.waits.intervals import Intervals
from cardprof.results.waits.marks import Mark
from cardprof.results.waits.segments import LIFE

_CYCLES = re.compile(r"(^|/)((cpu|ref)[-_])?cycles($|[:/,])", re.I)


class WorkedOut(NamedTuple):
    event: DerivedEvent  # With its threads and notes.
    rows: Stretches
    added_nodes: Array  # They are numbered on from the index's.


def work_out(index: Index, event: DerivedEvent) -> WorkedOut:
    """Returns the rows of one of the two events."""
    facts, recorded = _load(index)
    marks = {mark: facts.location_of_mark[mark.name] for mark in Mark}
    activity, branches = Activity(recorded), Branches(index.nodes, marks)
    if event.name == store.WALL_TIME:
        threads, (rows, said) = facts.threads, _wall_time(activity, branches, facts.threads)
    else:
        threads, (rows, said) = index.trace.lists.threads, _device_idle(activity, branches, index)
    return WorkedOut(replace(event, threads=threads, notes=said), rows, branches.added)


def _wall_time(
    activity: Activity, branches: Branches, threads: list[Thread]
) -> tuple[Stretches, list[str]]:
    axis = activity.axis
    lives = np.arange(len(axis.lives))
    unsampled = np.full(len(lives), branches.alone(Mark.UNSAMPLED), np.uint32)
    charges = charge(activity, branches, Wanted(axis.places, lives, unsampled), by_calls=False)
    starts = charges.places.starts - axis.shifts[charges.stretches]
    rows = Stretches(starts, charges.places.lengths, charges.nodes, charges.stretches)
    return rows, notes.on_wall_time(activity, branches, charges, threads)


def _device_idle(
    activity: Activity, branches: Branches, index: Index
) -> tuple[Stretches, list[str]]:
    commands = index.trace.table("commands")
    tids = _tids(index.trace.lists.threads, commands["thread"])
    times, nodes, ending = device_idle(activity, branches, commands, tids)
    # Once its command is enqueued, a gap stays in the task in which that was done.
    moments = np.minimum(times.starts, commands["enqueued"][ending])
    rows = Stretches(times.starts, times.lengths, nodes, commands["thread"][ending], moments)
    return rows, notes.on_device_idle(len(np.unique(commands["device"][ending])))


def _tids(threads: list[Thread], numbers: Array) -> Array:
    return np.array([thread.tid for thread in threads], np.uint32)[numbers]


def _load(index: Index) -> tuple[store.Facts, Recorded]:
    damage = DamagedFile(f"{index.folder} is damaged; remove it, and it will be rebuilt")
    try:
        facts = msgspec.msgpack.decode((index.folder / store.FACTS).read_bytes(), type=store.Facts)
        lives, reads = index.mapped(store.LIVES, LIFE), index.mapped(store.READS, READ)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise damage from error
    if not (
        len(lives) == len(facts.threads)
        and (lives["start"] <= lives["end"]).all()
        and (lives["tid"][:-1] <= lives["tid"][1:]).all()
        and (reads["node"] < len(index.nodes)).all()
        and all(0 <= facts.location_of_mark.get(m.name, -1) < len(index.locations) for m in Mark)
    ):
        raise damage
    calls = index.trace.table("calls")
    return facts, Recorded(
        lives,
        index.turns if index.summary.has_switches else None,
        _timed_samples(index),
        reads,
        (
            _tids(index.trace.lists.threads, calls["thread"]),
            Intervals(calls["start"], calls["end"]),
            calls["node"],
        ),
        NEVER_NS if facts.reading_since_ns is None else facts.reading_since_ns,
        tuple(facts.refused_pids),
    )


def _timed_samples(index: Index) -> tuple[Array, Array, Array]:
    """Returns the tids, times and nodes of the samples that measure CPU time.

    They are those of a clock, or else of the cycles of every type of core.
    """
    events, columns = index.summary.events, index.columns
    clocks = [n for n, event in enumerate(events) if event.is_time and not event.is_gpu]
    cycles = [n for n, event in enumerate(events) if _CYCLES.search(event.name)]
    rows = np.flatnonzero(np.isin(columns["event"], clocks[:1] or cycles))
    tids = _tids(index.summary.threads, columns["thread"][rows])
    return tids, columns["time"][rows], columns["node"][rows]
