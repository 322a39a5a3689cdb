"""The selected time, and what it means for something that lasts."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cardprof.results.trace.arrays import Array

if TYPE_CHECKING:
    from cardprof.results.result import Card

_NEVER_NS = 1 << 61


@dataclass(frozen=True)
class Window:
    """The time from `first_ns` up to, but not including, `end_ns`, on one card's clock.

    A span belongs to every window that it touches, and is listed whole. A sum takes only its part
    inside the window, so that the sums of neighbouring windows add up.
    """

    first_ns: int = -_NEVER_NS
    end_ns: int = _NEVER_NS

    @classmethod
    def of(cls, card: "Card", time_ns: tuple[float, float] | None) -> "Window":
        """Returns the window for a selection's `time_ns`, which is in the session's time."""
        if not time_ns:
            return cls()
        # Whole numbers, or numpy would convert every time to compare it.
        first_ns, end_ns = (
            math.ceil(min(max(card.to_column_ns(bound), -_NEVER_NS), _NEVER_NS))
            for bound in time_ns
        )
        # Some data is stamped just before the session's start, and no window may miss it.
        return cls(first_ns if time_ns[0] > 0 else -_NEVER_NS, end_ns)

    @property
    def is_everything(self) -> bool:
        return self == Window()

    def touches(self, starts: Array, ends: Array) -> Array:
        """Returns which spans belong to the window. One without length belongs where it starts."""
        has_not_ended = (ends > self.first_ns) | (starts >= self.first_ns)
        return np.asarray(has_not_ended & (starts < self.end_ns))

    def cuts(self, starts: Array, ends: Array) -> Array:
        """Returns which spans lie partly or wholly outside the window."""
        return np.asarray((starts < self.first_ns) | (ends > self.end_ns))

    def clip(self, times: Array) -> Array:
        """Returns the times, with those outside the window moved to its nearer edge."""
        return np.clip(times, self.first_ns, self.end_ns)

    def inside_ns(self, starts: Array, ends: Array) -> Array:
        """Returns how much of each span lies inside the window."""
        return np.asarray(self.clip(ends) - self.clip(starts))

    def amounts_inside(self, amounts: Array, starts: Array, ends: Array) -> Array:
        """Returns the window's part of amounts, such as bytes, that grow evenly over their spans.

        The spans must touch the window.
        """
        parts = np.array(amounts)
        cut = np.flatnonzero(self.cuts(starts, ends))
        for row, start, end in zip(cut, starts[cut].tolist(), ends[cut].tolist(), strict=True):
            before, until = (
                int(amounts[row]) * (edge - start) // (end - start)
                for edge in (max(start, self.first_ns), min(end, self.end_ns))
            )
            parts[row] = until - before
        return parts
