"""The ranks of a job wait for one of them.

Waiting shows in one of three ways: as a collective's kernel on the device, as CPU time in a library
that polls, or as no CPU time at all in one that blocks. The straggler is the rank that waits least.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from cardprof.analysis.advice import cores, places
from cardprof.analysis.advice.finding import Finding, NotChecked, duration
from cardprof.analysis.advice.profile import Profile, profiles
from cardprof.analysis.advice.sampled import Sampled, sampled
from cardprof.analysis.profile.categories import is_communication
from cardprof.analysis.profile.imbalance import ranks_of
from cardprof.analysis.select.selection import select
from cardprof.analysis.select.thread_keys import label_of
from cardprof.analysis.table import percent
from cardprof.common.labels import RANK
from cardprof.results.spinning import MPI_LIBRARIES
from cardprof.results.trace import device_time
from cardprof.results.trace.arrays import Array

JUDGES_JOB = True

_POLLING, _ON_DEVICE = "in communication", "in the kernels of collectives"
_STEP_NS, _MOST_STEPS = 20_000_000, 2000
_LEAST_LEAD = 0.25  # Of the others' usual waiting, by which the straggler must wait less.
_POLLING_SHARE = 0.2  # Of all CPU time. With less, a library other than MPI is taken to block.
_MORE_WORK = 1.1  # Under this many times the others' CPU time, its work is not the cause.
_RUNNING_SHARE = 0.3  # Of the time in which the others waited. With less, the straggler slept.


@dataclass
class _Rows:
    """Some samples or launches of one card, with their ranks' places in the job's list."""

    profile: Profile
    ranks: Array
    times: Array
    ns: Array
    nodes: Array
    is_waiting: Array


def find(profile: Profile) -> Iterator[Finding]:
    result = profile.card.result
    if len(ranks := ranks_of(result, profile.selection)) < 2:
        return
    if not any(is_communication(f) for card in result.cards for f in card.names.functions):
        return
    profile.heed_only(RANK)
    every = list(profiles(result, profile.selection, profile.selected, profile.is_quick))
    profile.afford(len(every) * 1000)
    on_devices = list(_launches(profile, ranks))
    if any(rows.is_waiting.any() for rows in on_devices):
        yield from _judged(profile, ranks, on_devices, _ON_DEVICE)
        return
    on_cpus = [_samples(each, ranks) for each in every if each.samples]
    polling_ns = sum(rows.ns[rows.is_waiting].sum() for rows in on_cpus)
    working_ns = sum(rows.ns[rows.ranks >= 0].sum() for rows in on_cpus)
    is_polling = _is_mpi(profile) or polling_ns >= _POLLING_SHARE * working_ns
    yield from _judged(profile, ranks, on_cpus, _POLLING if is_polling else "")


def _is_mpi(profile: Profile) -> bool:
    return any(re.match(MPI_LIBRARIES, module) for module in profile.modules)


def _places(profile: Profile, threads: Array, ranks: list[int]) -> Array:
    """Returns the place of each thread's rank in `ranks`, or -1."""
    place_of: dict[object, int] = {rank: place for place, rank in enumerate(ranks)}
    known = profile.card.index.summary.threads
    return np.array([place_of.get(label_of(RANK, each), -1) for each in known], int)[threads]


def _samples(profile: Profile, ranks: list[int]) -> _Rows:
    samples = sampled(profile)
    event = next(e for e in profile.card.index.summary.events if e.name == profile.selected.event)
    ns = samples.shares * profile.selected.weight
    if not event.is_time:  # Its samples come at the frequency, whatever their weights.
        ns = ns * event.samples * 1e9 / (event.frequency_hz or 1) / max(event.weight, 1)
    of_rank = _places(profile, samples.threads, ranks)
    return _Rows(
        profile, of_rank, samples.times, ns, samples.nodes, samples.under(is_communication)
    )


def _launches(profile: Profile, ranks: list[int]) -> Iterator[_Rows]:
    result = profile.card.result
    derived = (event.name for card in result.cards for event in card.index.summary.derived)
    if device_time.EVENT not in derived:
        return
    selected = select(result, replace(profile.selection, event=device_time.EVENT))
    for chosen in selected.cards:
        each = Profile(chosen.card, profile.selection, selected, profile.is_quick)
        each.afford(chosen.span.stop - chosen.span.start)
        rows = Sampled(chosen.card, chosen.rows, 1)
        of_rank = _places(each, rows.threads, ranks)
        is_waiting = rows.passing(is_communication, rows.functions)
        yield _Rows(each, of_rank, rows.times, rows.shares, rows.nodes, is_waiting)


