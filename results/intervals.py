"""A map from address ranges to values, in which a later range covers earlier ones."""

from typing import Generic, TypeVar

from sortedcontainers import SortedDict

T = TypeVar("T")
END_OF_MEMORY = 1 << 64


class Intervals(Generic[T]):
    def __init__(self) -> None:
        self._ranges: SortedDict[int, tuple[int, T]] | None = None  # By start: end and value.
        self._is_shared = False

    def copy(self) -> "Intervals[T]":
        """Costs nothing until one side changes, and most forks go straight on to exec."""
        twin: Intervals[T] = Intervals()
        twin._ranges = self._ranges
        twin._is_shared = self._is_shared = True
        return twin

    def at(self, address: int) -> tuple[int, int, T | None]:
        """The range that holds the address, or else the gap that does."""
        if not (ranges := self._ranges):
            return 0, END_OF_MEMORY, None
        end = 0
        for start in ranges.irange(maximum=address, reverse=True):
            end, value = ranges[start]
            if address < end:
                return start, end, value
            break
        return end, next(ranges.irange(minimum=address), END_OF_MEMORY), None

    def overlapping(self, start: int, end: int) -> list[tuple[int, int, T]]:
        """Whole ranges, in order."""
        found = []
        if (ranges := self._ranges) and start < end:
            for own_start in ranges.irange(maximum=end - 1, reverse=True):
                own_end, value = ranges[own_start]
                if own_end <= start:
                    break
                found.append((own_start, own_end, value))
        return found[::-1]

    def put(self, start: int, end: int, value: T | None) -> None:
        """None clears the range."""
        covered = self.overlapping(start, end)
        if start >= end or (value is None and not covered):
            return
        if self._ranges is None or self._is_shared:
            self._ranges, self._is_shared = SortedDict(self._ranges or {}), False
        for own_start, own_end, own in covered:
            if own_start < start:
                self._ranges[own_start] = (start, own)
            else:
                del self._ranges[own_start]
            if own_end > end:
                self._ranges[end] = (own_end, own)
        if value is not None:
            self._ranges[start] = (end, value)
