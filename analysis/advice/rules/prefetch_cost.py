"""Software prefetches take more time than they are likely to save."""

from collections.abc import Iterator

from cardprof.analysis.advice import hot_code
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.common.text import counted
from cardprof.symbols.disassembly.instruction import Trait

MARKS_CODE = True
# Of the function. One prefetch for each load cannot take more than this unless it has to wait.
_COSTLY_SHARE = 0.25


def find(profile: Profile) -> Iterator[Finding]:
    for hot in profile.shared(hot_code.hot):
        rows = hot.having(Trait.PREFETCH)
        yield from hot.findings(
            rows,
            _COSTLY_SHARE,
            counted(len(rows), "prefetch instruction"),
            "Measure without them: the hardware follows regular accesses by itself. Keep at most "
            "one for each cache line that will be used. If the time only moves to the loads, the "
            "loop is bound by memory.",
        )
