"""Which samples a table is about."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis import activities, keys
from cardprof.analysis.activities import Moments
from cardprof.analysis.keys import Values
from cardprof.common.errors import CardprofError
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import within


@dataclass(frozen=True)
class Selection:
    """A sample must match one pattern of each key. Code keys look at its innermost frame."""

    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    time_ns: tuple[float, float] | None = None
    event: str | None = None
    inline: bool = False

    @property
    def is_partial(self) -> bool:
        return bool(self.patterns or self.time_ns)

    @property
    def is_within_cards(self) -> bool:
        """Then counters, which know only of whole cards, have no total for it."""
        return bool(self.patterns.keys() - {"card"} or self.time_ns)


@dataclass
class Samples:
    """The selected samples of one card."""

    card: Card
    rows: NDArray[np.bool_] | slice

    def column(self, name: str) -> NDArray[Any]:
        return self.card.index.columns[name][self.rows]


@dataclass
class Selected:
    event: str
    cards: list[Samples]
    notes: list[str]

    def __post_init__(self) -> None:
        periods = [samples.column("period") for samples in self.cards]
        self.count = sum(int(samples.column("count").sum()) for samples in self.cards)
        self.weight = float(sum(column.sum(dtype=np.float64) for column in periods)) or 1.0


def spellings(key: str, values: Values) -> list[str]:
    """What a user may type for this row."""
    if key == "function":  # C++ functions also answer without their parameters.
        return [values[1], values[1].partition("(")[0] or values[1]]
    if key == "line":
        file = values[0] or ""
        files = [file, file.rpartition("/")[2]]
        return [*files, *(f"{name}:{values[1]}" for name in files)]
    if key == "frame" and values[0]:  # A slow frame is still one of its kind.
        values = (*values, values[0].removesuffix(activities.SLOW))
    return [str(value) for value in values if value is not None or key not in activities.KINDS]


def matches(key: str, values: Values | None, patterns: Iterable[str]) -> bool:
    if values is None:
        return False
    names = spellings(key, values)
    if key == "category":
        names, patterns = [names[0].lower()], [pattern.lower() for pattern in patterns]
    # Only * and ? are special: `[Dynamic]` is a name.
    return any(
        p in names
        or (("*" in p or "?" in p) and any(fnmatchcase(n, p.replace("[", "[[]")) for n in names))
        for p in patterns
    )


def no_match(key: str, patterns: Sequence[str], known: Iterable[Values | None]) -> str:
    names = {name for values in known if values for name in spellings(key, values)[:1]}
    near = difflib.get_close_matches(patterns[0], names, 3) or sorted(names)[:5]
    return f"No {key} matches {' or '.join(patterns)}." + (
        f" Try {', '.join(near)}." if near else ""
    )


def event_names(result: Result) -> list[str]:
    """Those with samples come first."""
    events = [event for card in result.cards for event in card.index.summary.events]
    return list(dict.fromkeys(e.name for e in sorted(events, key=lambda e: not e.samples)))


def select(result: Result, selection: Selection) -> Selected:
    known = event_names(result)
    event = selection.event or next(iter(known), "")
    if selection.event and event not in known:
        bare = [name for name in known if name.partition(":")[0].lower() == event.lower()]
        if len(bare) != 1:
            raise CardprofError(f"this result has no event {event}; it has {', '.join(known)}")
        event = bare[0]
    cards, notes = [], []
    seen: dict[str, list[Values | None]] = {key: [] for key in selection.patterns}
    for card in result.cards:
        own = card.index.summary.events
        if numbers := [n for n, summary in enumerate(own) if summary.name == event]:
            masks = [np.isin(card.index.columns["event"], numbers)] if len(own) > 1 else []
            masks += _masks(card, selection, seen)
            cards.append(Samples(card, np.logical_and.reduce(masks) if masks else slice(None)))
        elif own:
            notes.append(
                f"{card.entry.name} is left out: it did not sample {event}. Try --event "
                f"{own[0].name}."
            )
    for key, patterns in selection.patterns.items():
        if not any(matches(key, values, patterns) for values in seen[key]):
            notes.append(no_match(key, patterns, seen[key]))
    return Selected(event, cards, notes)


def _masks(
    card: Card, selection: Selection, seen: dict[str, list[Values | None]]
) -> list[NDArray[np.bool_]]:
    masks = []
    if paused := card.index.summary.paused:
        masks.append(~within(paused, Moments.of_samples(card).times))
    if selection.time_ns:
        first, last = (card.to_column_ns(bound) for bound in selection.time_ns)
        times = card.index.columns["time"]
        masks.append(((times >= first) | (selection.time_ns[0] <= 0)) & (times < last))
    for key, patterns in selection.patterns.items():
        if key in activities.KINDS:
            known = activities.KINDS[key](card)
            seen[key] += known.values
            is_wanted = partial(matches, key, patterns=patterns)
            masks.append(known.cover(Moments.of_samples(card), is_wanted))
            continue
        values: Sequence[Values | None]
        if key in keys.SAMPLE_KEYS:
            numbers, values = keys.SAMPLE_KEYS[key].read(card)
        else:
            labels = keys.label(card, [key], selection.inline)
            numbers = labels.innermost[card.index.columns["location"]]
            values = labels.values
        seen[key] += values
        masks.append(np.array([matches(key, v, patterns) for v in values], bool)[numbers])
    return masks
