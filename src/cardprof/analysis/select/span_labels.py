"""Which task, frame or kernel a moment belongs to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cardprof.analysis.select import handovers, kernel_variants
from cardprof.results import variants
from cardprof.results.index.summary import Thread
from cardprof.results.result import Card
from cardprof.results.trace.arrays import Array, groups, innermost, runs
from cardprof.results.trace.records import Purpose, SpanType
from cardprof.results.trace.tables import Columns

Values = tuple[Any, ...]
LAUNCHES = "kernels"  # The domain of the frames that launches make.
SLOW, SEVERAL = " (slow)", "[several kernels]"


@dataclass
class Moments:
    """Points in time, each on a thread: those of samples, or of calls."""

    times: Array
    threads: Array
    thread_list: Sequence[Thread]
    # Which of them are a GPU's samples, and the row of each one's launch, or -1.
    launches: tuple[Array, Array] | None = None
    commands: Array | None = None  # If each is a command being enqueued: its row in that table.

    @classmethod
    def of_samples(cls, card: Card, rows: slice = slice(None)) -> "Moments":
        columns, summary = card.index.columns, card.index.summary
        moments = cls(columns["time"][rows], columns["thread"][rows], summary.threads)
        if "moment" in columns:  # The rows are a derived event's.
            moments.times = columns["moment"][rows]
            if columns["command"].max(initial=-1) >= 0:
                moments.commands = columns["command"][rows]
        if summary.stalls:
            gpu_rows, launches = card.index.launches
            first, end, _ = rows.indices(summary.rows)
            kept = slice(*np.searchsorted(gpu_rows, [first, end]))
            moments.launches = gpu_rows[kept] - first, launches[kept]
        return moments

    @classmethod
    def of_launches(cls, card: Card) -> "Moments":
        trace, rows = card.index.trace, launch_rows(card)
        commands = trace.table("commands")
        return cls(commands["enqueued"][rows], commands["thread"][rows], trace.lists.threads)


@dataclass
class LabelledSpans:
    """A card's tasks, frames or launches, each with a label."""

    starts: Array
    ends: Array
    threads: Array
    labels: Array  # From 1.
    values: list[Values]  # For each label. The first is for a moment in no span.
    thread_list: Sequence[Thread]
    is_per_thread: bool  # Otherwise a span covers its whole process.
    is_nested: bool = True  # Otherwise nobody can say which of two at once a moment is for.
    # A GPU's sample belongs where its launch does. This gives the moments of all launches.
    of_launches: Callable[[], Moments] | None = None
    are_launches: bool = False
    first_launch: int | None = None  # From this span on, there is one for each launch.

    def label(self, moments: Moments) -> tuple[Array, list[Values]]:
        """Returns the label of each moment's innermost span, and the values of the labels."""
        if moments.commands is not None and self.first_launch is not None:
            others, of_launch = self._apart_from_launches(moments.commands, self.first_launch)
            labels, values = others.label(moments)
            return np.where(labels, labels, of_launch), values
        labels = np.zeros(len(moments.times), np.int64)
        for spans, rows in self._by_owner(np.arange(len(self.labels)), moments):
            times = moments.times[rows]
            found = innermost(self.starts[spans], self.ends[spans], times)
            labels[rows] = np.where(found < 0, 0, self.labels[spans[found]])
            if not self.is_nested:
                labels[rows[self._is_mixed(spans, times)]] = len(self.values)
        if moments.launches and (self.are_launches or self.of_launches):
            each = self.label(self.of_launches())[0] if self.of_launches else self.labels
            labels[moments.launches[0]] = np.append(each, 0)[moments.launches[1]]
        return labels, self.values if self.is_nested else [*self.values, (SEVERAL, None)]

    def cover(self, moments: Moments, is_wanted: Callable[[Values], bool]) -> Array:
        """Returns whether each moment is in any wanted span, however deeply nested."""
        wanted = np.array([False, *map(is_wanted, self.values[1:])])
        if moments.commands is not None and self.first_launch is not None:
            others, of_launch = self._apart_from_launches(moments.commands, self.first_launch)
            return np.asarray(others.cover(moments, is_wanted) | wanted[of_launch])
        covered = np.zeros(len(moments.times), bool)
        for spans, rows in self._by_owner(np.flatnonzero(wanted[self.labels]), moments):
            covered[rows] = (
                self._running(spans, moments.times[rows], np.ones(len(spans), np.int64)) > 0
            )
        if moments.launches and (self.are_launches or self.of_launches):
            launches = self.of_launches and self.of_launches()
            each = self.cover(launches, is_wanted) if launches else wanted[self.labels]
            covered[moments.launches[0]] = np.append(each, False)[moments.launches[1]]
        return covered

    def _apart_from_launches(self, commands: Array, first: int) -> tuple["LabelledSpans", Array]:
        """Returns the spans that are no launches, and the label of each command's own span.

        A command does not belong to the launch that happened to run while it was enqueued.
        """
        of_launches = np.append(self.labels[first:], 0)
        others = replace(self, labels=self.labels[:first], first_launch=None)
        return others, of_launches[np.minimum(commands, len(of_launches) - 1)]

    def sums(self, moments: Moments, weights: Array) -> Array:
        """Returns for each label the weight of the moments that its spans hold, however deeply."""
        sums = np.zeros(len(self.values), np.int64)
        for spans, rows in self._by_owner(np.arange(len(self.labels)), moments):
            rows = rows[np.argsort(moments.times[rows], kind="stable")]
            before = np.append(0, np.cumsum(weights[rows]))
            first, end = (
                np.searchsorted(moments.times[rows], edges[spans])
                for edges in (self.starts, self.ends)
            )
            first = first_uncovered(self.labels[spans], first, end)
            np.add.at(sums, self.labels[spans], before[end] - before[first])
        return sums

    def without_domain(self, domain: str) -> "LabelledSpans":
        """Returns a copy in which the spans of this domain have no label."""
        is_kept = np.array([values[1] != domain for values in self.values])
        return replace(self, labels=self.labels * is_kept[self.labels])

    def _running(self, spans: Array, times: Array, weights: Array) -> Array:
        """Returns the sum of the weights of the spans that hold each time."""
        sums = []
        for edges in (self.starts[spans], self.ends[spans]):
            order = np.argsort(edges)
            passed = np.searchsorted(edges[order], times, "right")
            sums.append(np.append(0, np.cumsum(weights[order]))[passed])
        return np.asarray(sums[0] - sums[1])

    def _is_mixed(self, spans: Array, times: Array) -> Array:
        """Returns whether spans with different labels hold each time.

        Numbers are all the same exactly if their variance is 0.
        """
        labels = self.labels[spans].astype(np.int64)
        count, total, squares = (self._running(spans, times, labels**power) for power in range(3))
        return np.asarray(count * squares != total * total)

    def _by_owner(self, chosen: Array, moments: Moments) -> Iterator[tuple[Array, Array]]:
        """Yields the chosen spans and the moments of each thread or process that has both."""
        owners = self._owners(self.thread_list)[self.threads[chosen]]
        spans_of = {int(owners[rows[0]]): chosen[rows] for rows in groups(owners)}
        owners = self._owners(moments.thread_list)[moments.threads]
        for rows in groups(owners) if spans_of else ():
            if (owner := int(owners[rows[0]])) in spans_of:
                yield spans_of[owner], rows

    def _owners(self, threads: Sequence[Thread]) -> Array:
        if self.is_per_thread:
            return np.array([t.pid << 32 | t.tid for t in threads], np.uint64)
        return np.array([t.pid for t in threads], np.uint64)


