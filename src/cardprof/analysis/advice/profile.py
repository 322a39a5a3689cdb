"""What the rules look at: the selected part of one card's recording."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from cardprof.analysis.advice.finding import NotChecked, TooLarge
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.select.selection import Selected, Selection, matches
from cardprof.analysis.select.spans import chosen_cards, to_session_ns
from cardprof.analysis.select.thread_keys import label_values
from cardprof.analysis.trace import trace_rows
from cardprof.analysis.trace.trace_rows import Reader, Traced
from cardprof.common.labels import RANK
from cardprof.results.pauses import as_arrays
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import Array

if TYPE_CHECKING:
    from cardprof.analysis.code.listing import Listing

T = TypeVar("T")
_ALL = slice(None)
# Below these, a repair would hardly show in the program's time, and chance could explain it.
LEAST_SHARE = 0.1
LEAST_NS = 50_000_000
# With this many behind it, a share is within a fifth of its true value 19 times in 20.
FEWEST_SAMPLES = 100
_BRIEF_NS = 500_000_000  # With few samples too, loading the rules would be a notable part of it.
_MOST_QUICK_ROWS = 200_000  # Sorting these takes about 20 ms.


@dataclass
class Profile:
    """One card's selected data, and the work that its rules share."""

    card: Card
    selection: Selection
    selected: Selected  # Of all cards: shares of samples are of its weight.
    is_quick: bool
    listings: list["Listing"] | None = None  # For `annotate`: the only code to look at.
    _shared: dict[Any, Any] = field(default_factory=dict)

    def shared(self, work: Callable[["Profile"], T]) -> T:
        """Does `work` once, however many rules need it."""
        if work not in self._shared:
            try:
                self._shared[work] = work(self)
            except NotChecked as reason:
                self._shared[work] = reason
        if isinstance(self._shared[work], NotChecked):
            raise self._shared[work]
        return cast(T, self._shared[work])

    @property
    def samples(self) -> Samples | None:
        return next((samples for samples in self.selected.cards if samples.card is self.card), None)

    @cached_property
    def window(self) -> Periods:
        """The selected time, without pauses. Like all periods, it is in the session's time."""
        summary = self.card.index.summary
        whole = self.periods(np.array([0]), np.array([summary.duration_ns]))
        if self.selection.time_ns:
            whole &= Periods.between(*(round(min(ns, 2**62)) for ns in self.selection.time_ns))
        return whole - self.periods(*as_arrays(summary.paused))

    def periods(self, starts: Array, ends: Array) -> Periods:
        """Returns the periods for spans that are on the clock of the card's samples and trace."""
        return Periods.of(to_session_ns(self.card, starts), to_session_ns(self.card, ends))

    def spanned(self, traced: Traced, rows: Array | slice = _ALL, since: str = "start") -> Periods:
        """The selected time in which any of these rows was under way."""
        return self.periods(traced[since][rows], traced["end"][rows]) & self.window

    @property
    def elapsed_ns(self) -> int:
        return max(self.window.total_ns, 1)

    @cached_property
    def modules(self) -> set[str]:
        """The names of the modules that are in some stack."""
        return {function.module for function in self.card.names.functions}

    def heed_only(self, *keys: str) -> None:
        """Raises NotChecked if any other filter is set, apart from `card`.

        It is for a rule that other filters would mislead.
        """
        if others := [key for key in self.selection.patterns if key not in ("card", *keys)]:
            raise NotChecked(f"--{others[0]} does not apply")

    def matters(self, ns: float) -> bool:
        """Returns whether so much time is worth a finding."""
        return ns >= max(LEAST_NS, LEAST_SHARE * self.elapsed_ns)

    def afford(self, rows: int) -> None:
        """Raises TooLarge if the quick look has no time for so many rows.

        Call this before work that grows with the recording.
        """
        if self.is_quick and rows > _MOST_QUICK_ROWS:
            raise TooLarge

    def traced(self, read: Reader, is_whole: bool = False) -> Traced:
        """The selected rows of a trace's table, or all of its rows in the selected time."""
        self.afford(len(read(self.card)["start"]))
        selection = replace(self.selection, patterns={}) if is_whole else self.selection
        labellers = {"kernel": trace_rows.by_name}
        chosen, _ = trace_rows.select(self.card.result, selection, read, labellers)
        return next(traced for traced in chosen if traced.card is self.card)

    def has_trace(self) -> bool:
        """Returns whether there is a trace. Raises NotChecked if there could not have been one."""
        summary = self.card.index.summary
        if not summary.has_trace and summary.target != "launch":
            raise NotChecked("only a launched or prepared program is traced")
        return summary.has_trace


def one_rank(
    result: Result, selection: Selection, suspects: list[int | None]
) -> tuple[Selection, int | None]:
    """Narrows a job whose ranks each have a card to one of them: a suspect, or else the busiest.

    Its ranks mostly run the same code, so each would repeat the findings, as a tiny share of all.
    Any other selection is returned as it is, with None.
    """
    cards = chosen_cards(result, selection)
    if not cards or any(label_values(card, RANK) != [card.entry.rank] for card in cards):
        return selection, None
    card = max(cards, key=lambda each: (each.entry.rank in suspects, each.index.summary.samples))
    if not matches(RANK, (card.entry.rank,), selection.patterns.get(RANK, ["*"])):
        return selection, None
    patterns = {key: values for key, values in selection.patterns.items() if key != RANK}
    return replace(selection, patterns=patterns | {"card": [card.entry.name]}), card.entry.rank


def profiles(
    result: Result, selection: Selection, selected: Selected, is_quick: bool
) -> Iterator[Profile]:
    """Yields a profile for each selected card that has something to check."""
    for card in chosen_cards(result, selection):
        summary = card.index.summary
        is_brief = summary.duration_ns < _BRIEF_NS and summary.samples < FEWEST_SAMPLES
        if summary.events and not (is_quick and is_brief and not summary.has_trace):
            yield Profile(card, selection, selected, is_quick)
