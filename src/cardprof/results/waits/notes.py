"""What every table of `wall-time` or `device-idle` says about its figures."""

from collections import Counter

import numpy as np

from cardprof.common.text import counted
from cardprof.results.index.summary import Thread
from cardprof.results.trace.arrays import Array
from cardprof.results.waits.activity import NEVER_NS, Activity
from cardprof.results.waits.branches import Branches
from cardprof.results.waits.charges import Charges
from cardprof.results.waits.marks import Mark

_MOST_NAMES = 4
_NOTABLE_SHARE = 0.01


class Unread:
    """Adds up the waits of `wall-time` that were not read."""

    def __init__(self, lives: int) -> None:
        self.ns = {mark: np.zeros(lives) for mark in (Mark.NOT_RECORDED, Mark.REFUSED)}  # By life.
        self.estimated_ns = 0

    def add(self, branches: Branches, charges: Charges) -> None:
        """The stretches of `charges` must be lives."""
        lengths = charges.places.lengths
        for mark, times in self.ns.items():
            rows = charges.nodes == branches.alone(mark)
            times += np.bincount(charges.stretches[rows], lengths[rows], len(times))
        is_estimated = (charges.waits != charges.reads) & (charges.waits >= 0)
        self.estimated_ns += int(lengths[is_estimated].sum())


def on_wall_time(activity: Activity, unread: Unread, threads: list[Thread]) -> list[str]:
    lifetimes, notes = activity.axis.times.lengths, []
    if len(threads) > 1:
        notes.append("Each thread counts for its whole life, so select one with --thread.")

    def lacking(mark: Mark) -> str:
        return _listed(threads, unread.ns[mark] > _NOTABLE_SHARE * lifetimes)

    if which := lacking(Mark.NOT_RECORDED):
        since_ns = activity.recorded.reading_since_ns
        until = "" if since_ns == NEVER_NS else " before the first call of a device's API"
        notes.append(f"The waits of {which} have no stacks{until}. `record --waits` gives them.")
    if which := lacking(Mark.REFUSED):
        notes.append(
            f"The waits of {which} have no stacks, because Linux did not let the agent read "
            f"them. {Mark.REFUSED.fix}"
        )
    if unread.estimated_ns > _NOTABLE_SHARE * lifetimes.sum():
        notes.append(
            f"{unread.estimated_ns / lifetimes.sum():.0%} of the whole recording's time "
            "is in waits that were not read. Each has the stack of the nearest read wait of its "
            "thread and length, as the time between samples has that of a sample."
        )
    if which := _listed(threads, activity.is_read_running):
        notes.append(
            f"The running time of {which} has only Python's frames. They were read from outside "
            "while the thread ran on, so they are those of a nearby moment."
        )
    return notes


def on_device_idle(devices: int, branches: Branches) -> list[str]:
    notes = ["Idle time is charged to what the thread of the device's next command did meanwhile."]
    if devices > 1:
        notes.append(f"The idle times of {devices} devices are added up.")
    if branches.has(Mark.LATENCY):
        notes.append(f"{Mark.LATENCY.frame} is the time after that command's call had begun.")
    if any(map(branches.has, (Mark.FOR_THREAD, Mark.FOR_PROCESS, Mark.FOR_GIL))):
        notes.append(
            "Where it waited for another thread, its stack goes on with what that thread did "
            "meanwhile. The context switches suggest which thread that was, but do not prove it."
        )
    return notes


def _listed(threads: list[Thread], is_chosen: Array) -> str:
    """Returns a phrase such as "3 threads (worker, main)", or nothing if none is chosen."""
    chosen = {(threads[n].pid, threads[n].tid): threads[n].name for n in np.flatnonzero(is_chosen)}
    if not chosen:
        return ""
    names = Counter(chosen.values()).most_common()
    parts = [name for name, _ in names[:_MOST_NAMES]]
    if len(names) > _MOST_NAMES:
        parts.append("and others")
    return f"{counted(len(chosen), 'thread')} ({', '.join(parts)})"
