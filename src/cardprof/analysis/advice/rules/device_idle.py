"""Between its first launch and its last, a device often has nothing queued."""

from collections.abc import Iterator

import numpy as np

from cardprof.analysis.advice import commands, cores
from cardprof.analysis.advice.finding import Finding, NotChecked, duration
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.advice.sampled import sampled
from cardprof.analysis.table import percent
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common.text import counted
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.records import Purpose

_IDLE_SHARE = 0.3  # Of the device's time. Waiting for each launch in turn costs less than this.
_LONG_GAP_NS = 1_000_000  # A wait for a command, and the next call, take far less.


def find(profile: Profile) -> Iterator[Finding]:
    if not profile.has_trace():
        return
    profile.heed_only()
    summary, traced = profile.card.index.summary, commands.selected(profile)
    if any(summary.trace_losses.get(kind) for kind in ("dropped", "damaged", "untimed")):
        raise NotChecked("the trace lacks commands, which would look like idle time")
    for rows in groups(traced["device"]):
        launches = rows[traced["purpose"][rows] == Purpose.KERNEL]
        if not len(launches):
            continue
        # The first launch may wait for its compiler, so the device's time starts when it runs.
        first, last = traced["start"][launches].min(), traced["end"][launches].max()
        span = profile.periods(np.array([first]), np.array([last])) & profile.window
        span -= profile.shared(commands.building)
        gaps = span - profile.spanned(traced, rows, since="enqueued")
        if profile.matters(gaps.total_ns) and gaps.total_ns >= _IDLE_SHARE * span.total_ns:
            yield from _judged(profile, traced, rows, span, gaps)


def _judged(
    profile: Profile, traced: Traced, rows: Array, span: Periods, gaps: Periods
) -> Iterator[Finding]:
    """Yields a finding, unless other programs or a single pause explain the gaps."""
    summary = profile.card.index.summary
    tids = [traced.lists.threads[n].tid for n in np.unique(traced["thread"][rows]).tolist()]
    host = profile.shared(cores.turns).of_threads(np.array(tids))
    gaps = gaps.at_least(cores.waking_ns(summary))
    # Time in which the host's threads were kept from their CPUs counts for neither side.
    excused = (gaps & host.preempted()) - host.running() if cores.is_crowded(summary) else None
    excused_ns = (excused.total_ns if excused else 0) + cores.stolen_share(summary) * gaps.total_ns
    idle_ns = gaps.total_ns - excused_ns
    is_large = profile.matters(idle_ns) and idle_ns >= _IDLE_SHARE * (span.total_ns - excused_ns)
    lengths = np.sort(gaps.ends - gaps.starts)
    # A single long gap lies between a program's phases, such as a warm-up and the real work.
    if not is_large or 2 * lengths[-1] > gaps.total_ns:
        return
    typical_ns = lengths[np.searchsorted(np.cumsum(lengths), gaps.total_ns / 2)]
    evidence = (
        f"{traced.lists.texts[traced['device'][rows[0]]]} had nothing queued for "
        f"{duration(idle_ns)} of the {duration(span.total_ns)} from its first launch to its last, "
        f"{percent(idle_ns / profile.elapsed_ns)} of the elapsed time, in "
        f"{counted(len(gaps), 'gap')} of typically {duration(typical_ns)}."
    )
    function, advice = None, "Enqueue the next work before waiting for the last."
    if typical_ns < _LONG_GAP_NS:
        advice = (
            "Enqueue many commands and wait once, instead of waiting for each or reading with a "
            "blocking call, or do more in each launch."
        )
    elif 2 * (gaps & host.running()).total_ns >= idle_ns:
        function = _busiest(profile, gaps)
        evidence += " The host was computing" + (
            f", most of all in {function}." if function else "."
        )
        advice = (
            "Enqueue and flush the next work before the host starts on its own part, so that the "
            "two overlap, or move that part to the device."
        )
    elif summary.has_switches:
        evidence += " The host was mostly blocked."
        advice = (
            "Enqueue and flush the next work before the host waits for input or output, or wait "
            "in another thread. `record --waits` shows where it waits."
        )
    yield Finding(function, idle_ns / profile.elapsed_ns, evidence, advice)


def _busiest(profile: Profile, gaps: Periods) -> str | None:
    try:
        samples = profile.shared(sampled)
    except NotChecked:
        return None
    rows = gaps.hold(samples.times)
    return samples.ranked(samples.functions, rows)[0][0].name if samples.are_enough(rows) else None
