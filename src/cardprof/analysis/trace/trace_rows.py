"""Which of a trace's rows a table is about, and how it shows their times and threads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from cardprof.analysis.select import keys, span_labels
from cardprof.analysis.select.selection import Matcher, Selection, all_labels, matcher, no_match
from cardprof.analysis.select.span_labels import Moments, Values
from cardprof.analysis.select.spans import to_session_ns
from cardprof.analysis.select.thread_keys import THREAD_KEYS, label_of, used_labels
from cardprof.analysis.select.window import Window
from cardprof.analysis.table import Row
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.tables import Columns, Lists
from cardprof.symbols.model import DEVICE, Function

# Gives a number for each row, and the values that each number stands for.
Labeller = Callable[[Card, Columns], tuple[Array, Sequence[Values]]]
Reader = Callable[[Card], Columns]


def by_name(card: Card, table: Columns) -> tuple[Array, Sequence[Values]]:
    """Labels each launch with its kernel, and each row of any other table with its own name."""
    if "purpose" in table:
        return span_labels.as_kernels(card, table)
    texts = card.index.trace.lists.texts
    used = np.bincount(table["name"], minlength=len(texts)).tolist()
    return table["name"], [(text if n else None,) for text, n in zip(texts, used, strict=True)]


def _by_thread(key: str, card: Card, table: Columns) -> tuple[Array, Sequence[Values]]:
    return table["thread"], list(map(THREAD_KEYS[key].read, card.index.trace.lists.threads))


# A launch is its own kernel and its own frame. No command belongs to a launch that ran meanwhile.
OF_COMMANDS: dict[str, Labeller] = {"kernel": by_name, "frame": span_labels.as_frames}
OF_ALL: dict[str, Labeller] = {
    "card": lambda card, table: (np.zeros(len(table["start"]), np.uint8), [(card.entry.name,)]),
    **{key: partial(_by_thread, key) for key in THREAD_KEYS},
}


@dataclass
class Traced:
    """The selected rows of one card."""

    card: Card
    table: Columns
    rows: Array | slice
    window: Window = field(default_factory=Window)

    def __getitem__(self, name: str) -> Array:
        return self.table[name][self.rows]

    def part(self, places: Array | slice) -> "Traced":
        """Returns some of these rows, given by their places among them."""
        if not isinstance(self.rows, slice):
            return replace(self, rows=self.rows[places])
        first, end, _ = self.rows.indices(len(self.table["start"]))
        if isinstance(places, slice):
            inner = range(first, end)[places]
            return replace(self, rows=slice(inner.start, inner.stop))
        return replace(self, rows=first + places)

    @property
    def lists(self) -> Lists:
        return self.card.index.trace.lists

    def session_ns(self, times: Array) -> Array:
        return to_session_ns(self.card, times)

    def listed(self, *names: str) -> Iterator[tuple[Row, Values]]:
        """Yields for each row the keys that all tables share, and the values of these columns."""
        texts, threads = self.lists.texts, self.lists.threads
        used = used_labels(self.card.result)
        labels = [{key: label_of(key, thread) for key in used} for thread in threads]
        starts, durations = self.session_ns(self["start"]), self["end"] - self["start"]
        columns = (self["name"], starts, self.session_ns(self["end"]), durations, self["thread"])
        for name, start, end, duration, number, *rest in zip(
            *(column.tolist() for column in (*columns, *(self[n] for n in names))), strict=True
        ):
            thread = threads[number]
            row = {"name": texts[name], "start_ns": start, "end_ns": end, "duration_ns": duration}
            row |= {"card": self.card.entry.name, "process": thread.process, "pid": thread.pid}
            yield row | {"thread": thread.name, "tid": thread.tid} | labels[number], tuple(rest)


def select(
    result: Result,
    selection: Selection,
    read: Reader,
    extra_labellers: Mapping[str, Labeller] | None = None,
) -> tuple[list[Traced], list[str]]:
    """Returns each card's selected rows of the table that `read` gives, and notes.

    A row matches a task, frame or kernel that it began in, or that `extra_labellers` says it is. A
    filter that says nothing about such rows is left to the samples of the same export or advice.
    """
    labellers = OF_ALL | dict(extra_labellers or {})
    tables = [read(card) for card in result.cards]
    windows = [Window.of(card, selection.time_ns) for card in result.cards]
    masks = [
        [] if window.is_everything else [window.touches(table["start"], table["end"])]
        for table, window in zip(tables, windows, strict=True)
    ]
    notes = []
    for key, patterns in selection.patterns.items():
        if key not in labellers and key not in span_labels.KINDS:
            continue
        ways = [
            list(_ways_to_match(card, table, key, labellers.get(key)))
            for card, table in zip(result.cards, tables, strict=True)
        ]
        known = [values for of_card in ways for some, _ in of_card for values in some]
        known += all_labels(result, key)
        is_wanted = matcher(key, patterns, known)
        for of_card, card_masks in zip(ways, masks, strict=True):
            card_masks.append(np.logical_or.reduce([mask(is_wanted) for _, mask in of_card]))
        if not any(map(is_wanted, known)):
            notes.append(no_match(key, patterns, known))
    chosen = []
    for card, table, window, card_masks in zip(result.cards, tables, windows, masks, strict=True):
        rows = np.flatnonzero(np.logical_and.reduce(card_masks)) if card_masks else slice(None)
        chosen.append(Traced(card, table, rows, window))
    return chosen, notes


# The values that a key has, and what gives the mask of the rows that have the wanted ones.
_Way = tuple[Sequence[Values], Callable[[Matcher], Array]]


def _ways_to_match(
    card: Card, table: Columns, key: str, labeller: Labeller | None
) -> Iterator[_Way]:
    if labeller:
        yield _by_label(*labeller(card, table))
    if key in keys.CODE_KEYS and "purpose" in table:
        yield _by_label(*_as_innermost_frames(card, table, key))
    if key in span_labels.KINDS and not (key == "kernel" and labeller):
        spans = span_labels.KINDS[key](card)
        if key == "frame" and labeller:  # A launch does not belong to the one before it.
            spans = spans.without_domain(span_labels.LAUNCHES)
        yield spans.values, partial(spans.cover, moments_of(card, table))


def _by_label(numbers: Array, values: Sequence[Values]) -> _Way:
    return values, lambda is_wanted: np.array(list(map(is_wanted, values)), bool)[numbers]


def _as_innermost_frames(card: Card, table: Columns, key: str) -> tuple[Array, list[Values]]:
    """Labels each command as the frame that ends its stack in the event device-time."""
    numbers, kernels = span_labels.as_kernels(card, table)
    functions = [Function(name, DEVICE, variant or "", True) for name, variant in kernels[1:]]
    is_transfer = numbers == 0
    names, places = np.unique(table["name"][is_transfer], return_inverse=True)
    numbers[is_transfer] = len(kernels) + places
    functions += [Function(card.index.trace.lists.texts[name], DEVICE) for name in names.tolist()]
    return numbers - 1, [keys.CODE_KEYS[key].read(each, keys.NO_LINE) for each in functions]


def moments_of(card: Card, table: Columns) -> Moments:
    """Returns the moments that decide the rows' tasks: for a command, when it was enqueued."""
    times = table.get("enqueued", table["start"])
    return Moments(times, table["thread"], card.index.trace.lists.threads)
