"""Between its first launch and its last, a device is idle for much of the time.

Short gaps and long ones have different causes and remedies, so each kind is judged by itself.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cardprof.analysis.advice import commands, cores, places
from cardprof.analysis.advice.finding import Finding, NotChecked, duration
from cardprof.analysis.advice.idle_time import Doing, IdleTime, in_session_time
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import LEAST_NS, Profile
from cardprof.analysis.table import percent
from cardprof.common import vendors
from cardprof.common.text import counted
from cardprof.results.gaps import gaps
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.records import Purpose
from cardprof.results.waits import intervals
from cardprof.results.waits.intervals import Intervals

JUDGES_HOST = True

_IDLE_SHARE = 0.3  # Of the device's time. Waiting for each launch in turn costs less than this.
_SHORT_GAP_NS = 300_000  # A framework's operator, or a wait and the next call, take less.
_FEWEST_GAPS = 3  # So many must end at one place in the program, or they are pauses between phases.
_MOST_CAUSES, _LEAST_CAUSE = 3, 0.1

_OVERLAP = "Enqueue and flush the next work before the host"
_WAIT_ONCE = (
    "Enqueue many commands and wait once, instead of waiting for each or reading with a blocking "
    "call, or do more in each launch."
)
_FEWER_LAUNCHES = "Make fewer and larger launches: fuse kernels, or give each more work."
_ADVICE = {
    Doing.COMPUTING: (
        f"{_OVERLAP} starts on its own part, so that the two overlap, or move that part to the "
        "device."
    ),
    Doing.WAITING: (
        f"{_OVERLAP} waits for input or output, or fetch the next input in another thread while "
        "the device works."
    ),
    Doing.FOR_THREAD: "Make that thread's work quicker, or let it work ahead of the device.",
    Doing.FOR_PROCESS: "Make that process's work quicker, or share it among more workers.",
    Doing.FOR_GIL: "Move the other thread's work to another process, or release the GIL in it.",
    Doing.IN_CALL: _WAIT_ONCE,
    Doing.LATENCY: (
        "Flush the queue after enqueueing, and see whether the command waits for an event or for "
        "its kernel to be compiled."
    ),
    Doing.READY: "Run fewer threads than there are cores, so that the launching thread has one.",
    Doing.UNKNOWN: "Enqueue the next work before waiting for the last.",
}
# Only OpenCL has queues that hold commands back.
_WITHOUT_FLUSHES = {
    Doing.LATENCY: (
        "See whether the command waits for an event, for another process that uses the device, or "
        "for its kernel to be loaded."
    )
}


@dataclass
class _Device:
    name: str
    is_gpu: bool
    busy_ns: int
    gaps: Intervals  # Their selected parts, in the session's time. A gap may have several.
    ended_by: Array  # For each part: the row of the command that ended its gap.
    is_short: Array  # For each part: whether its whole gap is.


def find(profile: Profile) -> Iterator[Finding]:
    if not profile.has_trace():
        return
    profile.heed_only(*commands.ENQUEUER_KEYS)
    losses = profile.card.index.summary.trace_losses
    if any(losses.get(kind) for kind in ("dropped", "damaged", "untimed")):
        raise NotChecked("the trace lacks commands, which would look like idle time")
    for device in _devices(profile):
        short, long = np.flatnonzero(device.is_short), _recurring(profile, device)
        short_ns = int(device.gaps.lengths[short].sum())
        yield from _judged(profile, device, short, device.busy_ns)
        yield from _judged(profile, device, long, device.busy_ns + short_ns)


def _devices(profile: Profile) -> Iterator[_Device]:
    trace = profile.card.index.trace
    table = trace.table("commands")
    profile.afford(len(table["start"]))
    found = gaps(table)
    for rows in groups(table["device"]):
        launches, number = rows[table["purpose"][rows] == Purpose.KERNEL], table["device"][rows[0]]
        if not len(launches):
            continue
        # The first launch may wait for its compiler, so the device's time starts when it runs.
        first, last = table["start"][launches].min(), table["end"][launches].max()
        span = profile.periods(np.array([first]), np.array([last])) & profile.window
        span -= profile.shared(commands.building)
        if profile.selection.patterns.keys() - {"card"}:
            span &= _selected_time(profile, number)
        its = table["device"][found.commands] == number
        whole = in_session_time(profile, found.starts[its], found.ends[its])
        parts, of_gap, _ = intervals.overlaps(whole, Intervals(span.starts, span.ends))
        name = trace.lists.texts[number]
        yield _Device(
            name,
            name in trace.lists.gpus,
            span.total_ns - int(parts.lengths.sum()),
            parts,
            found.commands[its][of_gap],
            whole.lengths[of_gap] < _SHORT_GAP_NS,
        )


def _selected_time(profile: Profile, device: int) -> Periods:
    """Returns the time of a device's selected commands, and of the gaps that belong to them."""
    both = commands.selected(profile), commands.selected_gaps(profile)
    return Periods.union(profile.spanned(traced, traced["device"] == device) for traced in both)


