"""The selected samples of one card, described so that most questions need not read them all."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis.select import keys
from cardprof.analysis.select.keys import Values
from cardprof.results.result import Card
from cardprof.results.trace.arrays import compact

Array = NDArray[Any]
Rows = NDArray[np.intp] | slice
_FEW_VALUES = 6  # Up to this, comparing with each is quicker than looking every row up.


@dataclass
class Samples:
    """One card's selected samples: a range of rows, and the filters that narrow it."""

    card: Card
    span: slice  # The rows of the selected time.
    wanted: dict[str, NDArray[np.bool_]] = field(default_factory=dict)  # By column, then value.
    mask: NDArray[np.bool_] | None = None  # For each row of the span, where no column can say.
    remembered: dict[object, Any] = field(default_factory=dict)

    @cached_property
    def rows(self) -> Rows:
        return self.rows_in(self.span)

    def rows_in(self, part: slice, **also: NDArray[np.bool_]) -> Rows:
        """Returns the selected rows in a part of the span. `also` narrows them as `wanted` does."""
        kept = self._kept(
            part, slice(part.start - self.span.start, part.stop - self.span.start), also
        )
        return part if kept is None else np.add(kept, part.start, out=kept)

    def thinned(self, step: int) -> Rows:
        """Returns the selected rows among one of every `step`.

        It is a different one each time, since threads take regular turns.
        """
        offsets = np.arange(0, self.span.stop - self.span.start - step + 1, step)
        offsets += np.random.default_rng(0).integers(step, size=len(offsets))
        return self.among(offsets + self.span.start)

    def among(self, rows: NDArray[np.intp], **also: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Returns those of some rows in the span that are selected."""
        kept = self._kept(rows, rows - self.span.start, also)
        return rows if kept is None else np.take(rows, kept)

    def _kept(self, rows: Rows, in_span: Rows, also: dict[str, Array]) -> NDArray[np.intp] | None:
        """Returns the positions among `rows` that pass the filters, or None if none applies."""
        tables = self.wanted | {
            name: table & self.wanted.get(name, True) for name, table in also.items()
        }
        kept = None if self.mask is None else np.flatnonzero(self.mask[in_span])
        for name, table in sorted(tables.items(), key=lambda item: np.count_nonzero(item[1])):
            if not table.all():  # The narrowest is first, and the others see only what it kept.
                column = self.card.index.columns[name][rows]
                passing = _places(column if kept is None else column[kept], table)
                kept = passing if kept is None else kept[passing]
        return kept

    def column(self, name: str) -> Array:
        return self.card.index.columns[name][self.rows]

    @property
    def is_whole(self) -> bool:
        """Whether only events and code are filtered, so that the index's own sums can answer."""
        return (
            self.span == slice(0, self.card.index.summary.rows)
            and self.mask is None
            and self.wanted.keys() <= {"event", "location"}
        )

    @cached_property
    def by_location(self) -> tuple[Array, Array, Array]:
        """The locations that have samples, and the count and period of each."""
        if self.is_whole:
            sums = self._wanted_sums()
            locations, *amounts = (sums[name] for name in ("location", "count", "period"))
            if len(sums) and sums["event"][0] == sums["event"][-1]:  # Then no location repeats.
                return locations, amounts[0], amounts[1]
        else:
            locations, *amounts = map(self.column, ("location", "count", "period"))
        counts, periods = (np.bincount(locations, amount) for amount in amounts)
        used = np.flatnonzero(counts)
        return used, counts[used], periods[used]

    @property
    def is_empty(self) -> bool:
        return not len(self._wanted_sums() if self.is_whole else self.column("period"))

    def _wanted_sums(self) -> Array:
        """Returns the index's own sums of the wanted events and code."""
        sums = self.card.index.self_sums
        for name, table in self.wanted.items():
            sums = sums if table.all() else sums.compress(table[sums[name]])
        return sums


def _places(column: Array, is_wanted: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Returns the positions in `column` whose value is wanted."""
    if np.count_nonzero(is_wanted) > _FEW_VALUES:
        return np.flatnonzero(is_wanted.take(column))
    masks = (column == value for value in np.flatnonzero(is_wanted).tolist())
    return np.flatnonzero(reduce(np.logical_or, masks) if is_wanted.any() else [])


def grouped(size: int, by_key: Sequence[tuple[Array, list[Values]]]) -> tuple[Array, list[Values]]:
    """Numbers the distinct combinations of some keys' values, given as `SampleKey.read` does."""
    groups: Array = np.zeros(size, np.int64)
    known: list[Values] = [()]
    for numbers, values in by_key:
        renumbered, values = distinct(values)
        width = max(len(values), 1)
        used, groups = compact(groups * width + renumbered[numbers], len(known) * width)
        known = [known[pair // width] + values[pair % width] for pair in used.tolist()]
    return groups, known


def distinct(values: Sequence[Values]) -> tuple[Array, list[Values]]:
    """Returns a number for each value, equal for equal values, and the distinct values."""
    numbers: dict[Values, int] = {}
    return np.array([numbers.setdefault(v, len(numbers)) for v in values], np.int64), list(numbers)


def sample_keys(group_by: Sequence[str]) -> list[keys.SampleKey]:
    return [keys.SAMPLE_GROUPINGS[key] for key in group_by if key in keys.SAMPLE_GROUPINGS]


def code_keys(group_by: Sequence[str]) -> list[str]:
    return [key for key in group_by if key in keys.CODE_KEYS]