def _wanted_a_core(cards: list[_Rows], rank: int, times: Array) -> Array:
    """Returns whether any thread of a rank ran, or was ready to, at each of these times."""
    found = np.zeros(len(times), bool)
    for profile in (rows.profile for rows in cards):
        threads = profile.card.index.summary.threads
        if tids := [each.tid for each in threads if label_of(RANK, each) == rank]:
            with suppress(NotChecked):
                found |= (
                    cores.exact_turns(profile).of_threads(np.array(tids)).runnable().hold(times)
                )
    return found


def _judged(profile: Profile, ranks: list[int], cards: list[_Rows], how: str) -> Iterator[Finding]:
    """`how` says in what the ranks wait. It is empty if they wait by not running."""
    times = [rows.times[rows.ranks >= 0] for rows in cards if (rows.ranks >= 0).any()]
    if not times:
        return
    first_ns, last_ns = min(map(np.min, times)), max(map(np.max, times))
    step_ns = max(_STEP_NS, int(last_ns - first_ns) // _MOST_STEPS)
    steps = [np.maximum(rows.times - first_ns, 0) // step_ns for rows in cards]
    shape = len(ranks), int(last_ns - first_ns) // step_ns + 1
    waiting, working = np.zeros(shape), np.zeros(shape)
    for rows, step in zip(cards, steps, strict=True):
        for sums, chosen in ((waiting, rows.is_waiting), (working, ~rows.is_waiting)):
            chosen = chosen & (rows.ranks >= 0)
            np.add.at(sums, (rows.ranks[chosen], step[chosen]), rows.ns[chosen])
    middles = first_ns + step_ns // 2 + step_ns * np.arange(shape[1])
    if not how:
        waiting = np.where(working > 0, 0, step_ns)
    elif how == _POLLING:  # A rank that yields as it polls takes less CPU time than it waits.
        taken = waiting + working
        waiting = step_ns * waiting / np.maximum(taken, 1)
        for row in np.flatnonzero(waiting.any(axis=1)):  # On a crowded core it takes none.
            has_yielded = (taken[row] == 0) & _wanted_a_core(cards, ranks[row], middles)
            waiting[row, has_yielded] = step_ns
    totals = waiting.sum(axis=1)
    slowest = int(totals.argmin())
    usual_ns = float(np.median(np.delete(totals, slowest)))
    lead_ns, elapsed_ns = usual_ns - totals[slowest], shape[1] * step_ns
    if lead_ns < _LEAST_LEAD * usual_ns or not profile.matters(lead_ns):
        return

    others = np.minimum(np.delete(waiting, slowest, axis=0).mean(axis=0) / step_ns, 1)
    evidence = (
        f"The other ranks typically spent {duration(usual_ns)} {how or 'without running'}, and "
        f"rank {ranks[slowest]} only {duration(totals[slowest])}."
    )
    frame, share = None, 0.0
    for rows, step in zip(cards, steps, strict=True):
        if (chosen := (rows.ranks == slowest) & ~rows.is_waiting).any():
            weights = rows.ns[chosen] * others[step[chosen]]
            if weights.sum() > 0:
                frame, share = places.chief_frame(rows.profile, rows.nodes[chosen], weights)
    advice = (
        f"Give rank {ranks[slowest]} less of that work, or see whether its machine is slower. "
        "`report --imbalance` compares the ranks."
    )
    busy, worked = working[slowest] / step_ns, working.sum(axis=1)
    usual_work_ns = float(np.median(np.delete(worked, slowest)))
    if how != _ON_DEVICE:  # It may have had work, but no core.
        busy = np.maximum(
            busy, _wanted_a_core(cards, ranks[slowest], middles) & (waiting[slowest] < step_ns / 2)
        )
    if (busy * others).sum() * step_ns < _RUNNING_SHARE * lead_ns:
        frame = None
        evidence += f" While they waited, rank {ranks[slowest]} was mostly idle itself."
        advice = (
            f"`report --event device-idle --rank {ranks[slowest]}` shows what kept its device idle."
            if how == _ON_DEVICE
            else "See what it waits for: record with --waits, and run `report --event wall-time "
            f"--rank {ranks[slowest]}`."
        )
    elif how != _ON_DEVICE and worked[slowest] < _MORE_WORK * usual_work_ns:
        frame = None
        evidence += (
            f" It worked for {duration(worked[slowest])} and they for {duration(usual_work_ns)}, "
            "so it was late without having more to do."
        )
        advice = (
            "See whether it lacks a core: `timeline --view threads` gives each rank's time "
            "preempted. Run no more ranks and threads than cores, and bind each to its own."
        )
    elif frame:
        place_words = places.spelt(frame, is_whole_function=True)
        evidence += f" While they waited, {percent(share)} of its work was in {place_words}."
    function, place = places.function_of(frame), places.place_of(frame)
    yield Finding(
        function, min(lead_ns / elapsed_ns, 1), evidence, advice, place, rank=ranks[slowest]
    )
