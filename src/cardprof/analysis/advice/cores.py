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
    """Returns how many CPUs the program was allowed to use."""
    allowed = summary.context.allowed_cpus if summary.context and summary.target != "all" else 0
    return max(allowed or summary.cpus, 1)


def is_crowded(summary: Summary) -> bool:
    """Returns whether others took a notable part of the CPUs, or may have if nobody watched."""
    if not (context := summary.context):
        return True
    taken_ns = context.others_cpu_ns + context.stolen_ns
    return taken_ns >= _CROWDED_SHARE * context.watched_ns * summary.cpus


def waking_ns(summary: Summary) -> int:
    """Returns the length below which a wait may have been caused by other programs."""
    return _CROWDED_WAKING_NS if is_crowded(summary) else 0


def stolen_share(summary: Summary) -> float:
    """Returns the share of each CPU's time that the hypervisor took."""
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
        kept = np.isin(self.tids, tids)
        return Turns(self.tids[kept], self.starts[kept], self.ends[kept], self.wanted_until[kept])


def turns(profile: Profile) -> Turns:
    profile.afford(len(profile.card.index.turns))
    runs = cpu_time.of_card(profile.card, Selection()).runs
    runs = runs[np.lexsort((runs["start"], runs["tid"]))]
    tids, starts, ends = runs["tid"], runs["start"], runs["end"]
    goes_on = (runs["kind"] == native.PREEMPTED) & (tids == np.roll(tids, -1))
    return Turns(tids, starts, ends, np.maximum(ends, np.roll(starts, -1) * goes_on))


def exact_turns(profile: Profile) -> Turns:
    """Returns the turns, or raises NotChecked unless every context switch was recorded."""
    summary = profile.card.index.summary
    if not summary.has_switches or summary.lost_switches:
        raise NotChecked("the recording lacks some or all context switches")
    return profile.shared(turns)
