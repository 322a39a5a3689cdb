"""Software prefetches take more time than they are likely to save."""

from collections.abc import Iterator

from cardprof.analysis.advice import hot_code
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.common.text import counted
from cardprof.symbols.disassembly.instruction import Flow, Instruction, Trait

MARKS_CODE = True
# Of the function. One prefetch for each load cannot take more than this unless it has to wait.
_COSTLY_SHARE = 0.25
_PREFETCHES_AN_ACCESS = 2
_MANY_ACCESSES = Trait.GATHER | Trait.SCATTER | Trait.MATRIX
_ADVICE = (
    "Measure without them: the hardware follows regular accesses by itself. Keep at most one for "
    "each cache line that will be used. If the time only moves to the loads, the loop is bound by "
    "memory."
)


def find(profile: Profile) -> Iterator[Finding]:
    for hot in profile.shared(hot_code.hot):
        rows = hot.having(Trait.PREFETCH)
        subject = counted(len(rows), "prefetch instruction")
        # AMD's cores retire a prefetch at once. Its cost shows at the loads that it delays.
        yield from list(hot.findings(rows, _COSTLY_SHARE, subject, _ADVICE)) or hot.findings(
            hot.loops(_prefetches_more_than_it_uses),
            _COSTLY_SHARE,
            "A loop with at least twice as many prefetches as loads and stores",
            _ADVICE,
            Trait.PREFETCH,
        )


def _prefetches_more_than_it_uses(_: int, body: list[Instruction]) -> bool:
    if any(
        instruction.flow == Flow.CALL or instruction.traits & _MANY_ACCESSES for instruction in body
    ):
        return False
    prefetches = sum(bool(instruction.traits & Trait.PREFETCH) for instruction in body)
    accesses = sum(
        "[" in instruction.text and instruction.mnemonic != "lea"
        for instruction in body
        if not instruction.traits & (Trait.PREFETCH | Trait.PADDING)
    )
    return 0 < _PREFETCHES_AN_ACCESS * accesses <= prefetches
