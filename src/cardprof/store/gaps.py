"""Finds the times for which a card should have windows in a store, and has none."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cardprof.common.text import counted
from cardprof.store.parts import Part
from cardprof.store.times import LATEST_MS, spelt


class Gap(NamedTuple):
    start_ms: int
    end_ms: int
    windows: int | None  # None if that is unknown.
    cause: str
    may_be_running: bool = False  # Its windows may only be on their way.

    def as_row(self) -> dict[str, object]:
        end = None if self.end_ms == LATEST_MS else spelt(self.end_ms)
        times = {"start": spelt(self.start_ms), "end": end}
        return times | {"windows": self.windows, "cause": self.cause}

    def __str__(self) -> str:
        time = f"from {spelt(self.start_ms)} to {spelt(self.end_ms)}"
        if self.end_ms == LATEST_MS:
            time = f"after {spelt(self.start_ms)}"
        amount = counted(self.windows, "window") if self.windows else "any windows"
        return f"{amount} {time} {'is' if self.windows == 1 else 'are'} missing: {self.cause}"


class Known(NamedTuple):
    """What the last window that was read of a session says."""

    number: int
    created_ms: int
    is_last: bool
    cut_short: str


def gaps_of(of_card: list[Part], sessions: Mapping[str, Known]) -> Iterator[Gap]:
    """Yields the gaps of these sessions. `of_card` has all of a card's parts, in order."""
    runs = {name: list(run) for name, run in itertools.groupby(of_card, lambda part: part.session)}
    for name, known in sessions.items():
        first, last = runs[name][0], runs[name][-1]
        if first.first:
            cause = "retention removed them, or they never reached the store"
            yield Gap(known.created_ms, first.start_ms, first.first, cause)
        for before, after in itertools.pairwise(runs[name]):
            if count := after.first - before.last - 1:
                cause = "the recorder could not make or store that much, or it was deleted"
                yield Gap(before.end_ms, after.start_ms, count, cause)
        if known.number == last.last and (known.cut_short or not known.is_last):
            later = (run[0].start_ms for run in runs.values() if run[0].start_ms >= last.end_ms)
            end_ms = min(later, default=LATEST_MS)
            cause = f"session {name} is still running, or its recorder was killed"
            if end_ms == LATEST_MS:  # So worded, the running cards share one note.
                cause = "the session is still running, or its recorder was killed"
            may_be_running = end_ms == LATEST_MS and not known.cut_short
            yield Gap(last.end_ms, end_ms, None, known.cut_short or cause, may_be_running)
