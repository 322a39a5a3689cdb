"""A map from address ranges to values, in which a later range covers earlier ones."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter
from typing import Generic, TypeVar

T = TypeVar("T")
END_OF_MEMORY = 1 << 64

_BLOCK_RANGES = 512
_end_of = itemgetter(1)


class Intervals(Generic[T]):
    """Sorted (start, end, value), in blocks so that a change moves few of them.

    sortedcontainers does the same, at five times the cost for these questions.
    """

    def __init__(self) -> None:
        self._blocks: list[list[tuple[int, int, T]]] = []  # None is empty.
        self._block_ends: list[int] = []
        self._is_shared = False

    def copy(self) -> "Intervals[T]":
        """Costs nothing until one side changes, and most forks go straight on to exec."""
        twin: Intervals[T] = Intervals()
        twin._blocks, twin._block_ends = self._blocks, self._block_ends
        twin._is_shared = self._is_shared = True
        return twin

    def at(self, address: int) -> tuple[int, int, T | None]:
        """The range that holds the address, or else the gap that does."""
        number = bisect_right(self._block_ends, address)
        before = self._block_ends[number - 1] if number else 0
        if number == len(self._blocks):
            return before, END_OF_MEMORY, None
        block = self._blocks[number]
        found = block[index := bisect_right(block, address, key=_end_of)]
        return (
            found
            if found[0] <= address
            else (block[index - 1][1] if index else before, found[0], None)
        )

    def overlapping(self, start: int, end: int) -> list[tuple[int, int, T]]:
        """Whole ranges, in order."""
        return [
            found
            for n, first, last in self._spans(start, end)
            for found in self._blocks[n][first:last]
        ]

    def _spans(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Each block that overlaps, and the slice of it that does."""
        for number in range(bisect_right(self._block_ends, start), len(self._blocks)):
            block = self._blocks[number]
            first = last = bisect_right(block, start, key=_end_of)
            while last < len(block) and max(block[last][0], start) < end:
                last += 1
            if first == last:
                return
            yield number, first, last

    def put(self, start: int, end: int, value: T | None) -> None:
        """None clears the range."""
        spans = list(self._spans(start, end))
        if start >= end or (value is None and not spans):
            return
        if self._is_shared:
            self._blocks, self._block_ends = [list(b) for b in self._blocks], list(self._block_ends)
            self._is_shared = False
        pieces = [] if value is None else [(start, end, value)]
        if spans:
            left, right = (
                self._blocks[spans[0][0]][spans[0][1]],
                self._blocks[spans[-1][0]][spans[-1][2] - 1],
            )
            pieces[:0] = [(left[0], start, left[2])] * (left[0] < start)
            pieces += [(end, right[1], right[2])] * (right[1] > end)
        elif self._blocks:
            number = min(bisect_right(self._block_ends, start), len(self._blocks) - 1)
            spans = [(number, at := bisect_right(self._blocks[number], start, key=_end_of), at)]
        else:
            self._blocks, self._block_ends = [pieces], [end]
        for number, first, last in reversed(spans):
            self._blocks[number][first:last], pieces = pieces, []
            self._tidy(number)

    def _tidy(self, number: int) -> None:
        block = self._blocks[number]
        parts = [block] if block else []
        if len(block) > _BLOCK_RANGES:
            parts = [block[: len(block) // 2], block[len(block) // 2 :]]
        self._blocks[number : number + 1] = parts
        self._block_ends[number : number + 1] = [part[-1][1] for part in parts]
