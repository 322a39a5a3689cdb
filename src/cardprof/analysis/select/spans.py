"""Finds the selected cards, and converts their times to those of the session."""

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis.select.selection import Selection, matches
from cardprof.analysis.select.thread_keys import label_values
from cardprof.common.labels import LABEL_KEYS
from cardprof.results.result import Card, Result


def chosen_cards(result: Result, selection: Selection) -> list[Card]:
    """Returns the selected cards, without those that lack a selected label that others have."""
    patterns = selection.patterns.get("card", ["*"])
    cards = [card for card in result.cards if matches("card", (card.entry.name,), patterns)]
    for key in LABEL_KEYS:
        if wanted := selection.patterns.get(key):
            cards = [
                card
                for card in cards
                if any(matches(key, (value,), wanted) for value in label_values(card, key))
            ] or cards
    return cards


def to_session_ns(card: Card, column_ns: NDArray[np.int64]) -> NDArray[np.int64]:
    offset_ns = card.start_on_host_ns - card.result.start_on_host_ns
    if card.clock.rate == 1:
        return np.asarray(column_ns + offset_ns, np.int64)
    return np.asarray(np.rint(column_ns * card.clock.rate) + offset_ns, np.int64)
