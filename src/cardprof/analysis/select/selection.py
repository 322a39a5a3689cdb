"""Which samples a table is about."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cached_property, lru_cache

import numpy as np

from cardprof.analysis.select import keys, span_labels
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.select.span_labels import Moments
from cardprof.analysis.select.thread_keys import label_values
from cardprof.analysis.select.window import Window
from cardprof.analysis.sums.sums import amounts
from cardprof.common.errors import CardprofError
from cardprof.common.labels import LABEL_KEYS
from cardprof.results.index.summary import DerivedEvent
from cardprof.results.result import Result
from cardprof.results.trace import device_time
from cardprof.results.trace.arrays import Array, within
from cardprof.symbols.naming.short_names import is_form_of
from cardprof.symbols.naming.spellings import names_of

Matcher = Callable[[Values | None], bool]
_MOST_SUGGESTIONS = 5
_LONGEST_SUGGESTION = 100
_PARTS_OF_A_NAME = re.compile(r"\w{3,}")


@dataclass(frozen=True)
class Selection:
    """The user's filters.

    A sample must match one pattern of each key. Code keys look at its innermost frame.
    """

    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    time_ns: tuple[float, float] | None = None
    event: str | None = None
    inline: bool = False
    short_names: bool = False  # Whether an export shortens the names of C++.
    # Whether the table reads only threads, stacks and amounts. Sums can then stand for the rows of
    # a derived event.
    needs_no_times: bool = False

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
    """Returns the names that a user may type to match these values of a key, the plainest first."""
    if key == "function":
        _, name, where = values
        names = names_of(name) if name else ()  # A launch may have no frame of the user's.
        return [*names, *(f"{each} [{where}]" for each in names if where)]
    if key == "kernel" and values[0]:
        return [*names_of(values[0]), *(f"{values[0]} [{each}]" for each in values[1:] if each)]
    if key == "line":
        file = values[0] or ""
        files = [file, file.rpartition("/")[2]]
        return [*files, *(f"{name}:{values[1]}" for name in files)]
    if key == "frame" and values[0]:  # A slow frame is still one of its kind.
        values = (*values, values[0].removesuffix(span_labels.SLOW))
    if key in span_labels.KINDS or key in LABEL_KEYS:
        return [str(value) for value in values if value is not None]
    return list(map(str, values))


def matcher(key: str, patterns: Sequence[str], known: Iterable[Values | None]) -> Matcher:
    """Returns what tells whether a filter keeps some values of a key. `known` are all there are.

    A pattern that is exactly the name of something has no wildcards, so that the star in
    `f(float*)` does not also select `f(float*, int)`.
    """
    literal: set[str] = set()
    if starred := {pattern for pattern in patterns if "*" in pattern or "?" in pattern}:
        named = [values for values in known if values]
        literal = starred.intersection(name for values in named for name in spellings(key, values))
        literal |= {p for p in starred if any(_has_short_name(key, v, [p]) for v in named)}
    others = [pattern for pattern in patterns if pattern not in literal]
    if not literal:
        return lambda values: matches(key, values, others)

    def is_wanted(values: Values | None) -> bool:
        is_named = values is not None and (
            not literal.isdisjoint(spellings(key, values)) or _has_short_name(key, values, literal)
        )
        return is_named or matches(key, values, others)

    return is_wanted


def matches(key: str, values: Values | None, patterns: Sequence[str]) -> bool:
    """Returns whether any pattern matches these values of a key, with * and ? as wildcards."""
    if values is None:
        return False
    names = spellings(key, values)
    if key == "category":
        names, patterns = [names[0].lower()], [pattern.lower() for pattern in patterns]
    return any(map(_any_of(*patterns).match, names)) or _has_short_name(key, values, patterns)


def _has_short_name(key: str, values: Values, typed: Iterable[str]) -> bool:
    """Returns whether a text table may show this function or kernel as one of `typed`."""
    if key not in ("function", "kernel"):
        return False
    name, *qualifiers = values[1:] if key == "function" else values
    endings = ["", *(f" [{each}]" for each in qualifiers if each)]
    return bool(name) and any(
        is_form_of(text.removesuffix(ending), name) for text in typed for ending in endings
    )


@lru_cache
def _any_of(*patterns: str) -> re.Pattern[str]:
    """Compiles patterns into one. Only * and ? are special, since `[Dynamic]` is a name."""
    return re.compile("|".join(translate(p.replace("[", "[[]")) for p in patterns) or "(?!)")


def no_match(key: str, patterns: Sequence[str], known: Iterable[Values | None]) -> str:
    """Returns the note that nothing matches, with some known names to try."""
    names = {_shown(key, values) for values in known if values} - {"", "None"}
    near = [
        name if len(name) <= _LONGEST_SUGGESTION else name[:_LONGEST_SUGGESTION] + "*"
        for name in _nearest(patterns[0], names) or sorted(names)[:_MOST_SUGGESTIONS]
    ]
    sentence = f"No {key} matches {' or '.join(patterns)}."
    return f"{sentence} Try {', '.join(dict.fromkeys(near))}." if near else sentence


def _shown(key: str, values: Values) -> str:
    names = spellings(key, values)
    if key == "line" and values[0]:
        return names[-1]
    return names[0] if names else ""


def _nearest(typed: str, names: set[str]) -> list[str]:
    """Returns the names that contain what was typed, or else look like it, the likeliest first."""
    words = typed.casefold().strip("*").split("*")
    by_length = sorted(names, key=lambda name: (len(name), name))
    found = [name for name in by_length if all(word in name.casefold() for word in words)]
    if not found:
        found = difflib.get_close_matches(typed, names, _MOST_SUGGESTIONS)
    if not found:  # A slip in one part of a long name, such as `gmem` for `cutlass::gemm<...>`.
        holders = {
            part: name
            for name in reversed(by_length)
            for part in _PARTS_OF_A_NAME.findall(name.casefold())
        }
        parts = difflib.get_close_matches(typed.casefold(), holders, _MOST_SUGGESTIONS, 0.7)
        found = [holders[part] for part in parts]
    return found[:_MOST_SUGGESTIONS]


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
            problem = f"this result has no event {event}; it has {', '.join(known)}"
            if event == device_time.EVENT:
                problem += ". No launch or transfer was traced; `cardprof kernels` says why"
            raise CardprofError(problem)
        event = bare[0]
    cards, notes = [], []
    for card in result.cards:
        window = Window.of(card, selection.time_ns)
        if any(derived.name == event for derived in card.index.summary.derived):
            bounds = None if window.is_everything else (window.first_ns, window.end_ns)
            may_sum = selection.needs_no_times and span_labels.KINDS.keys().isdisjoint(
                selection.patterns
            )
            card = card.derived(event, bounds, may_sum)
            window = Window()  # Its rows are clipped already.
        sampled = card.index.summary.events
        if any(is_chosen := [summary.name == event for summary in sampled]):
            span = np.searchsorted(card.index.columns["time"], [window.first_ns, window.end_ns])
            cards.append(Samples(card, slice(*span.tolist()), {"event": np.array(is_chosen)}))
            _leave_out_pauses(cards[-1])
        elif sampled:
            notes.append(
                f"{card.entry.name} is left out: it did not record {event}. Try --event "
                f"{sampled[0].name}."
            )
    for key, patterns in selection.patterns.items():
        filters = [_filter(samples, key, selection.inline) for samples in cards]
        known_values = [values for of_card, _ in filters for values in of_card]
        known_values += all_labels(result, key)
        is_wanted = matcher(key, patterns, known_values)
        for _, narrow in filters:
            narrow(is_wanted)
        if not any(map(is_wanted, known_values)):
            notes.append(no_match(key, patterns, known_values))
    return Selected(event, cards, notes)


def all_labels(result: Result, key: str) -> list[Values]:
    """Returns the values of a label, even those without any rows. Other keys have none here."""
    cards = result.cards if key in LABEL_KEYS else []
    return [(value,) for card in cards for value in label_values(card, key)]


def _leave_out_pauses(samples: Samples) -> None:
    card = samples.card
    # The rows of derived events and of a GPU's samples have no pauses in them already.
    events = zip(card.index.summary.events, samples.wanted["event"], strict=True)
    is_gpu = any(event.is_gpu for event, is_chosen in events if is_chosen)
    if (paused := card.index.summary.paused) and not (is_gpu or card.sampled):
        # The agent notes that it switches off before it does, so samples may follow the end.
        last_ns = card.index.summary.duration_ns - 1
        times = np.minimum(Moments.of_samples(card, samples.span).times, last_ns)
        _keep(samples, ~within(paused, times))


def _keep(samples: Samples, mask: Array) -> None:
    samples.mask = mask if samples.mask is None else samples.mask & mask


def _filter(
    samples: Samples, key: str, inline: bool
) -> tuple[Sequence[Values | None], Callable[[Matcher], None]]:
    """Returns the values that a key has on one card, and what narrows `samples` to some of them."""
    card = samples.card
    if key in span_labels.KINDS:
        spans, moments = span_labels.KINDS[key](card), Moments.of_samples(card, samples.span)
        return spans.values, lambda is_wanted: _keep(samples, spans.cover(moments, is_wanted))
    values: Sequence[Values | None]
    if key in keys.CODE_KEYS:
        labels = keys.label(card, [key], inline)
        column, numbers, values = "location", labels.innermost, labels.values
    else:
        numbers, values = keys.SAMPLE_KEYS[key].read(card)
        column = keys.SAMPLE_KEYS[key].column or ""

    def narrow(is_wanted: Matcher) -> None:
        table = np.array(list(map(is_wanted, values)), bool)
        if column == "location":
            table = table[numbers]
        if column:
            samples.wanted[column] = table & samples.wanted.get(column, True)
        else:
            _keep(samples, table[numbers[samples.span]])

    return values, narrow
