"""What the page may ask, and the JSON that a table becomes."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from cardprof.analysis.select.keys import KEYS
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Row, Table
from cardprof.common.errors import CardprofError


class Question(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    # The selection, as on the command line.
    filters: dict[str, list[str]] = {}
    time_ns: tuple[Annotated[float, Meta(ge=0)], float] | None = None
    event: str | None = None
    inline: bool = False
    # What only some tables heed.
    group_by: Annotated[tuple[str, ...], Meta(min_length=1)] = ("function",)
    least: Annotated[float, Meta(ge=0, le=1)] = 0.001  # The share of a tree's smallest branch.
    pixels: Annotated[int, Meta(ge=1, le=8192)] = 1600
    function: str = ""
    module: str = ""
    where: str = ""
    build: Annotated[int, Meta(ge=1)] = 1
    totals: bool = True
    exact: bool = False
    absolute: bool = False
    directory: str = ""
    # Which rows of a long table to send.
    find: str = ""
    sort: str = ""
    ascending: bool = False
    top: Annotated[int, Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if unknown := [key for key in (*self.filters, *self.group_by) if key not in KEYS]:
            raise CardprofError(f"{unknown[0]!r} is not one of {', '.join(KEYS)}")
        if "\0" in self.directory:
            raise CardprofError("a folder's name cannot hold a null character")
        if self.time_ns and self.time_ns[0] >= self.time_ns[1]:
            raise CardprofError("a time range must begin before it ends")

    @property
    def selection(self) -> Selection:
        patterns = {key: values for key, values in self.filters.items() if values}
        return Selection(patterns, self.time_ns, self.event, self.inline)


def _order(value: Any) -> tuple[int, Any]:
    if isinstance(value, int | float):
        return 1, value
    return (0, 0) if value is None else (2, str(value).casefold())


def _has(row: Row, text: str) -> bool:
    return any(isinstance(value, str) and text in value.casefold() for value in row.values())


def paged(table: Table, question: Question) -> Row:
    rows = table.rows
    if text := question.find.casefold():
        rows = [row for row in rows if _has(row, text)]
    if key := question.sort:
        rows = sorted(rows, key=lambda row: _order(row.get(key)), reverse=not question.ascending)
    return {
        "columns": [{"key": c.key, "title": c.title, "unit": c.unit.name} for c in table.columns],
        "rows": rows[: question.top or None],
        "row_count": len(rows),
        "notes": table.notes,
    }
