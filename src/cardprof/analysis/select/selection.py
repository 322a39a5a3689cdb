"""Which samples a table is about."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cached_property, lru_cache, partial, reduce

import numpy as np

from cardprof.analysis.select import keys, span_labels
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.select.span_labels import Moments
from cardprof.analysis.select.window import Window
from cardprof.analysis.sums.sums import amounts
from cardprof.common.errors import CardprofError
from cardprof.results.index.summary import DerivedEvent
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import within

_NEVER_NS = 1 << 62


@dataclass(frozen=True)
class Selection:
    """The user's filters.

    A sample must match one pattern of each key. Code keys look at its innermost frame.
    """

    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    time_ns: tuple[float, float] | None = None
    event: str | None = None
    inline: bool = False

    @property
    def is_partial(self) -> bool:
        return bool(self.patterns or self.time_ns)

    @property
    def is_within_cards(self) -> bool:
        """Whether it takes only a part of a card, for which counters have no total."""
        return bool(self.patterns.keys() - {"card"} or self.time_ns)


@dataclass
class Selected:
    """The samples of one event that a selection chose, card by card."""

    event: str
    cards: list[Samples]
    notes: list[str]

    @cached_property
    def is_gpu(self) -> bool:
        events = (event for samples in self.cards for event in samples.card.index.summary.events)
        return any(event.is_gpu and event.name == self.event for event in events)

    @cached_property
    def derived(self) -> DerivedEvent | None:
        """The event's description, if its rows are stretches of time and not samples."""
        events = (event for samples in self.cards for event in samples.card.index.summary.derived)
        return next((event for event in events if event.name == self.event), None)

    @cached_property
    def count(self) -> int:
        return sum(amounts(samples)[0] for samples in self.cards)

    @cached_property
    def weight(self) -> float:
        return sum(amounts(samples)[1] for samples in self.cards) or 1.0


def spellings(key: str, values: Values) -> list[str]:
    """Returns the names that a user may type to match these values of a key."""
    if key == "function":  # C++ functions also answer without their parameters.
        return [values[1], values[1].partition("(")[0] or values[1]]
    if key == "line":
        file = values[0] or ""
        files = [file, file.rpartition("/")[2]]
        return [*files, *(f"{name}:{values[1]}" for name in files)]
    if key == "frame" and values[0]:  # A slow frame is still one of its kind.
        values = (*values, values[0].removesuffix(span_labels.SLOW))
    return [str(value) for value in values if value is not None or key not in span_labels.KINDS]


def matches(key: str, values: Values | None, patterns: Iterable[str]) -> bool:
    """Returns whether any pattern matches these values of a key."""
    if values is None:
        return False
    names = spellings(key, values)
    if key == "category":
        names, patterns = [names[0].lower()], [pattern.lower() for pattern in patterns]
    return any(map(_any_of(*patterns).match, names))


@lru_cache
def _any_of(*patterns: str) -> re.Pattern[str]:
    """Compiles patterns into one. Only * and ? are special, since `[Dynamic]` is a name."""
    return re.compile("|".join(translate(p.replace("[", "[[]")) for p in patterns) or "(?!)")


def no_match(key: str, patterns: Sequence[str], known: Iterable[Values | None]) -> str:
    """Returns the note that nothing matches, with some known names to try."""
    names = {name for values in known if values for name in spellings(key, values)[:1]}
    near = difflib.get_close_matches(patterns[0], names, 3) or sorted(names)[:5]
    return f"No {key} matches {' or '.join(patterns)}." + (
        f" Try {', '.join(near)}." if near else ""
    )


def event_names(result: Result) -> list[str]:
    """Returns the events: first those with samples, a GPU's before a CPU's, then the derived."""
    events = [event for card in result.cards for event in card.index.summary.events]
    events.sort(key=lambda event: (not event.samples, not event.is_gpu))
    derived = [event.name for card in result.cards for event in card.index.summary.derived]
    return list(dict.fromkeys([*(event.name for event in events), *derived]))


def comparable_events(result: Result, event: str) -> list[str]:
    """Returns the events that can stand in one table with `event`, including itself.

    A GPU and a CPU share no code, so a table about one has no column for the other.
    """
    is_gpu = {e.name: e.is_gpu for card in result.cards for e in card.index.summary.events}
    if event not in is_gpu and event in event_names(result):  # It is derived.
        return [event]
    return [name for name in event_names(result) if is_gpu.get(name) == is_gpu.get(event, False)]


def select(result: Result, selection: Selection) -> Selected:
    """Returns the selected samples, with notes on cards left out and filters that match nothing."""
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
        time_ns = selection.time_ns
        if any(derived.name == event for derived in card.index.summary.derived):
            window = Window.of(card, time_ns)
            card = card.derived(event, (window.first_ns, window.end_ns) if time_ns else None)
            time_ns = None  # Its rows are clipped already.
        sampled = card.index.summary.events
        if any(is_chosen := [summary.name == event for summary in sampled]):
            samples = Samples(card, _span(card, time_ns), {"event": np.array(is_chosen)})
            _narrow(samples, selection, seen)
            cards.append(samples)
        elif sampled:
            notes.append(
                f"{card.entry.name} is left out: it did not record {event}. Try --event "
                f"{sampled[0].name}."
            )
    for key, patterns in selection.patterns.items():
        if not any(matches(key, values, patterns) for values in seen[key]):
            notes.append(no_match(key, patterns, seen[key]))
    return Selected(event, cards, notes)


def _span(card: Card, time_ns: tuple[float, float] | None) -> slice:
    times = card.index.columns["time"]
    if not time_ns:
        return slice(0, len(times))
    # Whole numbers, or numpy would convert every time to compare it.
    bounds = [math.ceil(min(max(card.to_column_ns(t), -_NEVER_NS), _NEVER_NS)) for t in time_ns]
    first, end = np.searchsorted(times, bounds).tolist()
    return slice(min(first, end) if time_ns[0] > 0 else 0, end)


def _narrow(samples: Samples, selection: Selection, seen: dict[str, list[Values | None]]) -> None:
    """Applies the selection's patterns to `samples`, and adds each key's values to `seen`."""
    card, masks = samples.card, []
    moments = Moments.of_samples(card, samples.span)
    # A device's commands have pauses of their own, and those are left out already.
    is_work = "command" in card.index.columns and card.index.columns["command"].max(initial=-1) >= 0
    if (paused := card.index.summary.paused) and not is_work:
        masks.append(~within(paused, moments.times))
    for key, patterns in selection.patterns.items():
        is_wanted = partial(matches, key, patterns=patterns)
        if key in span_labels.KINDS:
            known = span_labels.KINDS[key](card)
            seen[key] += known.values
            masks.append(known.cover(moments, is_wanted))
            continue
        values: Sequence[Values | None]
        if key in keys.CODE_KEYS:
            labels = keys.label(card, [key], selection.inline)
            column, values = "location", labels.values
            table = np.array(list(map(is_wanted, values)), bool)[labels.innermost]
        else:
            numbers, values = keys.SAMPLE_KEYS[key].read(card)
            column = keys.SAMPLE_KEYS[key].column or ""
            table = np.array(list(map(is_wanted, values)), bool)
        seen[key] += values
        if column:
            samples.wanted[column] = table & samples.wanted.get(column, True)
        else:
            masks.append(table[numbers[samples.span]])
    samples.mask = reduce(np.logical_and, masks) if masks else None
