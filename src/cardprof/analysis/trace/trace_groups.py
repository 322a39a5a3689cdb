"""Statistics of the selected commands or calls that share the values of some keys."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from msgspec.structs import astuple

from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.samples import distinct, grouped
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Column, Row
from cardprof.analysis.trace import trace_cells, trace_keys, trace_rows
from cardprof.analysis.trace.trace_rows import Labeller, Traced
from cardprof.results.result import Result
from cardprof.results.trace import cells
from cardprof.results.trace.arrays import Array, groups, ranges, runs, taken
from cardprof.results.trace.pieces import ROWS_AT_ONCE
from cardprof.results.trace.tables import Shape

_KEYS_OF_CELLS = {trace_keys.NAME, trace_keys.KERNEL, "card"}


def _column(traced: Traced, name: str) -> Array:
    if name not in traced.table:
        return cells.MEASURES[name](partial(_column, traced))
    return traced[name]


@dataclass
class Group:
    """The rows or cells behind one row of a table. Each part is of one card and one name."""

    parts: list[Traced]
    cells: Row  # The values of the keys.

    def __getitem__(self, name: str) -> Array:
        columns = [_column(traced, name) for traced in self.parts]
        return columns[0] if len(columns) == 1 else np.concatenate(columns)

    def names(self) -> list[str]:
        """Returns the names in the group, those with the most time first."""
        times: Counter[str] = Counter()
        for traced in self.parts:
            name = traced.lists.texts[traced.part(slice(1))["name"][0]]
            times[name] += int(_column(traced, "duration").sum()) if len(self.parts) > 1 else 0
        return [name for name, _ in times.most_common()]

    def times(self) -> Row:
        """Returns the time inside the window, and the statistics of the whole durations."""
        count, total = int(self["count"].sum()), int(self["duration"].sum())
        spread = max(float(self["squares"].sum()) - total * total / count, 0)
        beyond = count - -(-95 * count // 100)
        longest = np.concatenate([_longest(part, beyond + 1) for part in self.parts])
        outside_ns, earlier = 0, 0
        for traced in self.cut:
            starts, ends = traced["start"], traced["end"]
            outside_ns += int((ends - starts - traced.window.inside_ns(starts, ends)).sum())
            earlier += int((starts < traced.window.first_ns).sum())
        return {
            "count": count,
            "started": count - earlier,
            "total_ns": total - outside_ns,
            "min_ns": int(self["shortest"].min()),
            "mean_ns": round(total / count),
            "deviation_ns": round(math.sqrt(spread / (count - 1))) if count > 1 else 0,
            "p95_ns": int(np.partition(longest, -1 - beyond)[-1 - beyond]),
            "max_ns": int(longest.max()),
        }

    @cached_property
    def cut(self) -> list[Traced]:
        """The rows that cross an edge of the window. No cell of several rows does."""
        return [
            traced.part(np.flatnonzero(traced.window.cuts(traced["start"], traced["end"])))
            for traced in self.parts
            if not traced.window.is_everything
        ]

    def bytes_inside(self) -> int:
        """Returns the bytes that were moved inside the window, taking each transfer as even."""
        return sum(
            int(traced.window.amounts_inside(traced["bytes"], traced["start"], traced["end"]).sum())
            for traced in self.parts
        )

    def delay(self) -> Row:
        return {"queue_delay_ns": round(float(self["delay"].sum() / self["count"].sum()))}

    def shapes(self) -> list[Shape]:
        """Returns the shapes of the launches, the most used first."""
        counts: Counter[Shape] = Counter()
        for traced in self.parts:
            weights = traced["count"] if "count" in traced.table else None
            uses = np.bincount(traced["shape"], weights)
            counts.update({traced.lists.shapes[n]: int(uses[n]) for n in np.flatnonzero(uses)})
        return sorted(counts, key=lambda shape: (-counts[shape], astuple(shape)))


@dataclass
class Grouped:
    """The selected rows in groups, the columns that tell those apart, and the selection's notes."""

    groups: list[Group]
    columns: list[Column]
    notes: list[str]


