"""A hot loop works on one value at a time."""

import re
from collections.abc import Iterator
from functools import partial

from cardprof.analysis.advice import hot_code
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.symbols.disassembly.instruction import Flow, Instruction, Trait

MARKS_CODE = True
_SCALAR_SHARE = 0.5  # Of the function. Less may be the remainders of vector loops.
_ATOMIC = re.compile(r"lock |xchg|ld[a-z]*xr|cas|ld(add|set|clr|eor|[su]m(in|ax))|swp")


def find(profile: Profile) -> Iterator[Finding]:
    for hot in profile.shared(hot_code.hot):
        is_kernel = hot.listing.function.is_kernel
        advice = (
            "Use vector types such as float16, so that a work-item does the work of several, or "
            "give each work-item one element and no loop of its own. Mark pointers restrict."
            if hot.listing.origin.program is not None
            else "Make the iterations independent, mark pointers restrict, and compile with -O3 "
            "and -march for this CPU. A sum needs -ffast-math or `#pragma omp simd reduction`."
        )
        rows = hot.loops(partial(_is_scalar, is_kernel))
        subject = "Loops with no vector arithmetic"
        yield from hot.findings(rows, _SCALAR_SHARE, subject, advice, Trait.SCALAR_FLOAT)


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