def _recurring(profile: Profile, device: _Device) -> Array:
    """Returns the long gaps that come again and again, unlike those of starting or warming up."""
    rows = np.flatnonzero(~device.is_short)
    stacks = profile.card.index.trace.table("commands")["node"][device.ended_by[rows]]
    _, numbers, counts = np.unique(stacks, return_inverse=True, return_counts=True)
    rows = rows[counts[numbers] >= _FEWEST_GAPS]
    rows = rows[np.argsort(device.gaps.lengths[rows], kind="stable")]
    lengths = device.gaps.lengths[rows]
    # A gap that outweighs all shorter ones together is a pause too.
    usual = np.flatnonzero(2 * lengths <= np.cumsum(lengths))
    return np.sort(rows[: usual.max(initial=-1) + 1])


def _judged(profile: Profile, device: _Device, rows: Array, other_ns: int) -> Iterator[Finding]:
    """Yields a finding if these gaps are large beside the device's other time."""

    def is_large(idle_ns: float) -> bool:
        return idle_ns >= max(LEAST_NS, _IDLE_SHARE * (idle_ns + other_ns))

    chosen = device.gaps.take(rows)
    if not is_large(idle_ns := int(chosen.lengths.sum())):
        return
    summary = profile.card.index.summary
    idle = profile.shared(IdleTime.of).within(Periods.of(*chosen), device.ended_by[rows])
    if cores.is_crowded(summary):
        # Other programs delay every thread that wakes, such as a CPU runtime's own.
        woken = () if device.is_gpu else (Doing.LATENCY, Doing.IN_CALL)
        idle = idle.without(Doing.READY, *woken)
    unexcused_ns = idle.total_ns - cores.stolen_share(summary) * idle_ns
    if not is_large(unexcused_ns):
        return

    count, is_short = len(np.unique(device.ended_by[rows])), device.is_short[rows[0]]
    its_gaps = counted(count, "short gap" if is_short else "recurring gap")
    evidence = (
        f"{device.name} was idle for {duration(idle_ns)} in {its_gaps} of "
        f"{duration(idle_ns / count)} on average, {percent(idle_ns / profile.elapsed_ns)} of the "
        f"elapsed time, and busy for {duration(device.busy_ns)}."
    )
    causes = idle.causes()
    first = causes[0]
    advice = _ADVICE[first.doing]
    if not _has_opencl(profile):
        advice = _WITHOUT_FLUSHES.get(first.doing, advice).replace("Enqueue and flush", "Enqueue")
    launching_ns = idle.time_of(Doing.COMPUTING) + idle.time_of(Doing.LATENCY)
    if is_short and 2 * idle.time_after_calls() >= idle.total_ns:
        evidence += " Most gaps began while the host was waiting for the device."
        advice = _WAIT_ONCE
    elif is_short and 2 * launching_ns >= idle.total_ns:
        evidence += " The program is launch-bound: its commands end sooner than new ones start."
        advice = " ".join([_FEWER_LAUNCHES, *_remedies(profile, device)])
    notable = [cause for cause in causes[1:_MOST_CAUSES] if cause.ns >= _LEAST_CAUSE * idle_ns]
    parts = (f"{percent(cause.ns / idle_ns)} {cause.phrase}" for cause in (first, *notable))
    evidence += f" Of that idle time, {'; '.join(parts)}."
    if (excused_ns := idle_ns - idle.total_ns) >= _LEAST_CAUSE * idle_ns:
        evidence += f" Other programs may have caused {percent(excused_ns / idle_ns)} of it."
    advice += " `report --event device-idle` has the stacks."
    name = places.function_of(first.frame)
    its_ns = sum(cause.ns for cause in causes if places.function_of(cause.frame) == name)
    frame = first.frame if its_ns >= places.MUCH * idle.total_ns else None
    function, place = places.function_of(frame), places.place_of(frame)
    yield Finding(function, idle_ns / profile.elapsed_ns, evidence, advice, place)


def _has_opencl(profile: Profile) -> bool:
    return any(name.startswith("clEnqueue") for name in profile.card.index.trace.lists.texts)


def _remedies(profile: Profile, device: _Device) -> list[str]:
    """Returns what the device's vendor offers a launch-bound program."""
    return [
        vendor.launch_bound_remedy
        for vendor in vendors.every()
        if device.is_gpu
        and any(re.match(rf"lib({vendor.driver})[-.]", name) for name in profile.modules)
    ]
