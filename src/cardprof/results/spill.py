"""Tables that are put aside: in memory if they are small, and else in a nameless file."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cardprof.results.trace.tables import Columns

_MOST_BYTES_IN_MEMORY = 16 << 20
_ROOM_BYTES = 1 << 30


class Spilt(NamedTuple):
    """Where one table is."""

    size: int
    columns: dict[str, tuple[int, np.dtype[Any]]]  # Each one's offset and type.


class Spill:
    """The file is in `folder` if that is writable and has room, because /tmp may be memory too."""

    def __init__(self, folder: Path | None = None) -> None:
        place = None
        if folder and os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > _ROOM_BYTES:
            place = str(folder)
        self._file = tempfile.SpooledTemporaryFile(  # noqa: SIM115
            _MOST_BYTES_IN_MEMORY, prefix=".spill-", dir=place
        )
        weakref.finalize(self, self._file.close)

    def add(self, table: Columns) -> Spilt:
        columns = {}
        for name, column in table.items():
            columns[name] = self._file.seek(0, os.SEEK_END), column.dtype
            self._file.write(np.ascontiguousarray(column).data)
        return Spilt(len(next(iter(table.values()))), columns)

    def read(
        self, spilt: Spilt, rows: slice = slice(None), names: Iterable[str] | None = None
    ) -> Columns:
        """Returns some neighbouring rows of a table."""
        first, end, _ = rows.indices(spilt.size)
        table = {}
        for name in names or spilt.columns:
            offset, kind = spilt.columns[name]
            table[name] = np.empty(end - first, kind)
            self._file.seek(offset + first * kind.itemsize)
            self._file.readinto(table[name].view(np.uint8).data)
        return table
