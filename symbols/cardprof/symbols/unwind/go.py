"""The rules of Go's code, from the table that its runtime needs and that stripping leaves."""

import numpy as np

from cardprof.symbols.go.function_table import FunctionTable
from cardprof.symbols.unwind.kept import Reading
from cardprof.symbols.unwind.returns import Call
from cardprof.symbols.unwind.rules import FROM_CFA, IN_MEMORY, IS_VALUE, OUTERMOST, Place, Rule

# A goroutine's stack, or a thread's, starts in one of these.
_ROOTS = (b"runtime.goexit", b"runtime.mstart", b"runtime.rt0_go")
# These move to another stack, so the size of their frames says nothing.
_SWITCHERS = (
    b"runtime.systemstack", b"runtime.mcall", b"runtime.morestack", b"runtime.asmcgocall",
    b"runtime.cgocallback", b"runtime.nanotime1", b"runtime.walltime",
)  # fmt: skip


def reading(
    table: FunctionTable, architecture: str, address: int, is_return: bool
) -> Reading | None:
    """Returns what Go's table shows at a location, or None if the code there is not Go's."""
    here, after = table.symbols.lookup(np.array([address, address + 1], np.uint64))
    if not here:
        return None
    # The runtime makes up return addresses, but none that is the start of a function.
    if is_return and after and after.start == address + 1:
        return Reading(Call.NONE)
    name = here.name.removesuffix(b".abi0")
    if name in _ROOTS:
        return Reading(rule=OUTERMOST[architecture])
    if name in _SWITCHERS or (size := table.frame_size(address)) is None or size >= 1 << 30:
        return Reading()
    if architecture == "x86_64":
        frame = ((6, Place(IN_MEMORY, FROM_CFA, -16)),) if size else ()
        link = 16, Place(IN_MEMORY, FROM_CFA, -8)
        return Reading(rule=Rule(Place(IS_VALUE, 7, size + 8), (*frame, link)))
    saves = (29, Place(IN_MEMORY, 31, -8)), (30, Place(IN_MEMORY, 31))
    return Reading(rule=Rule(Place(IS_VALUE, 31, size), saves if size else ()))
