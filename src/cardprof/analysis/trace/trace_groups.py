"""Statistics of the selected commands or calls that share a name."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Row
from cardprof.analysis.trace import trace_cells
from cardprof.analysis.trace.trace_rows import Labeller, Reader, Traced
from cardprof.results.result import Result
from cardprof.results.trace.arrays import Array, runs
from cardprof.results.trace.tables import Shape


def _column(traced: Traced, run: slice, name: str) -> Array:
    if name not in traced.table:
        return trace_cells.MEASURES[name](partial(_column, traced, run))
    return traced.table[name][run if isinstance(traced.rows, slice) else traced.rows[run]]


@dataclass
class Group:
    """Rows or cells with one name, on one or more cards."""

    parts: list[tuple[Traced, slice]]
    read: Reader
    selection: Selection

    def __getitem__(self, name: str) -> Array:
        columns = [_column(traced, run, name) for traced, run in self.parts]
        return columns[0] if len(columns) == 1 else np.concatenate(columns)

    def times(self) -> Row:
        """Returns the count, and the statistics of the durations."""
        count, total = int(self["count"].sum()), int(self["duration"].sum())
        spread = max(float(self["squares"].sum()) - total * total / count, 0)
        beyond = count - -(-95 * count // 100)
        longest = np.concatenate([self._longest(*part, beyond + 1) for part in self.parts])
        longest.sort(kind="stable")
        return {
            "count": count,
            "total_ns": total,
            "min_ns": int(self["shortest"].min()),
            "mean_ns": round(total / count),
            "deviation_ns": round(math.sqrt(spread / (count - 1))) if count > 1 else 0,
            "p95_ns": int(longest[-1 - beyond]),
            "max_ns": int(longest[-1]),
        }

    def _longest(self, traced: Traced, run: slice, wanted: int) -> Array:
        """Returns at least the `wanted` longest durations, or else all.

        The rows of one name are in order of duration, so these are the last.
        """
        if "count" not in traced.table:
            return _column(traced, slice(max(run.stop - wanted, run.start), run.stop), "duration")
        table = self.read(traced.card)
        first_ns, last_ns = trace_cells.bounds(traced.card, self.selection)
        is_chosen = np.zeros(len(traced.lists.threads), bool)
        is_chosen[_column(traced, run, "thread")] = True
        floor, stop = _column(traced, run, "row").min(), _column(traced, run, "last_row").max() + 1
        found: list[Array] = []
        step = 2 * wanted + 256
        while wanted > 0 and stop > floor:
            rows = slice(max(stop - step, floor), stop)
            starts, ends = table["start"][rows], table["end"][rows]
            is_kept = (ends >= first_ns) & (starts < last_ns) & is_chosen[table["thread"][rows]]
            found.insert(0, (ends - starts)[is_kept])
            wanted, stop = wanted - len(found[0]), rows.start
            step += step // 4
        return np.concatenate(found)

    def delay(self) -> Row:
        return {"queue_delay_ns": round(float(self["delay"].sum() / self["count"].sum()))}

    def shapes(self) -> list[Shape]:
        """Returns the shapes of the launches, the most used first."""
        counts: Counter[Shape] = Counter()
        for traced, run in self.parts:
            weights = _column(traced, run, "count") if "count" in traced.table else None
            uses = np.bincount(_column(traced, run, "shape"), weights)
            counts.update({traced.lists.shapes[n]: int(uses[n]) for n in np.flatnonzero(uses)})
        return [shape for shape, _ in counts.most_common()]


def by_name(
    result: Result,
    selection: Selection,
    read: Reader,
    labellers: Mapping[str, Labeller] | None = None,
) -> tuple[Iterator[tuple[str, Group]], list[str]]:
    """Returns the selected rows in a group for each name, and the selection's notes."""
    chosen, notes = trace_cells.select(result, selection, read, labellers)
    parts: dict[str, list[tuple[Traced, slice]]] = defaultdict(list)
    for traced in chosen:
        names, *purposes = (traced[key] for key in ("name", "purpose") if key in traced.table)
        for run in runs(names, *purposes):
            parts[traced.lists.texts[names[run.start]]].append((traced, run))
    return ((name, Group(alike, read, selection)) for name, alike in parts.items()), notes
