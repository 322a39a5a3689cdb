"""The CPUs spend their time on handing out work, or on spinning for it, instead of doing it."""

import re
from collections.abc import Iterator

import numpy as np

from cardprof.analysis.advice import commands, cores
from cardprof.analysis.advice.commands import Launches
from cardprof.analysis.advice.finding import Finding, NotChecked, duration
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import LEAST_SHARE, Profile
from cardprof.analysis.advice.sampled import Sampled, sampled
from cardprof.analysis.profile import categories
from cardprof.analysis.table import percent
from cardprof.results.trace.arrays import Array
from cardprof.symbols.model import Function

_OVERHEAD_SHARE = 0.25  # Of it and the work together. With well-sized work it is about a tenth.
_SHORT_LAUNCH_NS = 100_000  # A launch costs a CPU runtime 10 to 40 us.
_SHORT_GROUP_NS = 5_000  # A work-group costs it about 0.1 us, and far longer on a busy card.
_SYSTEM = re.compile(r"lib(c|pthread|stdc\+\+)[-.].*|ld-.*|\[vdso\]")
_OPENCL = re.compile(r"lib(pocl|intelocl|OpenCL|sycl|ur_\w+)[-.].*")


def find(profile: Profile) -> Iterator[Finding]:
    samples = profile.shared(sampled)
    if not any(_is_runtime(Function("", module)) for module in profile.modules):
        return
    functions = samples.callers_beyond(_is_system)
    launches = profile.shared(commands.on_cpus)
    if launches:
        yield from _of_launches(profile, samples, functions, launches)
    else:
        yield from _of_threads(profile, samples, functions)


def _is_system(function: Function) -> bool:
    """Returns whether a function's time belongs to its caller.

    That is not so for copying, which is a transfer's real work.
    """
    if _SYSTEM.fullmatch(function.module):
        return "mem" not in function.name
    return categories.category_of(function) == categories.LINUX


def _is_scheduler(function: Function) -> bool:
    return categories.category_of(function) == categories.SCHEDULER


def _is_kernel(function: Function) -> bool:
    return categories.category_of(function) in (categories.KERNELS, categories.MATHS)


def _is_runtime(function: Function) -> bool:
    is_compiler = categories.category_of(function) == categories.COMPILER
    return _is_scheduler(function) or (bool(_OPENCL.fullmatch(function.module)) and not is_compiler)


def _of_launches(
    profile: Profile, samples: Sampled, functions: Array, launches: list[Launches]
) -> Iterator[Finding]:
    """Yields the kernels whose launches or work-groups are too small for their overhead.

    The trace must show the cause too: a runtime also spins when other programs hold it up.
    """
    cpus = cores.usable(profile.card.index.summary)
    is_runtime = samples.passing(_is_runtime, functions)
    is_kernel = samples.passing(_is_kernel, functions)
    for name in dict.fromkeys(alike.name for alike in launches):
        small = [a for a in launches if a.name == name and _is_fine_grained(a, cpus)]
        if not small:
            continue
        pending = Periods.union(a.pending for a in small) - profile.shared(commands.building)
        during = pending.hold(samples.times)
        rows = during & is_runtime
        share, work = float(samples.shares[rows].sum()), samples.shares[during & is_kernel].sum()
        is_large = share >= max(LEAST_SHARE, _OVERHEAD_SHARE * (share + work))
        if not (is_large and samples.are_enough(rows)):
            continue
        worst = max(small, key=lambda alike: alike.pending.total_ns)
        evidence = (
            f"While it was queued or running, the OpenCL runtime took {percent(share)} of the "
            f"samples, and kernels {percent(work)}. "
        )
        if worst.typical_ns < _SHORT_LAUNCH_NS:
            count = sum(alike.count for alike in small)
            evidence += f"Its {count:,} launches typically took {duration(worst.typical_ns)} each."
            advice = (
                "Do more in each launch: cover more items, loop in the kernel, or fuse kernels."
            )
        else:
            evidence += (
                f"A launch has {worst.groups:,} work-groups, of about "
                f"{duration(worst.typical_ns * cpus / worst.groups)} each."
            )
            advice = "Use a larger local size, or leave it to the runtime."
        yield Finding(name, share, evidence, advice)


def _is_fine_grained(alike: Launches, cpus: int) -> bool:
    is_tiny_group = alike.typical_ns * cpus < _SHORT_GROUP_NS * alike.groups
    return alike.typical_ns < _SHORT_LAUNCH_NS or (bool(alike.shape.local_size) and is_tiny_group)


def _of_threads(profile: Profile, samples: Sampled, functions: Array) -> Iterator[Finding]:
    """Yields a finding if the scheduler of OpenMP or TBB takes much of the time."""
    rows = samples.passing(_is_scheduler, functions)
    share = float(samples.shares[rows].sum())
    if share < _OVERHEAD_SHARE or not samples.are_enough(rows):
        return
    # Threads also spin for one that has no CPU, so only moments in which all had one are evidence.
    summary, turns = profile.card.index.summary, profile.shared(cores.exact_turns)
    cpus, team = cores.usable(summary), len(np.unique(samples.threads[rows]))
    held_up = turns.preempted() - turns.running(cpus)
    is_fair = (turns.running(min(team, cpus)) - held_up).hold(samples.times)
    if not samples.are_enough(is_fair):
        raise NotChecked("the program's threads were seldom all on a CPU at once")
    fair_share = samples.shares[rows & is_fair].sum() / samples.shares[is_fair].sum()
    share = min(share, float(fair_share) - cores.stolen_share(summary) * (team - 1))
    if share < _OVERHEAD_SHARE:
        return
    top = samples.ranked(functions, rows & is_fair)[0][0]
    yield Finding(
        top.name,
        share,
        f"Handing out work and spinning for it took {percent(share)} of the samples, most of all "
        f"in {top.name}.",
        "Hand out larger pieces (OpenMP's chunk size, TBB's grain size), and make the outermost "
        "loop the parallel one. If threads spin at a barrier, even out their work.",
    )
