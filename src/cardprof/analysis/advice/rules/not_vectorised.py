"""A hot loop works on one value at a time."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from cardprof.analysis.advice import commands, hot_code
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.hot_code import Hot
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.trace import trace_keys
from cardprof.symbols.disassembly.instruction import Flow, Instruction, Trait

MARKS_CODE = True
_SCALAR_SHARE = 0.5  # Of the function. Less may be the remainders of vector loops.
_USUAL_LANES = 8  # For a program that was loaded from a binary, which has no log to say it.
_ATOMIC = re.compile(r"lock |xchg|ld[a-z]*xr|cas|ld(add|set|clr|eor|[su]m(in|ax))|swp")


def find(profile: Profile) -> Iterator[Finding]:
    for hot in profile.shared(hot_code.hot):
        rows = hot.loops(partial(_is_scalar, hot.listing.function.is_kernel))
        subject = "Loops with no vector arithmetic"
        for finding in hot.findings(rows, _SCALAR_SHARE, subject, "", Trait.SCALAR_FLOAT):
            # Vectors that must gather are no faster than what runs now.
            if not (hot.having(Trait.GATHER | Trait.SCATTER) and _size_advice(profile, hot)):
                yield replace(finding, advice=_advice(profile, hot))


def _advice(profile: Profile, hot: Hot) -> str:
    if profile.card.index.summary.target == "store" and hot.listing.function.is_kernel:
        return "Record the program without --store: the advice needs the kernel's source and sizes."
    if hot.listing.origin.program is None:
        return (
            "Make the iterations independent, give the loop a constant step, mark pointers "
            "restrict, and compile with -O3 and -march for this CPU. A sum needs -ffast-math or "
            "`#pragma omp simd reduction`. GCC's -fopt-info-vec-missed says what is in the way."
        )
    return (
        _size_advice(profile, hot)
        or hot_code.stride_advice(profile, hot)
        or "Use vector types such as float16, so that a work-item does the work of several, or "
        "give each work-item one element and no loop of its own. Mark pointers restrict."
    )


def _size_advice(profile: Profile, hot: Hot) -> str | None:
    """Returns what to do if the work-groups are too narrow for the kernel's vector form."""
    function, lanes = hot.listing.function, _lanes(hot)
    launches = [
        alike
        for alike in profile.shared(commands.on_cpus)
        if (alike.name, alike.variant) == (function.name, hot_code.variant_of(function))
    ]
    narrow = [
        alike
        for alike in launches
        if (alike.shape.local_size or alike.shape.global_size or [0])[0] % lanes
    ]
    narrow_ns, whole_ns = (sum(alike.total_ns for alike in some) for some in (narrow, launches))
    if narrow_ns <= _SCALAR_SHARE * whole_ns:
        return None
    worst = max(narrow, key=lambda alike: alike.total_ns)
    size = "local size" if worst.shape.local_size else "global size"
    multiple = math.lcm(worst.preferred_multiple or 1, lanes)
    return (
        f"Make the {size} in dimension 0 a multiple of {multiple}. The "
        f"sizes {trace_keys.spelt(worst.shape)} do not fill vectors of {lanes} work-items, so the "
        "runtime runs them one by one."
    )


def _lanes(hot: Hot) -> int:
    """Returns how many work-items the kernel's vector form takes at once, or 1 if it has none."""
    origin = hot.listing.origin
    if origin.lanes or origin.variant:  # Code that was made for one local size has no other form.
        return origin.lanes or 1
    return _USUAL_LANES


def _is_scalar(is_kernel: bool, _: int, body: list[Instruction]) -> bool:
    """Returns whether a loop has no vectors, although it could use them.

    Work-items are independent. Elsewhere, a loop over integers is seldom one for vectors.
    """
    if any(
        instruction.traits & (Trait.PACKED_FLOAT | Trait.MATRIX)
        or instruction.flow in (Flow.CALL, Flow.UNKNOWN)
        or _ATOMIC.match(instruction.text)
        for instruction in body
    ):
        return False
    if any(instruction.traits & Trait.SCALAR_FLOAT for instruction in body):
        return True
    return is_kernel and not any(instruction.vector_bits for instruction in body)
