"""What the rules look at: the selected part of one card's recording."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

from cardprof.analysis import trace_rows
from cardprof.analysis.advice.finding import NotChecked, TooLarge
from cardprof.analysis.selection import Samples, Selected, Selection
from cardprof.analysis.spans import chosen_cards
from cardprof.analysis.trace_rows import Reader, Traced
from cardprof.results.result import Card, Result

T = TypeVar("T")
# Below these, a repair would hardly show in the program's time, and chance could explain it.
LEAST_SHARE = 0.1
LEAST_NS = 50_000_000
_MOST_QUICK_ROWS = 200_000  # Sorting these takes about 20 ms.


@dataclass
class Profile:
    card: Card
    selection: Selection
    selected: Selected  # Of all cards: shares of samples are of its weight.
    is_quick: bool
    _shared: dict[Any, Any] = field(default_factory=dict)

    def shared(self, work: Callable[["Profile"], T]) -> T:
        """Does `work` once, however many rules need it."""
        if work not in self._shared:
            self._shared[work] = work(self)
        return cast(T, self._shared[work])

    @property
    def samples(self) -> Samples | None:
        return next((own for own in self.selected.cards if own.card is self.card), None)

    @cached_property
    def window(self) -> tuple[int, int]:
        """The selected time, as the card's samples and trace count it."""
        first, last = 0.0, float(self.card.index.summary.duration_ns)
        if self.selection.time_ns:
            bounds = map(self.card.to_column_ns, self.selection.time_ns)
            first, last = (min(max(bound, 0), last) for bound in tuple(bounds))
        return round(first), round(last)

    @property
    def elapsed_ns(self) -> int:
        return max(self.window[1] - self.window[0], 1)

    def matters(self, ns: float) -> bool:
        return ns >= max(LEAST_NS, LEAST_SHARE * self.elapsed_ns)

    def afford(self, rows: int) -> None:
        """Call this before work that grows with the recording."""
        if self.is_quick and rows > _MOST_QUICK_ROWS:
            raise TooLarge

    def traced(self, read: Reader, is_whole: bool = False) -> Traced:
        """The selected rows of a trace's table, or all of its rows in the selected time."""
        summary = self.card.index.summary
        if not summary.has_trace and summary.target != "launch":
            raise NotChecked("only a program that `record` launches is traced")
        self.afford(len(read(self.card)["start"]))
        selection = replace(self.selection, patterns={}) if is_whole else self.selection
        own = {"kernel": trace_rows.by_name}
        chosen, _ = trace_rows.select(self.card.result, selection, read, own)
        return next(traced for traced in chosen if traced.card is self.card)


def profiles(
    result: Result, selection: Selection, selected: Selected, is_quick: bool
) -> Iterator[Profile]:
    for card in chosen_cards(result, selection):
        if card.index.summary.events:
            yield Profile(card, selection, selected, is_quick)
