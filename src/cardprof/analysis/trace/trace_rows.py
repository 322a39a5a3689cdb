"""Which of a trace's rows a table is about, and how it shows their times and threads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cardprof.analysis.select import span_labels
from cardprof.analysis.select.selection import Selection, matches, no_match
from cardprof.analysis.select.span_labels import Moments, Values
from cardprof.analysis.select.spans import to_session_ns
from cardprof.analysis.table import Row
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.tables import Columns, Lists

# Gives a number for each row, and the values that each number stands for.
Labeller = Callable[[Card, Columns], tuple[Array, Sequence[Values]]]
Reader = Callable[[Card], Columns]


def by_name(card: Card, table: Columns) -> tuple[Array, Sequence[Values]]:
    """Labels each row of a table with its own name."""
    texts = card.index.trace.lists.texts
    used = np.bincount(table["name"], minlength=len(texts)).tolist()
    return table["name"], [(text if n else None,) for text, n in zip(texts, used, strict=True)]


_ALWAYS: dict[str, Labeller] = {
    "card": lambda card, table: (np.zeros(len(table["start"]), np.uint8), [(card.entry.name,)]),
    "process": lambda card, table: (
        table["thread"],
        [(thread.process, thread.pid) for thread in card.index.trace.lists.threads],
    ),
    "thread": lambda card, table: (
        table["thread"],
        [(thread.name, thread.tid) for thread in card.index.trace.lists.threads],
    ),
}


@dataclass
class Traced:
    """The selected rows of one card."""

    card: Card
    table: Columns
    rows: Array | slice

    def __getitem__(self, name: str) -> Array:
        return self.table[name][self.rows]

    @property
    def lists(self) -> Lists:
        return self.card.index.trace.lists

    def session_ns(self, times: Array) -> Array:
        return to_session_ns(self.card, times)

    def listed(self, *names: str) -> Iterator[tuple[Row, Values]]:
        """Yields for each row the keys that all tables share, and the values of these columns."""
        texts, threads = self.lists.texts, self.lists.threads
        starts, durations = self.session_ns(self["start"]), self["end"] - self["start"]
        columns = (self["name"], starts, self.session_ns(self["end"]), durations, self["thread"])
        for name, start, end, duration, number, *rest in zip(
            *(column.tolist() for column in (*columns, *(self[n] for n in names))), strict=True
        ):
            thread = threads[number]
            row = {"name": texts[name], "start_ns": start, "end_ns": end, "duration_ns": duration}
            row |= {"card": self.card.entry.name, "process": thread.process, "pid": thread.pid}
            yield row | {"thread": thread.name, "tid": thread.tid}, tuple(rest)


def select(
    result: Result,
    selection: Selection,
    read: Reader,
    extra_labellers: Mapping[str, Labeller] | None = None,
) -> tuple[list[Traced], list[str]]:
    """Returns each card's selected rows of the table that `read` gives, and notes.

    A row matches a task, frame or kernel that it began in, or that `extra_labellers` says it is.
    """
    labellers = _ALWAYS | dict(extra_labellers or {})
    seen: dict[str, list[Values]] = {key: [] for key in selection.patterns}
    chosen = []
    for card in result.cards:
        table, masks = read(card), []
        if selection.time_ns:
            first, last = (card.to_column_ns(bound) for bound in selection.time_ns)
            masks.append((table["end"] >= first) & (table["start"] < last))
        for key, patterns in selection.patterns.items():
            is_wanted, either = partial(matches, key, patterns=patterns), []
            if key in labellers:
                numbers, values = labellers[key](card, table)
                either.append(np.array([is_wanted(v) for v in values], bool)[numbers])
                seen[key] += values
            if key in span_labels.KINDS and not (key == "kernel" and either):
                known = span_labels.KINDS[key](card)
                times = table.get("enqueued", table["start"])
                if key == "frame" and either:  # A launch does not belong to the one before it.
                    known = known.without_domain(span_labels.LAUNCHES)
                moments = Moments(times, table["thread"], card.index.trace.lists.threads)
                either.append(known.cover(moments, is_wanted))
                seen[key] += known.values
            if either:
                masks.append(np.logical_or.reduce(either))
        rows = np.flatnonzero(np.logical_and.reduce(masks)) if masks else slice(None)
        chosen.append(Traced(card, table, rows))

    notes = []
    for key, patterns in selection.patterns.items():
        if key not in labellers and key not in span_labels.KINDS:
            notes.append(f"--{key} selects samples, so it changes nothing here.")
        elif not any(matches(key, values, patterns) for values in seen[key]):
            notes.append(no_match(key, patterns, seen[key]))
    return chosen, notes
