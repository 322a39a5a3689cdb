"""Works out the rows of `wall-time` and `device-idle` from a finished index."""

import re
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from cardprof.common.errors import DamagedFile
from cardprof.common.wait_causes import Cause
from cardprof.results import pauses
from cardprof.results.index.derived import Stretches, WorkedOut, stored
from cardprof.results.index.index import Index
from cardprof.results.index.summary import DerivedEvent, Thread
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.pieces import Pieces
from cardprof.results.trace.tables import Columns, Trace
from cardprof.results.waits import notes, store
from cardprof.results.waits.activity import NEVER_NS, READ, Activity, Recorded
from cardprof.results.waits.branches import Branches
from cardprof.results.waits.charges import Wanted, charge
from cardprof.results.waits.device_idle import device_idle
from cardprof.results.waits.intervals import NONE, Intervals, holding, overlaps
from cardprof.results.waits.marks import Mark
from cardprof.results.waits.samples import TimedSamples
from cardprof.results.waits.segments import LIFE

_CYCLES = re.compile(r"(^|/)((cpu|ref)[-_])?cycles($|[:/,])", re.I)
# The command that ended each row's gap, its device, and whether its thread was on a CPU.
_OF_IDLE = {"ended_by": "<i8", "device": "<u4", "is_running": "?"}
_IDLE_KEYS = ("device", "is_running")


def work_out(index: Index, event: DerivedEvent) -> WorkedOut:
    """Returns the rows of one of the two events."""
    facts, recorded = _load(index)
    marks = {mark: facts.location_of_mark[mark.name] for mark in Mark}
    activity, branches = Activity(recorded), Branches(index.nodes, marks)
    index.release()
    if event.name == store.WALL_TIME:
        unread, threads = notes.Unread(len(activity.axis.lives)), facts.threads
        rows = stored(index, _wall_time(activity, branches, index.summary.paused, unread))
        said = notes.on_wall_time(activity, unread, threads)
    else:
        threads, devices = index.trace.lists.threads, index.trace.sums("commands")["device"]
        rows = stored(index, _device_idle(activity, branches, index.trace), _OF_IDLE, _IDLE_KEYS)
        said = notes.on_device_idle(len(np.unique(devices)), branches)
    return WorkedOut(replace(event, threads=threads, notes=said), rows, branches.added)


def _wall_time(
    activity: Activity, branches: Branches, paused: pauses.Spans, unread: notes.Unread
) -> Iterator[Columns]:
    axis = activity.axis
    times, lives, _ = overlaps(axis.times, Intervals(*pauses.as_arrays(pauses.between(paused))))
    unsampled = np.full(len(lives), branches.alone(Mark.UNSAMPLED))
    wanted = Wanted(times.shifted(axis.shifts[lives]), lives, lives, unsampled)
    for charges in charge(activity, branches, lives, wanted, by_calls=False):
        unread.add(branches, charges)
        starts = charges.places.starts - axis.shifts[charges.stretches]
        yield Stretches(starts, charges.places.lengths, charges.nodes, charges.stretches).columns


def _device_idle(activity: Activity, branches: Branches, trace: Trace) -> Iterator[Columns]:
    commands, handovers = Pieces.of(trace, "commands"), trace.table("handovers")
    tids, workers = _tids(trace.lists.threads), list(groups(handovers["thread"]))
    sample_nodes = _sample_nodes(activity) if workers else np.empty(0, np.uint32)
    launchers = tids[trace.sums("commands")["thread"]]
    for idle in device_idle(activity, branches, commands, tids, launchers):
        times, nodes, ended_by = idle.times, idle.nodes.copy(), idle.commands
        threads, enqueued, devices = commands.gathered(ended_by, "thread", "enqueued", "device")
        # A worker's launches continue the stack of the call that it works for, so its samples do.
        for worker in workers:
            its = np.flatnonzero(threads == handovers["thread"][worker[0]])
            its = its[np.isin(nodes[its], sample_nodes)]
            during = holding(
                Intervals(handovers["start"], handovers["end"]).take(worker), times.starts[its]
            )
            its, callers = its[during != NONE], handovers["node"][worker[during[during != NONE]]]
            nodes[its] = branches.grafted(callers, nodes[its])
        # Once its command is enqueued, a gap stays in the task in which that was done.
        moments = np.minimum(times.starts, enqueued)
        rows = Stretches(times.starts, times.lengths, nodes, threads, moments).columns
        yield rows | {"ended_by": ended_by, "device": devices, "is_running": idle.is_running}


def _sample_nodes(activity: Activity) -> Array:
    """Returns the stacks that any sample has."""
    batches = activity.batches(np.arange(len(activity.axis.lives)))
    found = (np.unique(activity.sampled(lives).nodes) for lives in batches)
    return np.unique(np.concatenate([np.empty(0, np.uint32), *found]))


def _tids(threads: list[Thread]) -> Array:
    return np.array([thread.tid for thread in threads], np.uint32)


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
    return facts, Recorded(
        lives,
        index.turns if index.summary.has_switches else None,
        _timed_samples(index),
        reads,
        Pieces.of(index.trace, "calls"),
        _tids(index.trace.lists.threads),
        NEVER_NS if facts.reading_since_ns is None else facts.reading_since_ns,
        tuple(facts.refused_pids),
        index.folder,
    )


def _timed_samples(index: Index) -> TimedSamples:
    """Returns the samples of a clock, or else of the cycles of every type of core."""
    events, columns = index.summary.events, index.columns
    clocks = [n for n, event in enumerate(events) if event.is_time and not event.is_gpu]
    cycles = [n for n, event in enumerate(events) if _CYCLES.search(event.name)]
    is_chosen = np.isin(np.arange(len(events)), clocks[:1] or cycles)
    not_taken = np.array([event.unsampled_location for event in events if event.unsampled])

    def are_timed(rows: Array) -> Array:
        is_timed = is_chosen[columns["event"][rows]]
        if len(not_taken):
            is_timed &= ~np.isin(columns["location"][rows], not_taken)
        return np.asarray(is_timed)

    return TimedSamples(columns, _tids(index.summary.threads), are_timed, index.release)
