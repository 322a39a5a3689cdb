"""A map from address ranges to values, in which a later range covers earlier ones."""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import Generic, TypeVar

T = TypeVar("T")
END_OF_MEMORY = 1 << 64

_BLOCK_RANGES = 512
_start_of, _end_of = itemgetter(0), itemgetter(1)


class Intervals(Generic[T]):
    """Holds sorted (start, end, value) ranges, in blocks so that a change moves few of them.

    sortedcontainers does the same, at five times the cost for these questions.
    """

    def __init__(self) -> None:
        self._blocks: list[list[tuple[int, int, T]]] = []  # No block is empty.
        self._block_ends: list[int] = []
        self._is_shared = False

    def copy(self) -> "Intervals[T]":
        """Returns a copy that costs nothing until one side changes: most forks soon exec."""
        twin: Intervals[T] = Intervals()
        twin._blocks, twin._block_ends = self._blocks, self._block_ends
        twin._is_shared = self._is_shared = True
        return twin

    def at(self, address: int) -> tuple[int, int, T | None]:
        """Returns the range that holds the address, or else the gap that does, with None."""
        number = bisect_right(self._block_ends, address)
        before = self._block_ends[number - 1] if number else 0
        if number == len(self._blocks):
            return before, END_OF_MEMORY, None
        block = self._blocks[number]
        found = block[index := bisect_right(block, address, key=_end_of)]
        if found[0] <= address:
            return found
        return block[index - 1][1] if index else before, found[0], None

    def overlapping(self, start: int, end: int) -> list[tuple[int, int, T]]:
        """Returns the ranges that overlap this one, uncut and in order."""
        found: list[tuple[int, int, T]] = []
        if not self._blocks:  # Most processes have no code loads.
            return found
        for number in range(bisect_right(self._block_ends, start), len(self._blocks)):
            block = self._blocks[number]
            first = bisect_right(block, start, key=_end_of)
            if block[first][0] >= end or start >= end:
                break
            found += block[first : bisect_left(block, end, first, key=_start_of)]
        return found

    def put(self, start: int, end: int, value: T | None) -> list[tuple[int, int, T]]:
        """Gives a range a value, or clears it with None. Returns the ranges that overlapped it."""
        covered = self.overlapping(start, end)
        if start >= end or (value is None and not covered):
            return covered
        if self._is_shared:
            self._blocks, self._block_ends = [list(b) for b in self._blocks], list(self._block_ends)
            self._is_shared = False
        pieces = [] if value is None else [(start, end, value)]
        if covered:
            left, right = covered[0], covered[-1]
            if left[0] < start:
                pieces.insert(0, (left[0], start, left[2]))
            if right[1] > end:
                pieces.append((end, right[1], right[2]))
        blocks, ends = self._blocks, self._block_ends
        if not blocks:
            self._blocks, self._block_ends = [pieces], [end]
            return covered
        number = min(bisect_right(ends, start), len(blocks) - 1)
        block = blocks[number]
        first = bisect_right(block, start, key=_end_of)
        while first + len(covered) > len(block):
            block += blocks.pop(number + 1)
            del ends[number]
        block[first : first + len(covered)] = pieces
        if not block:
            del blocks[number], ends[number]
            return covered
        ends[number] = block[-1][1]
        if len(block) > _BLOCK_RANGES:
            blocks.insert(number, half := block[: len(block) // 2])
            ends.insert(number, half[-1][1])
            del block[: len(half)]
        return covered
