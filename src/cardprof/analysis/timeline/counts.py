"""Counting-only events over time."""

import math
from collections.abc import Iterator

import numpy as np

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.spans import chosen_cards, to_session_ns
from cardprof.analysis.table import Row
from cardprof.results.result import Card, Result


def over_time(
    result: Result, selection: Selection, step_ns: int | None
) -> tuple[list[Row], list[str]]:
    """Returns a row for each counted event in each span between readings, and notes."""
    first_ns, last_ns = selection.time_ns or (0, math.inf)
    rows = [
        row
        for card in chosen_cards(result, selection)
        for row in _rows(card, step_ns)
        if row["end_ns"] > first_ns and row["start_ns"] < last_ns
    ]
    notes = ["An event's value is its count in that span."] if rows else []
    notes += {f"{row['name']} is in {row['unit']}.": 0 for row in rows if row["unit"]}
    if rows and (ignored := sorted(selection.patterns.keys() - {"card"})):
        notes.append(f"Counted events take no samples, so --{ignored[0]} does not narrow them.")
    return rows, notes


def _rows(card: Card, step_ns: int | None) -> Iterator[Row]:
    times, totals = card.index.counts
    if not len(times):
        return
    times = to_session_ns(card, np.concatenate([[0], times]))
    totals = np.concatenate([np.zeros_like(totals[:1]), totals])
    # The last reading is stamped with the program's end, which an earlier one may have passed.
    kept = times < times[-1]
    if step_ns:
        kept[1:] &= np.diff(times // step_ns) > 0
    kept[[0, -1]] = True
    bounds, changes = times[kept].tolist(), np.diff(totals[kept], axis=0)
    for number, counter in enumerate(card.index.summary.counters):
        for row, (count, enabled_ns, running_ns) in enumerate(changes[:, number].tolist()):
            start_ns, end_ns = bounds[row : row + 2]
            share = min(running_ns / enabled_ns, 1) if enabled_ns > 0 else 1.0
            value = round(count / share) if share > 0 else None
            if value is not None and counter.scale != 1:
                value *= counter.scale
            yield {
                "card": card.entry.name,
                "name": counter.name,
                "start_ns": start_ns,
                "end_ns": end_ns,
                "value": value,
                "per_second": None if value is None else value * 1e9 / max(end_ns - start_ns, 1),
                "unit": counter.unit or None,
                "measured_share": share,
            }
