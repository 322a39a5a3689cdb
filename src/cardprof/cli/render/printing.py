"""Prints a table as text, JSON or CSV."""

import json
import shutil
import sys
from typing import Any, TextIO

from cardprof.analysis.table import Column, Row, Table
from cardprof.common.text import counted, printable
from cardprof.formats import text_table

FORMATS = ("text", "json", "csv")
_FORMULA_STARTS = ("=", "+", "-", "@")


def show(table: Table, form: str) -> None:
    """Prints a table's rows and notes. With CSV, the notes go to standard error."""
    rows = table.rows
    if form == "json":
        sys.stdout.write(json.dumps({"rows": rows, "notes": table.notes}) + "\n")
    elif form == "csv":
        _csv(table, rows)
        print_notes(table.notes, sys.stderr)
    else:
        print_table(table.columns, rows, sys.stdout)
        if left := table.rows_left_out:
            print(f"... and {counted(left, 'more row')}; --top 0 shows all.")
        notes = text_table.in_paragraphs(table.notes, table.recording_notes)
        print_notes(notes, sys.stdout, after_rows=bool(rows))


def print_notes(notes: list[str], out: TextIO, after_rows: bool = False) -> None:
    out.write(text_table.note_lines(notes, after_rows))


def print_table(columns: list[Column], rows: list[Row], out: TextIO) -> None:
    width = shutil.get_terminal_size().columns if out.isatty() else None
    out.write(text_table.grid(columns, rows, width))


def _csv(table: Table, rows: list[Row]) -> None:
    import csv

    names = text_table.keys_of(table.columns, rows)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_csv_cell, names))
    writer.writerows([_csv_cell(row.get(name)) for name in names] for row in rows)


def _csv_cell(value: Any) -> Any:
    value = json.dumps(value) if isinstance(value, list | dict) else value
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(_FORMULA_STARTS):  # A spreadsheet would run it.
        return "'" + printable(value)
    return printable(value)
