"""Works out the rows of `wall-time` and `device-idle` from a finished index."""

import re
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from cardprof.common.errors import DamagedFile
from cardprof.common.wait_causes import Cause
from cardprof.results import pauses
from cardprof.results.index.derived import Stretches
from cardprof.results.index.index import Index
from cardprof.results.index.summary import DerivedEvent, Thread
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.tables import Columns, Trace
from cardprof.results.waits import notes, store
from cardprof.results.waits.activity import NEVER_NS, READ, Activity, Recorded
from cardprof.results.waits.branches import Branches
from cardprof.results.waits.charges import Wanted, charge
from cardprof.results.waits.device_idle import device_idle
from cardprof.results.waits.intervals import NONE, Intervals, holding, overlaps
from cardprof.results.waits.marks import Mark
from cardprof.results.waits.segments import LIFE

_CYCLES = re.compile(r"(^|/)((cpu|ref)[-_])?cycles($|[:/,])", re.I)


class WorkedOut(NamedTuple):
    event: DerivedEvent  # With its threads and notes.
    rows: Stretches
    more_columns: Columns  # For idle time, `ended_by` has the command that ended each row's gap.
    added_nodes: Array  # They are numbered on from the index's.


def work_out(index: Index, event: DerivedEvent) -> WorkedOut:
    """Returns the rows of one of the two events."""
    facts, recorded = _load(index)
    marks = {mark: facts.location_of_mark[mark.name] for mark in Mark}
    activity, branches = Activity(recorded), Branches(index.nodes, marks)
    if event.name == store.WALL_TIME:
        return _wall_time(event, activity, branches, facts.threads, index.summary.paused)
    return _device_idle(event, activity, branches, index.trace)


def _wall_time(
    event: DerivedEvent,
    activity: Activity,
    branches: Branches,
    threads: list[Thread],
    paused: pauses.Spans,
) -> WorkedOut:
    axis = activity.axis
    times, lives, _ = overlaps(axis.times, Intervals(*pauses.as_arrays(pauses.between(paused))))
    unsampled = np.full(len(lives), branches.alone(Mark.UNSAMPLED))
    wanted = Wanted(times.shifted(axis.shifts[lives]), lives, unsampled)
    charges = charge(activity, branches, wanted, by_calls=False)
    charges.stretches[:] = lives[charges.stretches]
    starts = charges.places.starts - axis.shifts[charges.stretches]
    rows = Stretches(starts, charges.places.lengths, charges.nodes, charges.stretches)
    said = notes.on_wall_time(activity, branches, charges, threads)
    return WorkedOut(replace(event, threads=threads, notes=said), rows, {}, branches.added)


def _device_idle(
    event: DerivedEvent, activity: Activity, branches: Branches, trace: Trace
) -> WorkedOut:
    commands, threads = trace.table("commands"), trace.lists.threads
    tids = _tids(threads, commands["thread"])
    times, nodes, ended_by = device_idle(activity, branches, commands, tids)
    # A worker's launches continue the stack of the call that it works for, so its samples do too.
    handovers = trace.table("handovers")
    for worker in groups(handovers["thread"]):
        is_its = commands["thread"][ended_by] == handovers["thread"][worker[0]]
        its = np.flatnonzero(is_its & np.isin(nodes, activity.sample_nodes))
        during = holding(
            Intervals(handovers["start"], handovers["end"]).take(worker), times.starts[its]
        )
        its, callers = its[during != NONE], handovers["node"][worker[during[during != NONE]]]
        nodes[its] = branches.grafted(callers, nodes[its])
    # Once its command is enqueued, a gap stays in the task in which that was done.
    moments = np.minimum(times.starts, commands["enqueued"][ended_by])
    rows = Stretches(times.starts, times.lengths, nodes, commands["thread"][ended_by], moments)
    said = notes.on_device_idle(len(np.unique(commands["device"])), branches)
    event = replace(event, threads=threads, notes=said)
    return WorkedOut(event, rows, {"ended_by": ended_by}, branches.added)


def _tids(threads: list[Thread], numbers: Array) -> Array:
    return np.array([thread.tid for thread in threads], np.uint32)[numbers]


def blocked_reads(index: Index) -> Array:
    """Returns the reads of threads that seemed blocked. The index must have context switches."""
    reads = _stored(index)[2]
    return np.asarray(reads[reads["cause"] != Cause.RUNNING])


def _stored(index: Index) -> tuple[store.Facts, Array, Array]:
    """Returns the facts, the lives and the reads, which it checks, since C code trusts them."""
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
    return facts, lives, reads


def _load(index: Index) -> tuple[store.Facts, Recorded]:
    facts, lives, reads = _stored(index)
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
    is_timed = np.isin(columns["event"], clocks[:1] or cycles)
    if not_taken := [event.unsampled_location for event in events if event.unsampled]:
        is_timed &= ~np.isin(columns["location"], np.array(not_taken))
    rows = slice(None) if is_timed.all() else is_timed
    tids = _tids(index.summary.threads, columns["thread"][rows])
    return tids, columns["time"][rows], columns["node"][rows]
