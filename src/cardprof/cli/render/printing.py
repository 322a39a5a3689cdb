"""Prints a table as text, JSON or CSV."""

import csv
import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

from cardprof.analysis.table import Column, Row, Table, Unit, percent
from cardprof.common.text import counted, printable

FORMATS = ("text", "json", "csv")
DEFAULT_TEXT_ROWS = 30
_MAX_INNER_WIDTH = _BAR_WIDTH = 40
_FORMULA_STARTS = ("=", "+", "-", "@")
_collected: ContextVar[list[Table] | None] = ContextVar("collected", default=None)


@contextmanager
def collecting() -> Iterator[list[Table]]:
    """Meanwhile this thread's tables go into the list, for the Python API, and are not printed."""
    token = _collected.set(tables := list[Table]())
    try:
        yield tables
    finally:
        _collected.reset(token)


def show(table: Table, form: str, top: int | None = None) -> None:
    """`top` of 0 or None means all rows."""
    rows = table.rows[: top or None]
    if (tables := _collected.get()) is not None:
        tables.append(table)
    elif form == "json":
        sys.stdout.write(json.dumps({"rows": rows, "notes": table.notes}) + "\n")
    elif form == "csv":
        _csv(table, rows)
        print_notes(table.notes, sys.stderr)
    else:
        print_table(table.columns, rows, sys.stdout)
        if left := len(table.rows) - len(rows):
            print(f"... and {counted(left, 'more row')}; --top 0 shows all.")
        print_notes(table.notes, sys.stdout, after_rows=bool(rows))


def print_notes(notes: list[str], out: TextIO, after_rows: bool = False) -> None:
    out.write(
        "\n" * (after_rows and bool(notes)) + "".join(printable(note) + "\n" for note in notes)
    )


def print_table(columns: list[Column], rows: list[Row], out: TextIO) -> None:
    if not rows:
        return
    columns = [column for column in columns if column.key != "where"]
    indented = next((c for c in columns if c.key == "function"), columns[-1])
    lines = [[printable(column.title) for column in columns]]
    for row in rows:
        lines.append(
            ["  " * row.get("depth", 0) * (c is indented) + _cell(c, row) for c in columns]
        )
    widths = [max(len(line[n]) for line in lines) for n in range(len(columns))]
    limit = (
        shutil.get_terminal_size().columns
        if out.isatty() and indented.key == "function"
        else sys.maxsize
    )
    for line in lines:
        cells = zip(line, columns, widths, strict=True)
        joined = "  ".join(
            t.ljust(min(w, _MAX_INNER_WIDTH)) if c.unit in (Unit.TEXT, Unit.BAR) else t.rjust(w)
            for t, c, w in cells
        ).rstrip()
        out.write((joined if len(joined) <= limit else joined[: limit - 3] + "...") + "\n")


def _cell(column: Column, row: Row) -> str:
    value = row.get(column.key)
    if column.key in row.get("unavailable", ()):
        return "n/a"
    if column.key in row.get("poor", ()):
        return "!" + _cell(column, {column.key: value})
    if value is None:
        return "unknown" if column.key == "lost" else "-"
    if column.unit == Unit.SHARE:
        return percent(value)
    if column.unit == Unit.CHANGE:
        return f"{value:+.1%}"
    if column.unit == Unit.BAR:
        return "#" * round(min(value, 1) * _BAR_WIDTH)
    if column.unit == Unit.DECIMAL:
        return (
            f"{value:,.2f}" if abs(value) < 1000 and not isinstance(value, int) else f"{value:,.0f}"
        )
    if column.unit == Unit.COUNT:
        return f"{round(value):,}"
    if column.unit == Unit.ADDRESS:
        return f"{value:#x}"
    if column.unit == Unit.FLAG:
        return "yes" if value else ""
    if column.unit == Unit.MOMENT:
        return f"{value / 1e9:.6f} s"
    if column.unit == Unit.BYTES_A_SECOND:
        return f"{value / 1e9:,.2f} GB/s" if value >= 10**8 else f"{value / 1e6:.2f} MB/s"
    if column.unit == Unit.NANOSECONDS:
        size, name = next(
            (u for u in ((10**9, "s"), (10**6, "ms")) if abs(value) >= u[0]), (10**3, "us")
        )
        return f"{value / size:.2f} {name}"
    if isinstance(value, dict):
        value = [f"{key}={own}" for key, own in value.items()]
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    where = row.get("where") if column.key == "function" else ""
    return printable(f"{value} [{where}]" if where else str(value))


def keys_of(columns: list[Column], rows: list[Row]) -> list[str]:
    return list({key: 0 for row in rows for key in row} or {column.key: 0 for column in columns})


def _csv(table: Table, rows: list[Row]) -> None:
    names = keys_of(table.columns, rows)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_csv_cell, names))
    writer.writerows([_csv_cell(row.get(name)) for name in names] for row in rows)


def _csv_cell(value: Any) -> Any:
    value = json.dumps(value) if isinstance(value, list | dict) else value
    if not isinstance(value, str):
        return value
    # A spreadsheet would run it otherwise.
    return "'" * value.lstrip().startswith(_FORMULA_STARTS) + printable(value)
