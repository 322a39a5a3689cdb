"""Selected samples, summed by some keys. Each question is answered from the least data that can."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from cardprof.analysis.select import keys
from cardprof.analysis.select.keys import Labels, Values
from cardprof.analysis.select.samples import Array, Samples, code_keys, grouped, sample_keys
from cardprof.analysis.sums import rollup
from cardprof.results.decode import native
from cardprof.results.trace.arrays import compact

_ROWS_A_WALK = 1 << 19


class Sums(Struct):
    """One entry for each group and label that some selected stack ends in or, with totals, has."""

    group_values: list[Values]
    label_values: list[Values | None]
    groups: Array
    labels: Array
    counts: Array
    weights: Array
    totals: Array  # With callees, if totals were asked for.

    def entries(self) -> Iterator[tuple[Values, float, float, float]]:
        """Yields the values of all keys, which may repeat, with the count, weight and total."""
        groups, labels = self.group_values, self.label_values
        for group, label, count, weight, total in zip(
            *(column.tolist() for column in self._columns), strict=True
        ):
            if (values := labels[label]) is not None:
                yield groups[group] + values, count, weight, total

    def without_callers(self) -> "Sums":
        kept = np.flatnonzero(self.counts)
        return Sums(self.group_values, self.label_values, *(c[kept] for c in self._columns))

    @property
    def _columns(self) -> tuple[Array, ...]:
        return self.groups, self.labels, self.counts, self.weights, self.totals


def sums(
    samples: Samples, group_by: Sequence[str], inline: bool = False, totals: bool = False
) -> Sums:
    """Returns the samples summed by these keys. Only with `totals` does it read their stacks."""
    question, remembered = (tuple(group_by), inline), samples.remembered
    if samples.is_whole and samples.wanted.keys() == {"event"}:  # Every table asks about these.
        remembered = samples.card.remembered.setdefault(
            (sums, samples.wanted["event"].tobytes()), {}
        )
    if (*question, totals) not in remembered:
        found = remembered.get((*question, True)) or _added_up(samples, group_by, inline, totals)
        remembered[*question, totals] = found if totals else found.without_callers()
    return remembered[*question, totals]  # type: ignore[no-any-return]


def _added_up(samples: Samples, group_by: Sequence[str], inline: bool, totals: bool) -> Sums:
    labels = keys.label(samples.card, code_keys(group_by), inline)
    if totals or not samples.is_whole or sample_keys(group_by):
        return _from_rows(samples, sample_keys(group_by), labels, totals)
    locations, counts, weights = samples.by_location
    return _merged([()], labels, 0, labels.innermost[locations], counts, weights, weights)


def by_function(samples: Samples) -> Sums:
    """Returns the sums whose labels are the numbers of the card's functions."""
    return sums(samples, ["function"])


def amounts(samples: Samples) -> tuple[int, float]:
    """Returns the number of the samples, and their weight."""
    if samples.is_whole:  # This spares labelling every function.
        _, counts, weights = samples.by_location
    else:
        summed = by_function(samples)
        counts, weights = summed.counts, summed.weights
    return int(counts.sum()), float(weights.sum())


def _from_rows(samples: Samples, by: list[keys.SampleKey], labels: Labels, totals: bool) -> Sums:
    index, reads = samples.card.index, [key.read(samples.card) for key in by]
    if axes := rollup.axes_for(samples, (key.column for key in by)):
        rolled, cells, parts = rollup.Rollup.of(samples.card, labels, axes).split(
            samples, _groupings(by, reads)
        )
        rows = np.concatenate([np.r_[part] for part in parts])
        leading = [cells[key.column or ""] for key in by]
        cell_count = len(cells["event"])
    else:
        rolled, rows, cell_count = np.empty(0, native.SUM), np.r_[samples.rows], 0
        leading = [np.empty(0, np.intp)] * len(by)
    groups, group_values = grouped(
        cell_count + len(rows),
        [
            (np.concatenate([of_cells, numbers[rows]]), values)
            for of_cells, (numbers, values) in zip(leading, reads, strict=True)
        ],
    )
    of_cell, of_row = groups[:cell_count], groups[cell_count:]

    def walk(first: int) -> Array:
        part = slice(first, first + _ROWS_A_WALK)
        return rollup.walk(index, labels, rows[part], of_row[part])

    if totals:
        walked = rollup.in_parallel(walk, range(0, len(rows), _ROWS_A_WALK))
    else:
        leaves = np.empty(len(rows), native.SUM)
        leaves["group"], leaves["label"] = of_row, labels.innermost[index.columns["location"][rows]]
        leaves["count"] = index.columns["count"][rows]
        leaves["weight"] = leaves["total"] = index.columns["period"][rows]
        walked = [leaves]
    return _merged(
        group_values,
        labels,
        np.concatenate([of_cell[rollup.cells_of(rolled)], *(piece["group"] for piece in walked)]),
        *(
            np.concatenate([piece[name] for piece in (rolled, *walked)])
            for name in ("label", "count", "weight", "total")
        ),
    )


def _groupings(
    by: list[keys.SampleKey], reads: list[tuple[Array, list[Values]]]
) -> dict[str, Array]:
    """For each column that the keys read, the group of each of its values."""
    by_column: dict[str, list[tuple[Array, list[Values]]]] = {}
    for key, (_, values) in zip(by, reads, strict=True):
        by_column.setdefault(key.column or "", []).append((np.arange(len(values)), values))
    return {column: grouped(len(by_key[0][0]), by_key)[0] for column, by_key in by_column.items()}


def _merged(
    group_values: list[Values],
    labels: Labels,
    groups: Array | int,
    label_numbers: Array,
    *amounts: Array,
) -> Sums:
    """Adds up the `amounts` of the entries that have the same group and label."""
    width = max(len(labels.values), 1)
    pairs, numbers = compact(np.int64(width) * groups + label_numbers, len(group_values) * width)
    added = (np.bincount(numbers, amount, len(pairs)) for amount in amounts)
    return Sums(group_values, labels.values, *np.divmod(pairs, width), *added)
