"""The timeline's tracks of tasks, frames and counters."""

import math
import struct

from cardprof.analysis.select import span_labels
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.analysis.trace import trace_cells, trace_rows
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import taken
from cardprof.results.trace.records import CounterType, SpanType
from cardprof.results.trace.tables import Columns

_START = Column("start_ns", "Start", Unit.MOMENT)
_DURATION = Column("duration_ns", "Duration", Unit.NANOSECONDS)
_NAMES = [Column("domain", "Domain"), Column("name", "Name")]
_OPEN = Column("open", "Open", Unit.FLAG)
_FORMATS = {CounterType.UNSIGNED: "<Q", CounterType.SIGNED: "<q", CounterType.REAL: "<d"}


def _spans(card: Card, of_frames: bool) -> Columns:
    table = card.index.trace.table("spans")
    rows = (table["type"] == SpanType.FRAME) == of_frames
    return taken(table, rows)


def _table(columns: list[Column], rows: list[Row], notes: list[str], what: str) -> Table:
    rows.sort(key=lambda row: (row["start_ns"], -row["end_ns"]))
    return Table(
        [_START, _DURATION, *columns], rows, notes if rows else [*notes, f"There are no {what}."]
    )


def tasks(result: Result, selection: Selection) -> Table:
    """Returns a row for each ITT task, region, event and marker."""
    chosen, notes = trace_rows.select(
        result, selection, lambda card: _spans(card, False), {"task": span_labels.as_frames}
    )
    kinds, rows = [kind.name.lower() for kind in SpanType], []
    for traced in chosen:
        for row, (domain, kind, metadata, is_open) in traced.listed(
            "domain", "type", "metadata", "is_open"
        ):
            row |= {"domain": traced.lists.texts[domain] or None, "kind": kinds[kind]}
            rows.append(row | {"open": is_open, "metadata": traced.lists.metadata[metadata]})
    columns = [_OPEN, Column("tid", "TID", Unit.NUMBER), Column("kind", "Kind"), *_NAMES]
    if any(row["metadata"] for row in rows):
        columns.append(Column("metadata", "Metadata"))
    return _table(columns, rows, notes, "ITT tasks")


def frames(result: Result, selection: Selection) -> Table:
    """Returns a row for each ITT frame, and for each launch."""
    labellers = {"frame": span_labels.as_frames}
    chosen, _ = trace_rows.select(result, selection, lambda card: _spans(card, True), labellers)
    rows: list[Row] = [
        row | {"domain": traced.lists.texts[domain], "open": is_open, "outlier": is_slow}
        for traced in chosen
        for row, (domain, is_open, is_slow) in traced.listed("domain", "is_open", "is_slow")
    ]
    chosen, notes = trace_rows.select(
        result, selection, trace_cells.LAUNCHES, labellers | {"kernel": trace_rows.by_name}
    )
    rows += [
        row | {"domain": span_labels.LAUNCHES, "open": False, "outlier": is_slow}
        for traced in chosen
        for row, (is_slow,) in traced.listed("is_slow")
    ]
    columns = [_OPEN, Column("outlier", "Outlier", Unit.FLAG), *_NAMES]
    return _table(columns, rows, notes, "ITT frames or kernel launches")


def counters(result: Result, selection: Selection, _: int | None) -> tuple[list[Row], list[str]]:
    """Returns rows and notes for ITT's counters. A row lasts as long as its value held."""
    chosen, notes = trace_rows.select(result, selection, lambda c: c.index.trace.table("counters"))
    rows = []
    for traced in chosen:
        for row, (domain, kind, bits) in traced.listed("domain", "type", "bits"):
            (value,) = struct.unpack(_FORMATS[kind], struct.pack("<q", bits))
            # JSON has no NaN or infinity.
            row |= {"value": value if math.isfinite(value) else None}
            rows.append(row | {"domain": traced.lists.texts[domain] or None})
    return sorted(rows, key=lambda row: row["start_ns"]), notes if rows else []
