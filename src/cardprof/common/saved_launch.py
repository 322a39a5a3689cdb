"""The layout of a saved launch, as agent/shims/opencl/saving.h has it."""

import enum
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

SAVE_VARIABLE = "CARDPROF_SAVE_LAUNCH"
MOST_BYTES = (2 << 30) + (256 << 20)
_HEADER = struct.Struct("<IIQ")
_MOST_PARTS = 2048


class Kind(enum.IntEnum):
    NOTHING = 0
    PROBLEM = enum.auto()
    KERNEL = enum.auto()
    SOURCE = enum.auto()
    IL = enum.auto()
    OPTIONS = enum.auto()
    DIRECTORY = enum.auto()
    INCLUDE = enum.auto()
    SIZES = enum.auto()
    VALUE = enum.auto()
    LOCAL = enum.auto()
    BEFORE = enum.auto()
    ALIAS = enum.auto()
    AFTER = enum.auto()


class Part(NamedTuple):
    kind: int
    place: int  # Of its argument.
    start: int  # Of its content.
    size: int


def parts(read: Callable[[int, int], bytes], size: int) -> Iterator[Part]:
    """Yields the parts that are whole. `read` takes a size and an offset in the launch's bytes."""
    at = 0
    for _ in range(_MOST_PARTS):
        if at + _HEADER.size > size:
            return
        kind, place, length = _HEADER.unpack(read(_HEADER.size, at))
        at += _HEADER.size
        if kind == Kind.NOTHING or at + length > size:
            return
        yield Part(kind, place, at, length)
        at += -(-length // 8) * 8
