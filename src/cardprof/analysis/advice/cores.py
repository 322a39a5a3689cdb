"""How many cores the program asked for, which other programs cannot change, and what it got."""

from dataclasses import dataclass

import numpy as np

from cardprof.analysis.advice.finding import NotChecked
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.timeline import cpu_time
from cardprof.results.decode import native
from cardprof.results.index.summary import Summary
from cardprof.results.trace.arrays import Array

# A thread that has been woken looks blocked until it gets a CPU. Beside other programs, it may
# wait for several of their time slices.
_CROWDED_WAKING_NS = 30_000_000
_CROWDED_SHARE = 0.1  # Of all CPUs.


def usable(summary: Summary) -> int:
    allowed = summary.context.allowed_cpus if summary.context and summary.target != "all" else 0
    return max(allowed or summary.cpus, 1)


def is_crowded(summary: Summary) -> bool:
    """Without a context, nobody knows that it was not."""
    if not (context := summary.context):
        return True
    taken_ns = context.others_cpu_ns + context.stolen_ns
    return taken_ns >= _CROWDED_SHARE * context.watched_ns * summary.cpus


def waking_ns(summary: Summary) -> int:
    """Waits shorter than this may be other programs' doing."""
    return _CROWDED_WAKING_NS if is_crowded(summary) else 0


def stolen_share(summary: Summary) -> float:
    """Of each CPU's time."""
    context = summary.context
    return context.stolen_ns / max(context.watched_ns * summary.cpus, 1) if context else 0.0


@dataclass
class Turns:
    """Each turn of a thread on a CPU. If it was preempted, it wanted more until `wanted_until`."""

    tids: Array
    starts: Array
    ends: Array
    wanted_until: Array

    def running(self, least: int = 1) -> Periods:
        return Periods.covered(self.starts, self.ends, least)

    def runnable(self, least: int = 1) -> Periods:
        return Periods.covered(self.starts, self.wanted_until, least)

    def preempted(self) -> Periods:
        return Periods.of(self.ends, self.wanted_until)

    def of_threads(self, tids: Array) -> "Turns":
        own = np.isin(self.tids, tids)
        return Turns(self.tids[own], self.starts[own], self.ends[own], self.wanted_until[own])


def turns(profile: Profile) -> Turns:
    profile.afford(len(profile.card.index.turns))
    runs = cpu_time.of_card(profile.card, Selection()).runs
    runs = runs[np.lexsort((runs["start"], runs["tid"]))]
    tids, starts, ends = runs["tid"], runs["start"], runs["end"]
    goes_on = (runs["kind"] == native.PREEMPTED) & (tids == np.roll(tids, -1))
    return Turns(tids, starts, ends, np.maximum(ends, np.roll(starts, -1) * goes_on))


def exact_turns(profile: Profile) -> Turns:
    summary = profile.card.index.summary
    if not summary.has_switches or summary.lost_switches:
        raise NotChecked("that takes a record of every context switch")
    return profile.shared(turns)