def first_uncovered(kinds: Array, starts: Array, ends: Array) -> Array:
    """Returns where each span's new part starts: the part that no earlier one of its kind holds.

    From there to their ends, the spans of a kind hold each moment once, even in a recursion.
    """
    order = np.lexsort((-ends, starts, kinds))
    edges, ranks = np.unique(np.append(starts[order], ends[order]), return_inverse=True)
    # Each kind gets a range of numbers above that of the last, so that one pass serves all.
    floors = kinds[order].astype(np.int64) * len(edges)
    first, end = floors + ranks[: len(order)], floors + ranks[len(order) :]
    first[1:] = np.clip(np.maximum.accumulate(end)[:-1], first[1:], end[1:])
    uncovered = np.empty_like(starts)
    uncovered[order] = edges[first - floors]
    return uncovered


def _labelled(
    texts: Sequence[str], names: Array, domains: Array, is_slow: Array
) -> tuple[Array, list[Values]]:
    keys = names.astype(np.int64) << 32 | domains.astype(np.int64) << 1 | is_slow
    distinct, labels = np.unique(keys, return_inverse=True)
    values = [
        (texts[key >> 32] + (SLOW if key & 1 else ""), texts[key >> 1 & 0x7FFFFFFF] or None)
        for key in distinct.tolist()
    ]
    return labels + 1, [(None, None), *values]


