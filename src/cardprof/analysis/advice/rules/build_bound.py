"""The program spends most of its time on compiling kernels, which a later run could load."""

import re
from collections.abc import Iterator

import numpy as np

from cardprof.analysis.advice import commands, cores, places
from cardprof.analysis.advice.finding import Finding, duration
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.advice.sampled import Sampled, sampled
from cardprof.analysis.profile import categories
from cardprof.analysis.table import percent
from cardprof.common import vendors
from cardprof.results.trace.arrays import Array, groups
from cardprof.symbols.model import Function

JUDGES_HOST = True

_BUILDING_SHARE = 0.5  # Of the elapsed time.
_LEAST_NS = 750_000_000  # On a CPU. Any program takes a part of this to start its compiler.
_LONGEST_STEP_NS = 30_000_000  # A sample stands for the time since its thread's last, up to this.
_GPU_COMPILERS = "|".join(vendor.compiler_libraries for vendor in vendors.every())
_KERNEL_COMPILER = re.compile(rf"lib(llvmlite|{_GPU_COMPILERS})[-.]")


def find(profile: Profile) -> Iterator[Finding]:
    # A language's JIT has no cache to offer, and a program that uses LLVM may be a compiler.
    has_builds = bool(profile.card.index.trace.lists.builds)
    if not (has_builds or any(map(_KERNEL_COMPILER.match, profile.modules))):
        return
    profile.heed_only()
    samples = profile.shared(sampled)
    in_numba = samples.under(_is_numbas_compiler)
    rows = in_numba | samples.under(_is_compiler)
    building = _sampled_periods(samples, rows) & profile.window
    if has_builds:
        building |= profile.shared(commands.building)
        building -= profile.spanned(commands.selected(profile))
    share = building.total_ns / profile.elapsed_ns
    if share < _BUILDING_SHARE:
        return
    if (building & profile.shared(cores.turns).running()).total_ns < _LEAST_NS:
        return
    during = building.hold(samples.times)
    frame, _ = places.chief_frame(profile, samples.nodes[during], samples.shares[during])
    yield Finding(
        places.function_of(frame),
        share,
        f"Compiling took {duration(building.total_ns)}, {percent(share)} of the elapsed time.",
        _advice(profile, is_numba=2 * in_numba.sum() > rows.sum()),
        places.place_of(frame),
    )


def _is_compiler(function: Function) -> bool:
    return categories.category_of(function) == categories.COMPILER


def _is_numbas_compiler(function: Function) -> bool:
    """Most of it is written in Python."""
    return (function.module, function.name) == ("compiler.py", "compile_extra")


def _sampled_periods(samples: Sampled, rows: Array) -> Periods:
    """Returns the time that these samples stand for."""
    times, steps = samples.times, np.zeros(len(rows), np.int64)
    for of_thread in groups(samples.threads):
        steps[of_thread[1:]] = np.clip(np.diff(times[of_thread]), 0, _LONGEST_STEP_NS)
    return Periods.of(times[rows] - steps[rows], times[rows])


def _advice(profile: Profile, is_numba: bool) -> str:
    if is_numba:
        return "Cache the compiled functions: give numba's decorators cache=True."
    if any(module.startswith("libpocl") for module in profile.modules):
        return (
            "Cache the binaries. PoCL does so by itself, unless POCL_KERNEL_CACHE is 0 or its "
            "folder (POCL_CACHE_DIR) is not kept. If this was the first run, record another."
        )
    if profile.card.index.trace.lists.builds:
        return (
            "Cache the binaries: save CL_PROGRAM_BINARIES, and load them in later runs with "
            "clCreateProgramWithBinary. pyopencl does so unless PYOPENCL_NO_CACHE is set."
        )
    return (
        "Cache the binaries between runs, or compile them beforehand for this very device. If the "
        "program has a cache and this was its first run, record another."
    )
