"""Finds the selected cards, and converts their times to those of the session."""

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis.select.selection import Selection, matches
from cardprof.results.result import Card, Result


def chosen_cards(result: Result, selection: Selection) -> list[Card]:
    patterns = selection.patterns.get("card", ["*"])
    return [card for card in result.cards if matches("card", (card.entry.name,), patterns)]


def to_session_ns(card: Card, column_ns: NDArray[np.int64]) -> NDArray[np.int64]:
    offset_ns = card.start_on_host_ns - card.result.start_on_host_ns
    return np.asarray(np.rint(column_ns * card.clock.rate) + offset_ns, np.int64)
