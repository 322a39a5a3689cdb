"""Costly built-ins, a maths library's elementary functions, or divisions take much of the time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from cardprof.analysis.advice import commands, hot_code, places
from cardprof.analysis.advice.finding import Finding, NotChecked, Place
from cardprof.analysis.advice.profile import LEAST_SHARE, Profile
from cardprof.analysis.advice.sampled import Sampled, sampled, share_of
from cardprof.analysis.profile import categories
from cardprof.analysis.select import span_labels
from cardprof.analysis.table import percent
from cardprof.results.trace.arrays import Array, groups
from cardprof.symbols.disassembly.instruction import Flow, Trait
from cardprof.symbols.model import DYNAMIC, Function

if TYPE_CHECKING:
    from cardprof.analysis.code.listing import Listing

MARKS_CODE = True
_HEAVY_SHARE = 0.3  # Of a kernel's or a program's samples. A cheaper form saves about half of it.
_DIVIDING_SHARE = 0.5  # Of a function's. They also collect the samples of whatever they overlap.
_NOTABLE_SHARE = 0.02  # Of all the maths, for a function to be named.
_MOST_NAMES = _MOST_CALLERS = 3
_HOST_LIBRARY = re.compile(r"lib(m|mvec|svml|imf|sleef\w*|amdlibm)[-.].*")
_ALREADY_CHEAP = re.compile(r"native|half|_rm\b")
_CALLED = re.compile(rf"(?:^|_)({categories.ELEMENTARY})(?=[fdl]?\d*(?:$|[_(@.]))")
_RELAXED = "-cl-fast-relaxed-math"
_HAVE_NATIVE = {"sin", "cos", "tan", "exp", "exp2", "exp10", "log", "log2", "log10", "powr"}


def find(profile: Profile) -> Iterator[Finding]:
    if profile.listings is None or any(_calls(listing) for listing in profile.listings):
        samples = profile.shared(sampled)
        yield from _in_kernels(profile, samples)
        yield from _in_libraries(profile, samples)
    for hot in profile.shared(hot_code.hot):
        advice = "Divide once outside the loop, and multiply by the reciprocal; give integer "
        advice += "divisors as constants."
        natives = "native_divide, native_sqrt or native_rsqrt"
        if hot.listing.origin.program is None:
            advice += " Where less accuracy will do, compile with -ffast-math."
        else:
            advice += _with_less_accuracy(
                natives, _RELAXED not in (hot.listing.origin.options or "")
            )
        rows = hot.having(Trait.DIVIDE | Trait.SQUARE_ROOT)
        yield from hot.findings(rows, _DIVIDING_SHARE, "Divisions and square roots", advice)


def _with_less_accuracy(natives: str, may_relax: bool) -> str:
    """Returns a sentence on the cheaper maths that an OpenCL kernel could use, if there is any."""
    ways = [f"use {natives}"] if natives else []
    if may_relax:
        ways.append(f"build with {_RELAXED}")
    return f" Where less accuracy will do, {', or '.join(ways)}." if ways else ""


def _options(profile: Profile, kernel: str | None, variant: str | None) -> str:
    launches = profile.shared(commands.on_cpus)
    builds = (alike.build for alike in launches if (alike.name, alike.variant) == (kernel, variant))
    return next((build.options for build in builds if build), "")


def _is_in_library(function: Function) -> bool:
    return bool(_HOST_LIBRARY.fullmatch(function.module))


def _in_libraries(profile: Profile, samples: Sampled) -> Iterator[Finding]:
    if (share := share_of(profile, _is_in_library)) < _HEAVY_SHARE:
        return
    if not samples.are_enough(rows := samples.passing(_is_in_library, samples.functions)):
        return
    top, names = samples.ranked(samples.functions, rows)[0][0], _names(samples, rows)
    tunable = (f for f, _, _ in hot_code.tunable_functions(profile, 1) if not f.is_kernel)
    caller, place = _call_site(profile, islice(tunable, _MOST_CALLERS), names)
    yield Finding(
        caller or places.chief_function(profile, samples, samples.functions, rows)[0],
        share,
        f"{_listed(names) or 'Functions'} in {top.module} took {percent(share)} of the samples.",
        f"{_avoiding(names)} Where less accuracy will do, use the float forms, and let the "
        "compiler call vector forms with -O3 -ffast-math.",
        place,
    )


def _calls(listing: "Listing") -> dict[int, str]:
    """By row: the elementary function that it calls."""
    rows = (
        row for row, instruction in enumerate(listing.instructions) if instruction.flow == Flow.CALL
    )
    matches = ((row, _CALLED.search(listing.targets.get(row, ""))) for row in rows)
    return {row: match[1] for row, match in matches if match}


def _call_site(
    profile: Profile, callers: Iterable[Function], names: list[str]
) -> tuple[str | None, Place]:
    """Returns the first of `callers` that calls one of these maths functions, and where.

    Maths functions keep no frame pointer, so stacks skip their callers. The code shows them.
    """
    with suppress(NotChecked):
        for hot in hot_code.of_functions(profile, callers):
            listing = hot.listing
            ran = {listing.loop_of[row] for row in np.flatnonzero(hot.costs).tolist()}
            calls = [row for row, name in _calls(listing).items() if name in names]
            rows = [row for row in calls if listing.loop_of[row] in ran]
            # A kernel is known to be the caller, however few samples it has itself.
            if not rows and listing.function.is_kernel:
                rows = calls
            if rows:
                return listing.function.name, hot.place(rows)
    return None, Place()


def _is_built_in(function: Function) -> bool:
    return (
        (function.module == DYNAMIC or function.module.startswith("libocl_svml"))
        and categories.category_of(function) == categories.MATHS
        and not _ALREADY_CHEAP.search(function.name)
    )


def _in_kernels(profile: Profile, samples: Sampled) -> Iterator[Finding]:
    """Yields the kernels with costly built-ins. Each belongs to the kernel that was running."""
    if share_of(profile, _is_built_in) < LEAST_SHARE:
        return
    card, is_built_in = profile.card, samples.passing(_is_built_in, samples.functions)
    profile.afford(span_labels.launch_rows(card).stop)
    in_kernels = np.flatnonzero(
        is_built_in | samples.passing(lambda f: f.is_kernel, samples.functions)
    )
    moments = span_labels.Moments(
        samples.column_ns[in_kernels], samples.threads[in_kernels], card.index.summary.threads
    )
    labels, values = span_labels.kernels(card).label(moments)
    for group in groups(labels):
        (kernel, variant), every = values[labels[group[0]]], in_kernels[group]
        rows = every[is_built_in[every]]
        share, whole = float(samples.shares[rows].sum()), samples.shares[every].sum()
        if share < max(LEAST_SHARE, _HEAVY_SHARE * whole) or not samples.are_enough(rows):
            continue
        names = _names(samples, rows)
        forms = ["powr" if name == "pow" else name for name in names]
        natives = _listed([f"native_{name}" for name in forms if name in _HAVE_NATIVE])
        callers = [f for f, _ in samples.ranked(samples.functions, every[~is_built_in[every]])]
        caller, place = _call_site(profile, callers[:_MOST_CALLERS], names)
        if kernel in (None, span_labels.SEVERAL):
            kernel = caller or places.chief_function(profile, samples, samples.functions, rows)[0]
        elif profile.listings and profile.listings[0].function not in callers:
            continue
        # Intel's built-ins have relaxed forms. PoCL calls the same ones with any options.
        is_intels = "svml" in samples.ranked(samples.functions, rows)[0][0].name
        may_relax = is_intels and _RELAXED not in _options(profile, kernel, variant)
        subject = f"Built-in maths ({_listed(names)})" if names else "Built-in maths"
        yield Finding(
            kernel,
            share,
            f"{subject} took {percent(share)} of the samples, and {percent(share / whole)} of the "
            "kernel's.",
            _avoiding(names) + _with_less_accuracy(natives, may_relax),
            place,
            variant,
        )


def _names(samples: Sampled, rows: Array) -> list[str]:
    """Returns the maths functions of these rows as their callers spell them, costliest first."""
    least = _NOTABLE_SHARE * samples.shares[rows].sum()
    ranked = samples.ranked(samples.functions, rows)
    matches = (_CALLED.search(function.name) for function, share in ranked if share >= least)
    return list(dict.fromkeys(match[1] for match in matches if match))[:_MOST_NAMES]


def _avoiding(names: list[str]) -> str:
    advice = "Take calls whose arguments do not change out of the loop."
    if "pow" in names:
        advice += " Multiply instead of raising to a small whole power."
    return advice


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
