"""The tables that the methods of `Result` return."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cardprof.analysis import table
from cardprof.common.errors import CardprofError
from cardprof.formats import text_table
from cardprof.formats.short_table import short_rows

if TYPE_CHECKING:
    import pandas


class Table:
    """The `rows` and `notes` of a command, as in its JSON. Printing it gives an aligned grid."""

    def __init__(self, source: table.Table) -> None:
        self.rows: list[dict[str, Any]] = source.rows
        self.notes: list[str] = source.notes
        self._columns, self._recording_notes = source.columns, source.recording_notes

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        shown = self.rows[: text_table.DEFAULT_ROWS]
        text = text_table.grid(self._columns, short_rows(self._columns, shown))
        if left := len(self.rows) - len(shown):
            text += f"... and {left:,} more in .rows\n"
        notes = text_table.in_paragraphs(self.notes, self._recording_notes)
        return (text + text_table.note_lines(notes, after_rows=bool(shown))).rstrip("\n")

    def to_pandas(self) -> "pandas.DataFrame":
        """Returns a DataFrame with a column for each key. The notes are in `attrs["notes"]`."""
        try:
            import pandas
        except ImportError:
            raise CardprofError("this needs pandas: pip install 'cardprof[pandas]'") from None
        frame = pandas.DataFrame(self.rows, columns=text_table.keys_of(self._columns, self.rows))
        frame.attrs["notes"] = self.notes
        return frame


class FailedTable(CardprofError):
    """Raised where the command would print `table` and then fail.

    That happens when a rule of the advice crashes, or when `fail_above` is exceeded.
    """

    def __init__(self, message: str, table: Table | None = None) -> None:
        super().__init__(message)
        self.table = table
