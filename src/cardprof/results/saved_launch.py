"""Reads the launch that `record --save-launch` kept in a result's raw data."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from cardprof.common import saved_launch
from cardprof.common.errors import CardprofError
from cardprof.common.saved_launch import Kind, Part
from cardprof.results import raw
from cardprof.results.folder import ResultFolder

_LARGEST_TEXT = 64 << 20
_STEP_BYTES = 16 << 20


class SavedLaunch:
    """The launch's parts, in a temporary file. Nothing in them is trusted."""

    def __init__(self, file: int) -> None:
        self._file = file
        size = os.fstat(file).st_size
        self.parts = list(saved_launch.parts(lambda *where: os.pread(file, *where), size))

    def of_kind(self, kind: Kind) -> list[Part]:
        return [part for part in self.parts if part.kind == kind]

    def content(self, part: Part) -> bytes:
        return os.pread(self._file, min(part.size, _LARGEST_TEXT), part.start)

    def only(self, kind: Kind) -> bytes:
        """Returns the content of the one part of a kind, which is empty if there is none."""
        return next(map(self.content, self.of_kind(kind)), b"")

    def words(self, part: Part, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.content(part)[: 8 * count].ljust(8 * count, b"\0"))

    def pieces(self, part: Part) -> Iterator[bytes]:
        """Yields a buffer's content, which may be large."""
        for at in range(0, part.size, _STEP_BYTES):
            yield os.pread(self._file, min(_STEP_BYTES, part.size - at), part.start + at)


@contextmanager
def opened(folder: ResultFolder, scratch: Path) -> Iterator[SavedLaunch]:
    """Gives the saved launch of the first card that has one."""
    name, was_asked = folder.archive or folder.path, False
    for path in map(folder.raw, range(len(folder.manifest.cards))):
        if not (path.exists() and raw.header_of(path).save_launch):
            continue
        was_asked = True
        with TemporaryFile(dir=scratch) as file:
            for record in raw.records_with(path, b""):
                if file.tell() < saved_launch.MOST_BYTES:
                    file.write(record.saved_launch)
            file.flush()
            if (launch := SavedLaunch(file.fileno())).of_kind(Kind.SIZES):
                yield launch
                return
    if not was_asked:
        raise CardprofError(f"{name} has no saved launch; record with --save-launch KERNEL")
    if folder.archive:
        raise CardprofError(f"{name} has no saved launch; export it again with --with-buffers")
    raise CardprofError(f"{name} has no saved launch; `cardprof info` says why")
