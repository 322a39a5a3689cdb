"""Costly built-ins, or a maths library's elementary functions, take much of the time."""

import re
from collections.abc import Iterator

import numpy as np

from cardprof.analysis import activities, categories
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import LEAST_SHARE, Profile
from cardprof.analysis.advice.sampled import Sampled, sampled
from cardprof.analysis.table import percent
from cardprof.results.trace.arrays import Array, groups
from cardprof.symbols.model import DYNAMIC, Function

_HEAVY_SHARE = 0.3  # Of a kernel's or a program's samples. A cheaper form saves about half of it.
_MOST_NAMES = 3
_HOST_LIBRARY = re.compile(r"lib(m|mvec|svml|imf|sleef\w*|amdlibm)[-.].*")
_ALREADY_CHEAP = re.compile(r"native|half|_rm\b")
_CALLED = re.compile(rf"(?:^|_)({categories.ELEMENTARY})(?=[fdl]?\d*(?:$|[_(@.]))")
_HAVE_NATIVE = {"sin", "cos", "tan", "exp", "exp2", "exp10", "log", "log2", "log10", "powr"}


def find(profile: Profile) -> Iterator[Finding]:
    samples = profile.shared(sampled)
    yield from _in_kernels(profile, samples)
    rows = samples.passing(lambda f: bool(_HOST_LIBRARY.fullmatch(f.module)), samples.functions)
    share = float(samples.shares[rows].sum())
    if share >= _HEAVY_SHARE and samples.are_enough(rows):
        top, names = samples.ranked(samples.functions, rows)[0][0], _names(samples, rows)
        yield Finding(
            top.name,
            share,
            f"{_listed(names) or 'Functions'} in {top.module} took "
            f"{percent(share)} of the samples.",
            f"{_avoiding(names)} Where less accuracy will do, use the float forms, and let "
            "the compiler call vector forms with -O3 -ffast-math. `cardprof report --callers` "
            "finds the calls.",
        )


def _is_built_in(function: Function) -> bool:
    return (
        (function.module == DYNAMIC or function.module.startswith("libocl_svml"))
        and categories.category_of(function) == categories.MATHS
        and not _ALREADY_CHEAP.search(function.name)
    )


def _in_kernels(profile: Profile, samples: Sampled) -> Iterator[Finding]:
    """Built-ins keep no frame pointer, so the launch tells whose they are, and not the stack."""
    is_built_in = samples.passing(_is_built_in, samples.functions)
    if samples.shares[is_built_in].sum() < LEAST_SHARE:
        return
    card = profile.card
    profile.afford(activities.launch_rows(card).stop)
    own = np.flatnonzero(is_built_in | samples.passing(lambda f: f.is_kernel, samples.functions))
    moments = activities.Moments(
        samples.column_ns[own], samples.threads[own], card.index.summary.threads
    )
    labels, values = activities.kernels(card).label(moments)
    for group in groups(labels):
        kernel, every = values[labels[group[0]]][0], own[group]
        rows = every[is_built_in[every]]
        share, whole = float(samples.shares[rows].sum()), samples.shares[every].sum()
        if share < max(LEAST_SHARE, _HEAVY_SHARE * whole) or not samples.are_enough(rows):
            continue
        names = _names(samples, rows)
        forms = ["powr" if name == "pow" else name for name in names]
        natives = _listed([f"native_{name}" for name in forms if name in _HAVE_NATIVE])
        if kernel in (None, activities.SEVERAL):
            kernel = samples.ranked(samples.functions, rows)[0][0].name
        yield Finding(
            kernel,
            share,
            f"Built-in maths{f' ({_listed(names)})' * bool(names)} took {percent(share)} of the "
            f"samples, and {percent(share / whole)} of the kernel's.",
            f"{_avoiding(names)} Where less accuracy will do, "
            f"{f'use {natives}, or ' * bool(natives)}build with -cl-fast-relaxed-math.",
        )


def _names(samples: Sampled, rows: Array) -> list[str]:
    """As their callers spell them, the costliest first."""
    matches = (_CALLED.search(f.name) for f, _ in samples.ranked(samples.functions, rows))
    return list(dict.fromkeys(match[1] for match in matches if match))[:_MOST_NAMES]


def _avoiding(names: list[str]) -> str:
    return "Take calls whose arguments do not change out of the loop." + (
        " Multiply instead of raising to a small whole power." * ("pow" in names)
    )


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
