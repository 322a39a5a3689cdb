"""The bottom-up table: self and total shares by any keys."""

from collections.abc import Sequence

import numpy as np

from cardprof.analysis.notes.samples import noun_of, sample_notes
from cardprof.analysis.select import keys
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.selection import Selected, Selection, comparable_events, select
from cardprof.analysis.sums.sums import sums
from cardprof.analysis.table import Column, Table, Unit
from cardprof.results.result import Result


def measures_of(selected: Selected) -> list[Column]:
    """Returns the columns that say how much of the selected event a row has."""
    shares = [Column("share", "Self", Unit.SHARE), Column("total_share", "Total", Unit.SHARE)]
    count = Column("samples", f"{noun_of(selected).capitalize()}s", Unit.COUNT)
    if selected.derived:
        return [*shares, Column("total_period", "Total time", Unit.NANOSECONDS), count]
    return [*shares, count]


def hotspots(
    result: Result,
    selection: Selection,
    group_by: Sequence[str] = ("function",),
    by_total: bool = False,
    analysis: str | None = None,
    totals: bool = True,
) -> Table:
    """Returns a row for each combination of the keys' values, the hottest first.

    There is a column for each event, and for each metric of `analysis` or of the recorded one.
    Without `totals` no stack is read, and functions that are only callers have no row.
    """
    selected = select(result, selection)
    added: dict[Values, tuple[float, float, float]] = {}
    for samples in selected.cards:
        for values, count, weight, total in sums(
            samples, group_by, selection.inline, totals
        ).entries():
            if before := added.get(values):
                count, weight, total = count + before[0], weight + before[1], total + before[2]
            added[values] = count, weight, total

    stored = sorted(group_by, key=lambda key: key in keys.CODE_KEYS)
    names = [column.key for column in keys.columns_of(stored)] + ["samples", "share"]
    names += ["total_share", "period"] if totals else ["period"]
    counts, weights, wholes = np.array(list(added.values())).reshape(-1, 3).T
    order = np.lexsort((-wholes, -wholes if by_total else -weights))
    amounts = (weights, wholes) if totals else (weights,)
    shares = [(amount[order] / selected.weight).tolist() for amount in amounts]
    measures = [counts[order].astype(np.int64).tolist(), *shares]
    measures.append(map(int, weights[order].tolist()))
    if totals and selected.derived:
        names.append("total_period")
        measures.append(map(int, wholes[order].tolist()))
    row_values = list(added)
    table_rows = [
        dict(zip(names, row_values[n] + figures, strict=True))
        for n, figures in zip(order.tolist(), zip(*measures, strict=True), strict=True)
    ]
    columns = [c for c in measures_of(selected) if c.key in names] + list(
        dict.fromkeys(keys.columns_of(group_by))
    )
    table = Table(columns, table_rows, sample_notes(result, selection, selected, group_by))
    if (
        analysis
        or len(comparable_events(result, selected.event)) > 1
        or any(c.index.summary.analysis for c in result.cards)
    ):
        # Imported only now, so that a plain report starts quickly.
        from cardprof.analysis.metrics import metrics

        metrics.extend(table, result, selection, group_by, analysis)
    return table
