"""Counters over time."""

from cardprof.analysis.gpu import series
from cardprof.analysis.select.selection import Selection, no_match
from cardprof.analysis.table import Column, Table, Unit
from cardprof.analysis.timeline import annotations, counts
from cardprof.results.result import Result

_COLUMNS = [
    Column("start_ns", "Start", Unit.NANOSECONDS),
    Column("end_ns", "End", Unit.NANOSECONDS),
    Column("value", "Value", Unit.DECIMAL),
    Column("name", "Name"),
]
# Each gives rows with at least `card` and the keys of the columns, and notes.
_SOURCES = (annotations.counters, counts.over_time, series.over_time)


def _spans(result: Result, selection: Selection, step_ns: int | None) -> Table:
    card_column = [Column("card", "Card")] if len(result.cards) > 1 else []
    table = Table(card_column + _COLUMNS, [])
    for source in _SOURCES:
        rows, notes = source(result, selection, step_ns)
        table.rows += rows
        table.notes += notes
    if not table.rows:
        table.notes.append("There are no counters here. `record --count EVENT` adds one.")
    elif selection.event:
        names = {(row["name"],) for row in table.rows}
        table.rows = [row for row in table.rows if row["name"] == selection.event]
        if not table.rows:
            table.notes.append(no_match("counter", [selection.event], names))
    return table


VIEWS = {"time": _spans}
