"""Adds the rows of `[unsampled]`: the CPU time that threads used after their last samples.

Linux samples a thread after each whole period that it runs on a CPU, so its last, *unfinished*
period there gives no sample. Context switches show how long that period was. Each period's worth of
such time becomes one row, at a moment of one of those threads, and is read like a sample.

Whole periods without a sample have other causes, such as lost samples, stolen time and modes that
were not sampled. They are left out.
"""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cardprof.results.decode import native
from cardprof.results.index.rows import COLUMNS, UNKNOWN_CPU, RowWriter
from cardprof.results.index.summary import UNSAMPLED, EventSummary, Summary, Thread
from cardprof.results.trace.arrays import Array
from cardprof.results.waits import intervals
from cardprof.results.waits.intervals import NONE, Intervals
from cardprof.results.waits.segments import Axis, State, segments
from cardprof.symbols.model import Explanation, Kind, Module

# Less than any of these is no more than the chance of sampling.
_LEAST_SHARE, _FEWEST_PERIODS, _FEWEST_DEVIATIONS = 0.02, 10, 3
_CPU_BITS = 16
_GOLDEN_RATIO = 0.6180339887  # Its multiples spread evenly between whole numbers.


class Runs(NamedTuple):
    """The times in which threads ran. A *stay* is all the runs of one life on one CPU."""

    times: Intervals  # In the order of their stays, and then of time.
    stays: Array  # Each is a life's number, followed by the bits of a CPU's.


def add_rows(
    folder: Path,
    summary: Summary,
    lives: Callable[[], tuple[Array, list[Thread]]],
    locate: Callable[[Module, int], int],
    writer: RowWriter,
) -> None:
    """Adds the rows for each event that measures CPU time. All else must be in the summary."""
    if summary.target not in ("launch", "pid", "cgroup") or summary.cut_short:
        return
    recording = _Recording(folder, summary, lives)
    for number, event in enumerate(summary.events):
        if not (event.is_time or event.is_cycles) or event.is_gpu:
            continue
        if (rows := recording.rows(number)) is None:
            continue
        mark = Module(Kind.MARK, UNSAMPLED.encode(), why=_explanation(summary, event))
        event.unsampled = len(rows["time"])
        event.unsampled_location = locate(mark, 0)
        rows["location"] = np.full(event.unsampled, event.unsampled_location)
        writer.add_stackless(rows)


def _known_amount(summary: Summary, event: EventSummary) -> float:
    """Returns how much of the event the program is known to have used, in the sampled modes."""
    if not event.total:
        return 0
    counted = event.total.value * event.total.measured_share
    if not event.is_time:
        return counted
    if (context := summary.context) and context.stolen_ns:  # A clock runs on while it is stolen.
        counted *= 1 - context.stolen_ns / (context.stolen_ns + context.others_cpu_ns + counted)
    if not event.counts_more:
        return counted
    # Linux takes a process that met no tick to have been in user mode. That is only an upper bound,
    # which the samples of whole CPUs improve on.
    if event.is_only_linux or summary.samples_cpus or not summary.user_ns:
        return 0
    # Linux's times lack the processes that nobody has waited for.
    return summary.user_ns * max(counted / (summary.user_ns + summary.system_ns), 1)


