"""Says what one machine instruction does to the registers and to the stack.

Registers have DWARF's numbers. Only moves and sums with constants are followed. Any other
instruction makes its result unknown.
"""

from collections.abc import Callable
from typing import NamedTuple


class Value(NamedTuple):
    """A constant added to a register, or to the word in memory at another value."""

    root: "int | Value"
    offset: int = 0


class Effect(NamedTuple):
    """A register, or the memory at a value, gets a new value. None is unknown."""

    target: int | Value
    value: Value | None


class Step(NamedTuple):
    """One instruction. Its effects are in order, and each sees those before it."""

    following: tuple[int, ...] = ()  # Where execution may go on. The likelier way out is last.
    effects: tuple[Effect, ...] = ()
    returns: bool = False  # After its effects, the registers are the caller's.
    is_call: bool = False
    is_jump: bool = False
    is_padding: bool = False  # It may stand between two functions, or start one.
    sets_frame_pointer: bool = False


class Machine(NamedTuple):
    """What unwinding needs to know of one architecture."""

    frame_pointer: int
    stack_pointer: int
    return_address: int
    preserved: tuple[int, ...]  # By every function, for its caller.
    step: Callable[[bytes, int], Step]  # Decodes the bytes that are at an address.
    plain_return: bytes
