"""For much of the time, the program has work for at most half of its cores.

It counts threads that want a CPU, whether or not they have one, so other programs' load is not
held against this one. A program with kernels is judged only while they run.
"""

import re
from collections.abc import Iterator

from cardprof.analysis.advice import commands, cores, places
from cardprof.analysis.advice.commands import Launches
from cardprof.analysis.advice.finding import Finding, duration
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.advice.sampled import sampled
from cardprof.analysis.select import span_labels
from cardprof.analysis.table import percent
from cardprof.common import vendors
from cardprof.common.text import counted

JUDGES_HOST = True

_LOW_SHARE = 0.3  # Of the time judged. On two cores, a repair then saves up to 15% of it.
_SHORTEST_NS = 1_000_000  # Threads do not start and finish together to less than this.
_VENDORS_DRIVERS = "|".join(f"{v.driver}|{v.opencl_driver}" for v in vendors.every())
_GPU_DRIVER = re.compile(rf"lib({_VENDORS_DRIVERS}|amdhip64|amdocl64|igdrcl|ze_intel_gpu)\.so.*")


def find(profile: Profile) -> Iterator[Finding]:
    if profile.card.entry.rank is not None:  # The other cores may be those of other ranks.
        return
    cpus = cores.usable(profile.card.index.summary)
    if cpus == 1:
        return
    profile.heed_only("kernel")
    samples = profile.shared(sampled)
    for kernel, judged in _judged_periods(profile, cpus):
        if not profile.matters(judged.total_ns):
            continue
        low, low_ns = _low(profile, judged, cpus)
        is_large = profile.matters(low_ns) and low_ns >= _LOW_SHARE * judged.total_ns
        if not (is_large and samples.are_enough(rows := low.hold(samples.times))):
            continue
        share = low_ns / profile.elapsed_ns
        turns = profile.shared(cores.exact_turns)
        most = next(n for n in range(1, cpus + 1) if not turns.runnable(n + 1) & low)
        evidence = (
            f"For {duration(low_ns)}, {percent(share)} of the elapsed time, "
            f"{'only' if most == 1 else 'at most'} {counted(most, 'thread')} had work, on {cpus:,} "
            "cores."
        )
        if kernel:
            evidence += f" That is {percent(low_ns / judged.total_ns)} of this kernel's time."
            advice = (
                "Its work-groups are uneven, or the runtime made too few of them or has too few "
                "threads. Give each group equal work, in many small groups."
            )
            place = kernel.place(profile)
            yield Finding(kernel.name, share, evidence, advice, place, kernel.variant)
        else:
            name, its_share, place = places.chief_function(
                profile, samples, samples.functions, rows
            )
            if name:
                evidence += f" {percent(its_share)} of the samples then were in {name}."
            advice = (
                "Share this work among the cores, or even out the threads' parts. `cardprof "
                "timeline RESULT --view holes` shows where any other threads waited."
            )
            yield Finding(name, share, evidence, advice, place)


def _judged_periods(profile: Profile, cpus: int) -> list[tuple[Launches | None, Periods]]:
    """Returns each kernel's longest launches and its time to judge, or None for a program without.

    Launches with too few work-groups have their own rule.
    """
    card = profile.card
    if not span_labels.launch_rows(card).stop:
        drives_a_gpu = any(map(_GPU_DRIVER.fullmatch, profile.modules))
        if drives_a_gpu or "kernel" in profile.selection.patterns:
            return []
        return [(None, profile.window - profile.shared(commands.building))]
    wide = (alike for alike in profile.shared(commands.on_cpus) if not alike.leave_idle(cpus))
    judged: list[tuple[Launches | None, Periods]] = [
        (max(kernel, key=lambda alike: alike.total_ns), Periods.union(a.running for a in kernel))
        for kernel in commands.by_kernel(wide)
    ]
    if cpus == 2 and any(profile.matters(periods.total_ns) for _, periods in judged):
        # Intel's runtime leaves one core to the host's thread, which helps only while it waits.
        calls = profile.traced(lambda card: card.index.trace.table("calls"), is_whole=True)
        waiting = profile.spanned(calls)
        judged = [(kernel, periods & waiting) for kernel, periods in judged]
    return judged


def _low(profile: Profile, judged: Periods, cpus: int) -> tuple[Periods, float]:
    """When few threads had work, and for how much of that the program is to blame."""
    summary, turns = profile.card.index.summary, profile.shared(cores.exact_turns)
    few = cpus // 2
    if summary.context and 1 < summary.context.cores < summary.cpus:
        few = min(few, summary.context.cores - 1)  # One thread for each physical core is a choice.
    low = (turns.runnable() - turns.runnable(few + 1)) & judged
    low = low.at_least(max(_SHORTEST_NS, cores.waking_ns(summary)))
    # A thread that lost its CPU while all had work finishes late, by that much.
    late = (turns.preempted() & judged & turns.runnable(few + 1)) - turns.running(cpus)
    excused_ns = late.total_ns + cores.stolen_share(summary) * cpus * (judged - low).total_ns
    running_ns = (low & turns.running()).total_ns
    return low, low.total_ns * max(1 - excused_ns / max(running_ns, 1), 0)
