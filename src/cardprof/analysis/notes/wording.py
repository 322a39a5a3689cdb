"""Pieces of sentences that many notes use."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable

from cardprof.results.result import Card, Result

_MOST_NAMES, _MANY_CARDS = 5, 3


def was_or_were(count: int) -> str:
    return "was" if count == 1 else "were"


def some(names: list[str]) -> str:
    """Returns the first few names, for a sentence."""
    listed = ", ".join(names[:_MOST_NAMES])
    return f"{listed} and others" if len(names) > _MOST_NAMES else listed


def quoted_path(result: Result) -> str:
    """Returns the result's path, as the user would type it in a shell."""
    return shlex.quote(str(result.folder.archive or result.folder.path))


def for_each_card(result: Result, notes_of: Callable[[Card], Iterable[str]]) -> list[str]:
    """Returns the notes of all cards. If there are several, each note starts with its card.

    A note that many cards have is given once.
    """
    pairs = [(card.entry.name, note) for card in result.cards for note in notes_of(card)]
    if len(result.cards) == 1:
        return [note for _, note in pairs]
    holders: dict[str, list[str]] = defaultdict(list)
    for name, note in dict.fromkeys(pairs):
        holders[note].append(name)

    def prefixed(name: str, note: str) -> str:
        if len(names := holders[note]) < _MANY_CARDS:
            return f"{name}: {note}"
        return f"{'Every card' if len(names) == len(result.cards) else some(names)}: {note}"

    return list(dict.fromkeys(prefixed(*pair) for pair in pairs))
