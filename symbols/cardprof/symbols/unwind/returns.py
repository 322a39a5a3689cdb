"""Tells from the code around an address whether it can be a return address."""

import enum

from cardprof.symbols.unwind import arm64
from cardprof.symbols.unwind.rules import IN_MEMORY, IS_VALUE, Place, Rule

BYTES_BEFORE, BYTES_AFTER = 8, 9  # How much of the code these functions need.


class Call(enum.IntEnum):
    """What stands just before an address. Results store these numbers."""

    UNKNOWN = 0  # The code is not at hand, or its runtime makes up return addresses.
    NONE = 1
    TO_TABLE = 2  # A call of a function that has an unwind table.
    TO_ANYWHERE = 3
    # No call, but a function starts at the address. That is a return address only where a table
    # says so, as with V8's deoptimiser. Anywhere else it is a pointer to the function.
    FUNCTION_START = 4


# The trampolines through which a signal handler returns. Some have no table, so the rules give the
# places of the registers in Linux's signal frame.
_X86_ORDER = (8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16)
_SIGNAL_RETURNS = {
    "x86_64": (
        bytes.fromhex("48c7c00f0000000f05"),
        Rule(
            Place(IS_VALUE, 7),
            tuple((n, Place(IN_MEMORY, 7, 40 + 8 * at)) for at, n in enumerate(_X86_ORDER)),
            is_signal_frame=True,
        ),
    ),
    "aarch64": (
        bytes.fromhex("681180d2010000d4"),
        Rule(
            Place(IS_VALUE, 31),
            tuple((n, Place(IN_MEMORY, 31, 312 + 8 * n)) for n in range(33)),
            is_signal_frame=True,
        ),
    ),
}


def signal_rule(architecture: str, before: bytes, after: bytes) -> Rule | None:
    """Returns the rule of a signal trampoline, if the address between these bytes is in one."""
    code, rule = _SIGNAL_RETURNS[architecture]
    return rule if code in before[-len(code) :] + after[: len(code)] else None


def callee_distance(architecture: str, before: bytes) -> int | None:
    """Returns how far from their end the function is that these bytes end by calling directly."""
    if architecture == "aarch64":
        word = int.from_bytes(before[-4:], "little")
        return 4 * arm64.signed_field(word, 0, 26) - 4 if arm64.is_direct_call(word) else None
    return int.from_bytes(before[-4:], "little", signed=True) if before[-5:-4] == b"\xe8" else None


def ends_in_indirect_call(architecture: str, before: bytes) -> bool:
    if architecture == "aarch64":
        return arm64.is_indirect_call(int.from_bytes(before[-4:], "little"))
    return any(_x86_indirect_call_size(before[-size:]) == size for size in (2, 3, 4, 6, 7))


def _x86_indirect_call_size(code: bytes) -> int:
    """Returns the size of the indirect call with which the code starts, or 0."""
    if len(code) < 2 or code[0] != 0xFF or code[1] >> 3 & 7 != 2:
        return 0
    mode, base = code[1] >> 6, code[1] & 7
    if mode == 3:
        return 2
    size = 2
    if base == 4:  # An index byte follows, which names the base.
        size, base = 3, code[2] & 7 if len(code) > 2 else 0
    return size + (4 if base == 5 else 0, 1, 4)[mode]
