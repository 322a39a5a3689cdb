"""Puts short names for C++ functions and kernels into a table that is to be shown as text."""

import re
from collections.abc import Iterable, Iterator

from cardprof.analysis.table import Column, Row, Table
from cardprof.results.result import Result
from cardprof.symbols.naming.short_names import shortened

_TITLES = ("Function", "Kernel")
_FIRST_OF_SEVERAL = "kernel_names"
_NAME_AND_COUNT = re.compile(r"(.*?)((?: and [\d,]+ more)?)", re.S)
_LONG_IN_A_NOTE = 60  # A shorter name may as well be a part of another.


def names_in(*results: Result) -> Iterator[str]:
    """Yields the name of every function and kernel, from all of which a short name must differ."""
    for card in (card for result in results for card in result.cards):
        yield from (function.name for function in card.names.functions)


def short_rows(columns: list[Column], rows: list[Row], others: Iterable[str] = ()) -> list[Row]:
    """Returns copies of the rows, with short names that none of `others` has."""
    return _with_short_names(columns, rows, others)[0]


def shorten(table: Table, *results: Result) -> None:
    """Shortens the names in a table of these results, and the same names in its notes."""
    table.rows, short = _with_short_names(table.columns, table.rows, names_in(*results))
    for name in sorted(short, key=len, reverse=True):
        if len(name) > _LONG_IN_A_NOTE:
            table.notes = [note.replace(name, short[name]) for note in table.notes]
            table.recording_notes = [n.replace(name, short[name]) for n in table.recording_notes]


def _with_short_names(
    columns: list[Column], rows: list[Row], others: Iterable[str]
) -> tuple[list[Row], dict[str, str]]:
    """Returns the changed rows, and the short name of each name in them."""
    keys = [c.key for c in columns if c.title in _TITLES or c.key == _FIRST_OF_SEVERAL]
    copies, cells = [dict(row) for row in rows], []
    for row in copies:
        for key in keys:
            if parts := _NAME_AND_COUNT.fullmatch(row.get(key) or ""):
                cells.append((row, key, parts[1], parts[2]))
    short = shortened((name for _, _, name, _ in cells), others)
    for row, key, name, count in cells:
        if name:
            row[key] = short[name] + count
    return copies, short