class _Recording:
    """Reads the index's files so far, but only those that an event turns out to need."""

    def __init__(
        self, folder: Path, summary: Summary, lives: Callable[[], tuple[Array, list[Thread]]]
    ) -> None:
        self._folder, self._summary, self._list_lives = folder, summary, lives

    @cached_property
    def _lives(self) -> tuple[Axis, list[Thread]]:
        lives, threads = self._list_lives()
        return Axis(lives), threads

    def _column(self, name: str) -> Array:
        return np.fromfile(self._folder / name, COLUMNS[name])

    def _stays_of_samples(self, rows: Array) -> Array:
        """Returns the stay in which each of these samples was taken, or a negative number."""
        tids = np.array([thread.tid for thread in self._summary.threads], np.uint32)
        lives = self._lives[0].life_at(
            tids[self._column("thread")[rows]], self._column("time")[rows]
        )
        cpus = self._column("cpu")[rows] if self._summary.has_switches else UNKNOWN_CPU
        return np.asarray(np.where(lives == NONE, NONE, lives << _CPU_BITS | cpus))

    @cached_property
    def _runs(self) -> Runs:
        """Without context switches, a thread may have run at any time of its life."""
        axis = self._lives[0]
        if not self._summary.has_switches:
            lives = np.flatnonzero(axis.times.lengths > 0)
            return Runs(axis.times.take(lives), lives << _CPU_BITS | UNKNOWN_CPU)
        turns = np.fromfile(self._folder / "turns", native.TURN)
        found = segments(axis, turns, np.zeros(len(axis.lives), bool))
        rows = np.flatnonzero((found.states == State.RUNNING) & (found.places.lengths > 0))
        stays = found.lives[rows].astype(np.int64) << _CPU_BITS | found.cpus[rows]
        rows = rows[order := np.argsort(stays, kind="stable")]
        return Runs(found.places.take(rows).shifted(-axis.shifts[found.lives[rows]]), stays[order])

    def rows(self, number: int) -> dict[str, Array] | None:
        """Returns an event's rows without their location, or None if too little is unsampled."""
        summary, event = self._summary, self._summary.events[number]
        known = _known_amount(summary, event)
        most_periods = summary.task_count * summary.cpus
        if not known or most_periods < max(_LEAST_SHARE * event.samples, _FEWEST_PERIODS):
            return None
        samples = np.flatnonzero(self._column("event") == number)
        weights = self._column("period")[samples]
        missing = known - float(weights.sum())
        if missing < _LEAST_SHARE * known or not len((runs := self._runs).stays):
            return None

        stays, firsts = np.unique(runs.stays, return_index=True)
        ran_ns = np.add.reduceat(runs.times.lengths, firsts)
        of_samples = self._stays_of_samples(samples)
        places = np.minimum(np.searchsorted(stays, of_samples), len(stays) - 1)
        sampled = np.bincount(places, weights * (stays[places] == of_samples), len(stays))
        if sum(other.is_cycles for other in summary.events) > 1 and event.is_cycles:
            cpus = stays & UNKNOWN_CPU  # Each type of core has an event.
            ran_ns[~np.isin(cpus, cpus[sampled > 0])] = 0
        for_a_ns = 1.0 if event.is_time else known / max(int(ran_ns.sum()), 1)
        period = max(event.period or int(for_a_ns * 1e9 / max(event.frequency_hz, 1)), 1)
        if summary.has_switches:
            # A stay can also have a sample too many, since Linux hands a running period on.
            unfinished = np.fmod(ran_ns * for_a_ns - sampled, period)
        else:
            unfinished = np.minimum(ran_ns * for_a_ns, np.where(sampled, period / 2, period))
        amount = min(float(unfinished.sum()), missing - event.lost_at_least * period)
        chance = _FEWEST_DEVIATIONS * float(np.linalg.norm(unfinished))
        if amount < max(_LEAST_SHARE * known, _FEWEST_PERIODS * period, chance):
            return None

        count = min(round(amount / period), len(stays))
        chosen = self._chosen(stays, np.maximum(unfinished, 0), count)
        before_end_ns = unfinished[chosen] / for_a_ns * (np.arange(count) * _GOLDEN_RATIO % 1)
        return {
            "time": summary.start_ns + _moments(runs, stays[chosen], before_end_ns),
            "period": np.full(count, period),
            "thread": self._thread_numbers(stays[chosen] >> _CPU_BITS),
            "cpu": stays[chosen] & UNKNOWN_CPU,
            "event": np.full(count, number),
        }

    def _chosen(self, stays: Array, sizes: Array, count: int) -> Array:
        """Returns the rows of `count` stays, chosen at even steps through their sizes.

        Threads of one name come together, so each name's sum is right to within one step.
        """
        threads = self._lives[1]
        names = [(thread.process, thread.name) for thread in threads]
        ranks = {name: rank for rank, name in enumerate(sorted(set(names)))}
        lives = stays >> _CPU_BITS
        starts = self._lives[0].times.starts[lives]
        order = np.lexsort((starts, np.array([ranks[name] for name in names])[lives]))
        ends = np.cumsum(sizes[order])
        steps = (np.arange(count) + 0.5) * ends[-1] / count
        return np.asarray(order[np.searchsorted(ends, steps)])

    def _thread_numbers(self, lives: Array) -> Array:
        """Returns the places of these lives among the summary's threads, and adds the new ones."""
        listed, numbers = self._summary.threads, []
        known = {(t.pid, t.tid, t.process): number for number, t in enumerate(listed)}
        for thread in (self._lives[1][life] for life in lives.tolist()):
            numbers.append(known.setdefault((thread.pid, thread.tid, thread.process), len(listed)))
            if numbers[-1] == len(listed):
                listed.append(thread)
        return np.array(numbers)


def _moments(runs: Runs, stays: Array, before_end_ns: Array) -> Array:
    """Returns the times at which each of these stays had that long still to run."""
    joined = intervals.end_to_end(runs.times.lengths)
    lasts = np.searchsorted(runs.stays, stays, "right") - 1
    places = joined.ends[lasts] - 1 - before_end_ns.astype(np.int64)
    places = np.maximum(places, joined.starts[np.searchsorted(runs.stays, stays)])
    rows = intervals.holding(joined, places)
    return np.asarray(runs.times.starts[rows] + places - joined.starts[rows])


def _explanation(summary: Summary, event: EventSummary) -> Explanation:
    faster = "Shorten the period" if event.period else "Raise -F"
    if event.lost is None:
        reason = (
            "not sampled: threads ran for this long without a sample. Linux before 6.0 cannot "
            "count all the samples that it drops, so the cause is unknown"
        )
    elif summary.samples_cpus:
        reason = (
            "not sampled: threads ended before their next sample was due. Whole CPUs were sampled "
            "for them, but only in user mode, so this is mostly their time in Linux"
        )
    else:
        reason = "not sampled: threads or processes ended before their next sample was due"
    if event.counts_more:
        reason += ". Like `time`, this counts all of a very short process as user time"
    if summary.samples_cpus:
        return Explanation(UNSAMPLED, reason, f"{faster}, or record with --all.")
    return Explanation(
        UNSAMPLED,
        reason,
        f"{faster}, or let the agent sample whole CPUs: that takes CAP_PERFMON or "
        "kernel.perf_event_paranoid=0, allow_all on a card, and `-e cpu-clock` as the first "
        "event.",
    )
