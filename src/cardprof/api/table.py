"""A table, as Python gets it."""

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cardprof.analysis import table
from cardprof.cli.render import printing
from cardprof.common.errors import CardprofError

if TYPE_CHECKING:
    import pandas


class Table:
    """`rows` and `notes` are those of the command's JSON. Printing it gives the command's text."""

    def __init__(self, source: table.Table) -> None:
        self.rows: list[dict[str, Any]] = source.rows
        self.notes: list[str] = source.notes
        self._source = source

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        out, shown = io.StringIO(), self.rows[: printing.DEFAULT_TEXT_ROWS]
        printing.print_table(self._source.columns, shown, out)
        if left := len(self.rows) - len(shown):
            print(f"... and {left:,} more in .rows", file=out)
        printing.print_notes(self.notes, out, after_rows=bool(shown))
        return out.getvalue().rstrip("\n")

    def to_pandas(self) -> "pandas.DataFrame":
        """A column for each key. The notes are in `attrs["notes"]`."""
        try:
            import pandas
        except ImportError:
            raise CardprofError("this needs pandas: pip install 'cardprof[pandas]'") from None
        frame = pandas.DataFrame(
            self.rows, columns=printing.keys_of(self._source.columns, self.rows)
        )
        frame.attrs["notes"] = self.notes
        return frame
