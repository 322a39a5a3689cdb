"""The bottom-up table: self and total shares by any keys."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cardprof.analysis import keys, remarks
from cardprof.analysis.keys import Values
from cardprof.analysis.selection import Selection, event_names, select
from cardprof.analysis.stacks import fold
from cardprof.analysis.table import Column, Table, Unit
from cardprof.results import stacks
from cardprof.results.result import Result

MEASURES = [
    Column("share", "Self", Unit.SHARE),
    Column("total_share", "Total", Unit.SHARE),
    Column("samples", "Samples", Unit.COUNT),
]


def hotspots(
    result: Result,
    selection: Selection,
    group_by: Sequence[str] = ("function",),
    by_total: bool = False,
    analysis: str | None = None,
) -> Table:
    """With a column for each event, and for each metric of `analysis` or of the recorded one."""
    selected = select(result, selection)
    sums: dict[Values, list[float]] = defaultdict(lambda: [0, 0, 0])  # Samples, self, total.
    for samples in selected.cards:
        folded = fold(samples, group_by, selection.inline)
        size = len(folded.labels)
        totals = stacks.totals(folded.tree, size, folded.groups, folded.leaves, folded.weights)
        pairs = totals["group"].astype(np.int64) * size + totals["label"]
        order = np.argsort(pairs)
        innermost = folded.groups.astype(np.int64) * size + folded.tree["label"][folded.leaves]
        rows = order[np.searchsorted(pairs[order], innermost)]
        counts, weights = (
            np.bincount(rows, w, len(pairs)).tolist() for w in (folded.counts, folded.weights)
        )
        for (group, label, total), count, weight in zip(
            totals.tolist(), counts, weights, strict=True
        ):
            if (values := folded.labels[label]) is not None:
                row = sums[folded.group_values[group] + values]
                row[:] = row[0] + count, row[1] + weight, row[2] + total

    stored = sorted(group_by, key=lambda key: key in keys.CODE_KEYS)
    names = [column.key for column in keys.columns_of(stored)]
    table_rows = [
        {
            **dict(zip(names, values, strict=True)),
            "samples": int(count),
            "share": weight / selected.weight,
            "total_share": total / selected.weight,
            "period": int(weight),
        }
        for values, (count, weight, total) in sorted(
            sums.items(), key=lambda item: (-item[1][1 + by_total], -item[1][2])
        )
    ]
    columns = MEASURES + list(dict.fromkeys(keys.columns_of(group_by)))
    table = Table(columns, table_rows, remarks.on_table(result, selection, selected, group_by))
    if (
        analysis
        or len(event_names(result)) > 1
        or any(c.index.summary.analysis for c in result.cards)
    ):
        from cardprof.analysis import metrics  # Only now, so that a plain report starts quickly.

        metrics.extend(table, result, selection, group_by, analysis)
    return table
