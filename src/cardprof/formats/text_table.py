"""A table as aligned text, for the command line and for `print` in Python."""

import sys
from collections import Counter

from cardprof.analysis.table import Column, Row, Unit, percent
from cardprof.common.text import printable, spelt_bytes

DEFAULT_ROWS = 30
_MAX_INNER_WIDTH = _BAR_WIDTH = 40
# By a name's key: the key of what tells its namesakes apart, which is shown after it.
_QUALIFIERS = {"function": "where", "kernel": "variant", "name": "variant"}


def grid(columns: list[Column], rows: list[Row], width: int | None = None) -> str:
    """Returns a line of titles and a line for each row. Functions are cut to fit `width`."""
    if not rows:
        return ""
    columns = [column for column in columns if column.key not in _QUALIFIERS.values()]
    indented = next((c for c in columns if c.key == "function"), columns[-1])
    lines = [[printable(column.title) for column in columns]]
    for row in rows:
        indent = "  " * row.get("depth", 0)
        lines.append([indent + _cell(c, row) if c is indented else _cell(c, row) for c in columns])
    widths = [max(len(line[n]) for line in lines) for n in range(len(columns))]
    limit = width if width and indented.key == "function" else sys.maxsize
    whole = []
    for line in lines:
        cells = zip(line, columns, widths, strict=True)
        joined = "  ".join(
            t.ljust(min(w, _MAX_INNER_WIDTH)) if c.unit in (Unit.TEXT, Unit.BAR) else t.rjust(w)
            for t, c, w in cells
        ).rstrip()
        whole.append(joined)
    names = [line[columns.index(indented)].strip() for line in lines]
    return "".join(line + "\n" for line in _cut(whole, names, limit))


def _cut(lines: list[str], names: list[str], limit: int) -> list[str]:
    """Cuts lines to `limit`, except where what is left of a line's name also starts another."""
    cut = []
    starts: dict[int, Counter[str]] = {}  # By length: how many names start each way.
    for line, name in zip(lines, names, strict=True):
        if len(line) > limit:
            left = max(limit - 3 - line.rfind(name), 0)
            if left not in starts:
                starts[left] = Counter(each[:left] for each in set(names))
            if left >= len(name) or starts[left][name[:left]] == 1:
                line = line[: limit - 3] + "..."
        cut.append(line)
    return cut


def in_paragraphs(notes: list[str], recording_notes: list[str]) -> list[str]:
    """Returns the notes about a table, an empty line, and the notes about the whole recording."""
    about_table = [note for note in notes if note not in recording_notes]
    if about_table and recording_notes:
        return [*about_table, "", *recording_notes]
    return about_table or list(recording_notes)


def note_lines(notes: list[str], after_rows: bool = False) -> str:
    """Returns a line for each note, after an empty line if rows come before them."""
    lines = "".join(printable(note) + "\n" for note in notes)
    return "\n" + lines if after_rows and notes else lines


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
        has_decimals = abs(value) < 1000 and not isinstance(value, int)
        return f"{value:,.2f}" if has_decimals else f"{value:,.0f}"
    if column.unit == Unit.COUNT:
        return f"{round(value):,}"
    if column.unit == Unit.ADDRESS:
        return f"{value:#x}"
    if column.unit == Unit.FLAG:
        return "yes" if value else ""
    if column.unit == Unit.MOMENT:
        return f"{value / 1e9:.6f} s"
    if column.unit == Unit.BYTES:
        return spelt_bytes(value)
    if column.unit == Unit.BYTES_A_SECOND:
        return f"{value / 1e9:,.2f} GB/s" if value >= 10**8 else f"{value / 1e6:.2f} MB/s"
    if column.unit == Unit.NANOSECONDS:
        return _duration(value)
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    where = row.get(_QUALIFIERS.get(column.key, ""))
    return printable(f"{value} [{where}]" if where else str(value))


def _duration(ns: float) -> str:
    if abs(ns) >= 10**9:
        return f"{ns / 10**9:.2f} s"
    if abs(ns) >= 10**6:
        return f"{ns / 10**6:.2f} ms"
    return f"{ns / 10**3:.2f} us"


def keys_of(columns: list[Column], rows: list[Row]) -> list[str]:
    """Returns every key of the rows, or without rows, those of the columns."""
    keys = [key for row in rows for key in row] or [column.key for column in columns]
    return list(dict.fromkeys(keys))
