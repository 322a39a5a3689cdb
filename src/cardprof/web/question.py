"""What the page may ask, and the JSON that a table becomes.

A question is one JSON object. It has the selection, which rows to send, and the options of the
table's request under their own names.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from cardprof.analysis.select.keys import KEYS
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Row, Table
from cardprof.common.errors import UsageError


class PageSelection(Struct, frozen=True, omit_defaults=True):
    """The selection that the page sends with every question."""

    filters: dict[str, list[str]] = {}
    time_ns: tuple[Annotated[float, Meta(ge=0)], float] | None = None
    event: str | None = None
    inline: bool = False

    def __post_init__(self) -> None:
        if unknown := [key for key in self.filters if key not in KEYS]:
            raise ValueError(f"{unknown[0]!r} is not one of {', '.join(KEYS)}")
        if self.time_ns and self.time_ns[0] >= self.time_ns[1]:
            raise ValueError("a time range must begin before it ends")

    @property
    def selection(self) -> Selection:
        patterns = {key: values for key, values in self.filters.items() if values}
        return Selection(patterns, self.time_ns, self.event, self.inline)


class Paging(Struct, frozen=True):
    """Which rows of a long table to send."""

    find: str = ""
    order_by: str = ""
    ascending: bool = False
    top: Annotated[int, Meta(ge=0)] = 0  # How many. 0 means all.
    first: Annotated[int, Meta(ge=0)] = 0


def split(question: dict[str, Any]) -> tuple[Selection, Paging, dict[str, Any]]:
    """Returns a question's selection, its paging, and the options that are left."""
    try:
        selection = msgspec.convert(question, PageSelection).selection
        paging = msgspec.convert(question, Paging)
    except msgspec.ValidationError as error:  # A link that was edited by hand leads here.
        raise UsageError(f"the address is not understood: {error}") from None
    shared = (*PageSelection.__struct_fields__, *Paging.__struct_fields__)
    return selection, paging, {key: value for key, value in question.items() if key not in shared}


def _sort_key(value: Any) -> tuple[int, Any]:
    if isinstance(value, int | float):
        return 1, value
    return (0, 0) if value is None else (2, str(value).casefold())


def _has(row: Row, text: str) -> bool:
    return any(isinstance(value, str) and text in value.casefold() for value in row.values())


def paged(table: Table, paging: Paging) -> Row:
    """Returns a table as the page gets it, with only the rows that `paging` asks for."""
    rows = table.rows
    if text := paging.find.casefold():
        rows = [row for row in rows if _has(row, text)]
    if key := paging.order_by:
        rows = sorted(rows, key=lambda row: _sort_key(row.get(key)), reverse=not paging.ascending)
    return {
        "columns": [{"key": c.key, "title": c.title, "unit": c.unit.name} for c in table.columns],
        "rows": rows[paging.first :][: paging.top or None],
        "row_count": len(rows) + table.rows_left_out,
        "notes": table.notes,
        "recording_notes": table.recording_notes,
        "failures": table.failures,
    }