def launch_rows(card: Card) -> slice:
    """Returns the rows of the launches, which come first in the table of commands."""
    purposes = card.index.trace.table("commands")["purpose"]
    return slice(0, int(np.searchsorted(purposes, np.uint8(Purpose.KERNEL), "right")))


def tasks(card: Card) -> LabelledSpans:
    spans, lists = card.index.trace.table("spans"), card.index.trace.lists
    rows = (spans["type"] != SpanType.FRAME) & (spans["end"] > spans["start"])
    labels, values = _labelled(
        lists.texts, *(spans[n][rows] for n in ("name", "domain", "is_slow"))
    )
    kept = {name: spans[name][rows] for name in ("start", "end", "thread")} | {"label": labels}
    kept = handovers.with_workers(kept, card.index.trace.table("handovers"))
    launches = partial(Moments.of_launches, card)
    return LabelledSpans(
        kept["start"],
        kept["end"],
        kept["thread"],
        kept["label"],
        values,
        lists.threads,
        is_per_thread=True,
        of_launches=launches,
    )


def frames(card: Card) -> LabelledSpans:
    """Returns ITT's frames, and one frame for each launch."""
    trace, launches = card.index.trace, launch_rows(card)
    spans, commands = trace.table("spans"), trace.table("commands")
    texts = [*trace.lists.texts, LAUNCHES]
    commands = commands | {"domain": np.full(launches.stop, len(texts) - 1)}
    rows = spans["type"] == SpanType.FRAME
    starts, ends, threads, *keys = (
        np.concatenate([spans[name][rows], commands[name][launches]])
        for name in ("start", "end", "thread", "name", "domain", "is_slow")
    )
    return LabelledSpans(
        starts,
        ends,
        threads,
        *_labelled(texts, *keys),
        trace.lists.threads,
        is_per_thread=False,
        first_launch=int(rows.sum()),
    )


def kernels(card: Card) -> LabelledSpans:
    commands, lists = card.index.trace.table("commands"), card.index.trace.lists
    starts, ends, threads = (commands[n][launch_rows(card)] for n in ("start", "end", "thread"))
    labels, values = as_kernels(card, {n: c[launch_rows(card)] for n, c in commands.items()})
    return LabelledSpans(
        starts,
        ends,
        threads,
        labels,
        values,
        lists.threads,
        is_per_thread=False,
        is_nested=False,
        are_launches=True,
        first_launch=0,
    )


KINDS: dict[str, Callable[[Card], LabelledSpans]] = {
    "task": tasks,
    "frame": frames,
    "kernel": kernels,
}


def as_frames(card: Card, table: Columns) -> tuple[Array, list[Values]]:
    """Labels the rows of a table as frames are labelled."""
    texts = [*card.index.trace.lists.texts, LAUNCHES]
    domains = table.get("domain", np.full(len(table["name"]), len(texts) - 1))
    labels, values = _labelled(texts, table["name"], domains, table["is_slow"])
    if "purpose" in table:  # Of all commands, only launches are frames.
        labels[table["purpose"] != Purpose.KERNEL] = 0
    return labels, values


def as_kernels(card: Card, table: Columns) -> tuple[Array, list[Values]]:
    """Labels each command with its kernel's name, and with its variant if the name has several.

    The label 0 is for the commands that are no launches.
    """
    lists, labels = card.index.trace.lists, np.zeros(len(table["name"]), np.int64)
    numbers: dict[Values, int] = {(None, None): 0}
    of_row, known = variants.of_commands(table, lists)
    for run in runs(table["purpose"], table["name"]):
        if table["purpose"][run.start] != Purpose.KERNEL:
            continue
        name = lists.texts[table["name"][run.start]]
        if len(kernel_variants.of_card(card)[name]) == 1:
            labels[run] = numbers.setdefault((name, None), len(numbers))
            continue
        for number in np.unique(of_row[run]).tolist():
            values = name, known[number].label
            labels[run][of_row[run] == number] = numbers.setdefault(values, len(numbers))
    return labels, list(numbers)