def by_keys(
    result: Result,
    selection: Selection,
    read: trace_cells.Rows,
    labellers: Mapping[str, Labeller],
    group_by: Sequence[str],
    allow_cells: bool = True,
) -> Grouped:
    """Groups the selected rows of the table that `read` gives by some of `trace_keys.KEYS`."""
    if len(result.cards) > 1 and any(trace_keys.KEYS[key].is_of_one_card for key in group_by):
        group_by = list(dict.fromkeys(["card", *group_by]))
    can_use_cells = allow_cells and _KEYS_OF_CELLS.issuperset(group_by)
    if can_use_cells:
        chosen, notes = trace_cells.select(result, selection, read, labellers)
    else:
        chosen, notes = trace_rows.select(result, selection, read, labellers)
    keys = [trace_keys.KEYS[key] for key in group_by]
    columns = [column for key in keys for column in key.columns]
    is_by_name = not {trace_keys.NAME, trace_keys.KERNEL}.isdisjoint(group_by)
    parts: dict[tuple[str, Values], list[Traced]] = defaultdict(list)
    for traced in chosen:
        for name, values, part in _split(traced, keys):
            parts[name if is_by_name else "", values].append(part)
    found = [
        Group(alike, {c.key: value for c, value in zip(columns, values, strict=True)})
        for (_, values), alike in parts.items()
    ]
    return Grouped(found, list(dict.fromkeys(columns)), notes)


def _split(traced: Traced, keys: list[trace_keys.TraceKey]) -> Iterator[tuple[str, Values, Traced]]:
    """Yields the rows of each name and combination of values, in their present order."""
    names, *purposes = (traced[key] for key in ("name", "purpose") if key in traced.table)
    if not len(names):
        return
    labels = [key.read(traced.card, traced.table) for key in keys]
    if len(labels) == 1:  # Combining is the slow part, and most tables need none.
        renumbered, values = distinct(labels[0][1])
        numbers = labels[0][0][traced.rows]
        if len(values) < len(renumbered):
            numbers = renumbered[numbers]
    else:
        numbers, values = grouped(len(names), [(n[traced.rows], list(v)) for n, v in labels])
    of_name = defaultdict(list)  # A name has a run of rows in each slice.
    for run in runs(names, *purposes):
        of_name[names[run.start], *(each[run.start] for each in purposes)].append(run)
    for (name, *_), found in sorted(of_name.items(), key=lambda item: item[0][::-1]):
        rows = found[0] if len(found) == 1 else np.r_[tuple(found)]
        text, part, own = traced.lists.texts[name], traced.part(rows), numbers[rows]
        if own.min() == own.max():
            yield text, values[own[0]], part
            continue
        for places in groups(own):
            yield text, values[own[places[0]]], part.part(places)


def _longest(traced: Traced, wanted: int) -> Array:
    """Returns at least the `wanted` longest durations of a part, or else all, in any order.

    Cells lack them. But each slice has a name's rows in order of duration, so its last few do.
    """
    if "count" not in traced.table:
        return _column(traced, "duration")
    trace, name = traced.card.index.trace, "commands" if "purpose" in traced.table else "calls"
    table, sums = trace.table(name), trace.sums(name)
    (key,) = cells.name_keys(taken(traced.table, traced.part(slice(1)).rows))
    its = slice(*np.searchsorted(cells.name_keys(sums), [key, key + 1]))
    is_touched = traced.window.touches(sums["start"][its], sums["end"][its] + 1)
    firsts, ends = (np.unique(sums[edge][its][is_touched]) for edge in ("first_row", "end_row"))
    chosen = {n: np.unique(traced[n]) for n in ("thread", "build", "shape") if n in table}
    chosen = {n: each for n, each in chosen.items() if not np.isin(sums[n][its], each).all()}
    found, counts = np.empty(0, np.int64), (ends - firsts) // 16 + 64
    while len(ends):  # Each turn reads further back in the runs that may have more.
        counts = np.minimum(counts, ends - firsts)
        parts = [found]
        for batch in groups(np.cumsum(counts) // ROWS_AT_ONCE):
            rows = ranges(ends[batch] - counts[batch], counts[batch])
            starts, stops = table["start"][rows], table["end"][rows]
            is_kept = traced.window.touches(starts, stops)
            for column, values in chosen.items():
                is_kept &= np.isin(table[column][rows], values)
            parts.append((stops - starts)[is_kept])
            if counts.sum() > ROWS_AT_ONCE:
                trace.release()
        found, least = np.concatenate(parts), -1
        if len(found) >= wanted:
            found = np.partition(found, -wanted)[-wanted:]
            least = found[0]
        ends = ends - counts
        may_have_more = (ends > firsts) & (table["end"][ends] - table["start"][ends] > least)
        firsts, ends, counts = (each[may_have_more] for each in (firsts, ends, 2 * counts))
    return found
