"""One instruction, in words that suit every architecture."""

import enum

from msgspec import Struct


class Flow(enum.Enum):
    """Where execution goes afterwards."""

    NEXT = "next"
    BRANCH = "branch"  # To the target, or else to the next instruction.
    JUMP = "jump"
    CALL = "call"
    RETURN = "return"
    STOP = "stop"  # A trap.
    UNKNOWN = "unknown"  # Bytes that are no instruction, or that were never recorded.


class Trait(enum.IntFlag):
    """A property of an instruction that bears on its speed."""

    # Floating-point arithmetic. Moves, shuffles, bit operations and conversions have neither.
    SCALAR_FLOAT = enum.auto()
    PACKED_FLOAT = enum.auto()
    DIVIDE = enum.auto()  # Of integers too. Estimates of a reciprocal are cheap, and lack it.
    SQUARE_ROOT = enum.auto()
    GATHER = enum.auto()
    SCATTER = enum.auto()
    # A mask chooses its lanes. Gathers, scatters and SVE need a mask anyway, and lack it.
    MASKED = enum.auto()
    PREFETCH = enum.auto()
    MATRIX = enum.auto()  # It works on tiles.
    PADDING = enum.auto()


NO_TRAITS = Trait(0)
SCALABLE = -1  # As `vector_bits`: the hardware chooses, as with SVE.


class Instruction(Struct, gc=False):
    address: int
    code: bytes
    mnemonic: str  # Without prefixes.
    text: str
    flow: Flow = Flow.NEXT
    target: int | None = None  # Of a direct branch, jump or call.
    traits: Trait = NO_TRAITS
    vector_bits: int = 0  # Its widest vector. 0 if it works on single values.
    # The rest serves to name what an indirect call or jump reaches.
    reference: int | None = None  # The fixed address of its memory operand.
    through: str = ""  # The register that holds the target.
    writes: str = ""  # The general register that gets its result.
    copies: str = ""  # If that result is just another general register's value: that register.

    @property
    def end(self) -> int:
        return self.address + len(self.code)


def undecodable(address: int, code: bytes) -> Instruction:
    """Returns a row that shows these bytes as data."""
    listed = ", ".join(f"{byte:#04x}" for byte in code)
    return Instruction(address, code, ".byte", f".byte {listed}", Flow.UNKNOWN)
