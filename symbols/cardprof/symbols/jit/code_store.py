"""Keeps the code and line tables of loads on disk: a JIT makes far more than anyone looks at."""

import os
from pathlib import Path

from msgspec.structs import replace

from cardprof.common.errors import DamagedFile
from cardprof.symbols.model import CodeLoad
from cardprof.symbols.search.store import ResultFiles

_BUFFERED_BYTES = 1 << 20


def _path(result_files: ResultFiles) -> Path:
    return result_files.folder / "loads"


class CodeStore:
    """Appends to the index's file of code. `flush` must follow the last `put`."""

    def __init__(self, result_files: ResultFiles) -> None:
        self._path = _path(result_files)
        self._parts: list[bytes] = []
        self._size = self._written = 0

    def put(self, load: CodeLoad) -> None:
        """Moves the load's code and lines into the store, and notes in the load where they are."""
        if load.code or load.jitdump_lines:
            load.stored_at = self._size, len(load.code), len(load.jitdump_lines)
            self._size += len(load.code) + len(load.jitdump_lines)
            self._parts += load.code, load.jitdump_lines
            load.code = load.jitdump_lines = b""
            if self._size - self._written >= _BUFFERED_BYTES:
                self.flush()

    def flush(self) -> None:
        if self._parts:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab", buffering=_BUFFERED_BYTES) as file:
                file.writelines(self._parts)
            self._parts, self._written = [], self._size


def whole(load: CodeLoad, result_files: ResultFiles) -> CodeLoad:
    """Returns the load with the code and lines that were moved into the store."""
    if not load.stored_at:
        return load
    start, code_size, lines_size = load.stored_at
    with _path(result_files).open("rb") as file:
        if min(load.stored_at) < 0 or sum(load.stored_at) > os.fstat(file.fileno()).st_size:
            raise DamagedFile("the index is cut short; delete the result's index folder")
        file.seek(start)
        return replace(load, code=file.read(code_size), jitdump_lines=file.read(lines_size))
