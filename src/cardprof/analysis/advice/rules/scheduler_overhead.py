"""The CPUs spend their time on handing out work instead of doing it."""

import re
from collections.abc import Iterator

from cardprof.analysis.advice import commands, cores, places, teams
from cardprof.analysis.advice.commands import Launches
from cardprof.analysis.advice.finding import Finding, duration
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import LEAST_SHARE, Profile
from cardprof.analysis.advice.sampled import Sampled, is_system, sampled
from cardprof.analysis.profile import categories
from cardprof.analysis.table import percent
from cardprof.results.trace.arrays import Array
from cardprof.symbols.model import Function

_OVERHEAD_SHARE = 0.25  # Of it and the work together. With well-sized work it is about a tenth.
_SHORT_LAUNCH_NS = 100_000  # A launch costs a CPU runtime 10 to 40 us.
_SHORT_GROUP_NS = 5_000  # A work-group costs it about 0.1 us, and far longer on a busy card.
_OPENCL = re.compile(r"lib(pocl|intelocl|OpenCL|sycl|ur_\w+)[-.].*")


def find(profile: Profile) -> Iterator[Finding]:
    samples = profile.shared(sampled)
    if not any(_is_runtime(Function("", module)) for module in profile.modules):
        return
    functions = samples.callers_beyond(is_system)
    launches = profile.shared(commands.on_cpus)
    if launches:
        yield from _of_launches(profile, samples, functions, launches)
    else:
        yield from _of_threads(profile, samples, functions)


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
    for small in commands.by_kernel(a for a in launches if _is_fine_grained(a, cpus)):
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
        yield Finding(worst.name, share, evidence, advice, worst.place(profile), worst.variant)


def _is_fine_grained(alike: Launches, cpus: int) -> bool:
    is_tiny_group = alike.typical_ns * cpus < _SHORT_GROUP_NS * alike.groups
    return alike.typical_ns < _SHORT_LAUNCH_NS or (bool(alike.shape.local_size) and is_tiny_group)


def _of_threads(profile: Profile, samples: Sampled, functions: Array) -> Iterator[Finding]:
    """Yields a finding if the scheduler of OpenMP or TBB takes much of the time."""
    rows = samples.passing(_is_scheduler, functions)
    share = float(samples.shares[rows].sum())
    if share < _OVERHEAD_SHARE or not samples.are_enough(rows):
        return
    if (share := teams.unexcused_share(profile, samples, rows)) < _OVERHEAD_SHARE:
        return
    name, its_share, place = places.chief_function(profile, samples, functions, rows)
    where = f", {percent(its_share)} of that in {name}" if name else ""
    yield Finding(
        name,
        share,
        f"Handing out work took {percent(share)} of the samples{where}.",
        "Hand out larger pieces (OpenMP's chunk size, TBB's grain size), and make the outermost "
        "loop the parallel one.",
        place,
    )
