"""A table that is being written: a file for each column, of which only parts are ever in memory."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from cardprof.results.index.seal import Checksums
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.tables import Columns

_BLOCK_ROWS = 1 << 18


class ColumnFiles:
    """A column's file is `prefix`, a dot and its name. `schema` has the columns' types."""

    def __init__(self, prefix: Path, schema: Mapping[str, str], checksums: Checksums) -> None:
        self.size = 0
        self._prefix, self._schema, self._checksums = prefix, schema, checksums
        self._written: dict[str, Path] = {}

    def append(self, table: Columns) -> slice:
        """Adds rows, and returns where they are. A column that they lack must be added later."""
        for name in self._schema.keys() & table.keys():
            self.append_to(name, table[name])
        self.size += len(table["start"])
        return slice(self.size - len(table["start"]), self.size)

    def append_to(self, name: str, column: Array) -> None:
        path = self._written.setdefault(name, Path(f"{self._prefix}.{name}"))
        self._checksums.append(path, np.ascontiguousarray(column, self._schema[name]).data)

    def absorb(self, other: "ColumnFiles") -> None:
        """Appends another table's rows, and deletes its files."""
        for rows in other.blocks():
            self.append(other.part(other._written, rows))
        for path in other._written.values():
            path.unlink()

    def remove(self, name: str) -> None:
        """Deletes a column, if the table has it."""
        if path := self._written.pop(name, None):
            path.unlink()

    def blocks(self) -> Iterator[slice]:
        """Yields all rows, a few at a time."""
        for first in range(0, self.size, _BLOCK_ROWS):
            yield slice(first, min(first + _BLOCK_ROWS, self.size))

    def read(self, rows: slice, name: str) -> Array:
        kind, count = np.dtype(self._schema[name]), rows.stop - rows.start
        return np.fromfile(self._written[name], kind, count, offset=rows.start * kind.itemsize)

    def part(self, names: Iterable[str], rows: slice) -> Columns:
        """Returns these rows of those of the columns that the table has."""
        return {name: self.read(rows, name) for name in names if name in self._written}

    def overwrite(self, rows: slice, name: str, column: Array) -> None:
        self._checksums.forget(self._written[name])
        with self._written[name].open("r+b") as file:
            file.seek(rows.start * column.itemsize)
            file.write(column.data)
