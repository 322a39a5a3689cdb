"""Vector code loads or stores its lanes one by one."""

from collections.abc import Iterator

from cardprof.analysis.advice import hot_code
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.common.text import counted
from cardprof.symbols.disassembly.instruction import Trait

MARKS_CODE = True
_COSTLY_SHARE = 0.25  # Of the function. A plain load or store costs a small part of that.


def find(profile: Profile) -> Iterator[Finding]:
    for hot in profile.shared(hot_code.hot):
        kinds = {"gather": hot.having(Trait.GATHER), "scatter": hot.having(Trait.SCATTER)}
        subject = " and ".join(counted(len(rows), kind) for kind, rows in kinds.items() if rows)
        advice = (
            "Have neighbouring work-items use neighbouring elements: keep each field in an array "
            "of its own, and let get_global_id(0) run along rows. If they do already, index with "
            "a size_t, since an int that may wrap hides that from the compiler."
            if hot.listing.function.is_kernel
            else "Have neighbouring iterations use neighbouring elements: keep each field in an "
            "array of its own, exchange the loops, or sort the data once instead of using indices."
        )
        rows = [row for of_kind in kinds.values() for row in of_kind]
        if rows:
            advice = hot_code.stride_advice(profile, hot) or advice
        yield from hot.findings(rows, _COSTLY_SHARE, subject, advice)
