"""Puts a card's clock on the host's, from round trips timed during the session."""

import struct
from pathlib import Path

import numpy as np
from msgspec import Struct

# The host's time before a request, the card's time in the reply, and the host's time after it.
ROUND_TRIP = struct.Struct("<qqq")
_SHORTEST_BASELINE_NS = 10**9


class ClockFit(Struct, frozen=True):
    """A straight line from a card's clock to the host's, through the point (card_ns, host_ns)."""

    card_ns: int = 0
    host_ns: int = 0
    rate: float = 1.0  # Host nanoseconds in one of the card's.
    error_ns: int | None = None  # None if nothing was measured.

    @classmethod
    def read(cls, path: Path) -> "ClockFit":
        """Returns the fit to a file of round trips. Without any, the clocks count as the same."""
        data = path.read_bytes() if path.exists() else b""
        trips = np.frombuffer(data, "<i8", len(data) // ROUND_TRIP.size * 3).reshape(-1, 3)
        if not len(trips):
            return cls()
        before, card, after = (trips - trips[0][[0, 1, 0]]).astype(np.float64).T
        middle, half_trip = (before + after) / 2, np.maximum(after - before, 2) / 2
        # The card read its clock somewhere within each trip, so the quickest trips say the most.
        weights = (half_trip.min() / half_trip) ** 2
        rate = 1.0
        if np.ptp(card) >= _SHORTEST_BASELINE_NS:
            rate = float(np.polyfit(card, middle, 1, w=weights)[0])
        offset = float(np.average(middle - rate * card, weights=weights**2))
        error = float((abs(offset + rate * card - middle) + half_trip).max())
        return cls(int(trips[0][1]), int(trips[0][0]) + round(offset), rate, round(error))

    def to_host_ns(self, card_monotonic_ns: int) -> int:
        return self.host_ns + round((card_monotonic_ns - self.card_ns) * self.rate)
