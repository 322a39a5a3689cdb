"""One card's raw data: appending to it, which nothing else ever does, and reading it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cardprof.common import chunks
from cardprof.common.errors import DamagedFile
from cardprof.common.private import FILE_MODE
from cardprof.proto.raw_pb2 import Chunk


class RawWriter:
    """Carries on after the last whole chunk of whatever is there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.next_number = self.size = 0
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT, FILE_MODE)
        with suppress(DamagedFile), path.open("rb") as file:
            for _, frame in chunks.read_frames(file):
                self.next_number += 1
                self.size += len(frame)
        os.ftruncate(self._file, self.size)
        if self.size:  # An earlier daemon may have died before it could sync.
            os.fdatasync(self._file)
        self._synced = self.next_number, self.size

    def append(self, frames: bytes, count: int) -> None:
        """All or nothing."""
        try:
            done = 0
            while done < len(frames):
                done += os.pwrite(self._file, frames[done:], self.size + done)
        except OSError:
            os.ftruncate(self._file, self.size)
            raise
        self.size += len(frames)
        self.next_number += count

    def add(self, chunk: Chunk) -> None:
        chunk.number = self.next_number
        self.append(chunks.frame(chunk), 1)

    def sync(self) -> None:
        """If it fails, what came since the last sync is taken back."""
        try:
            if self._synced != (self.next_number, self.size):
                os.fdatasync(self._file)
        except OSError:
            self.next_number, self.size = self._synced
            os.ftruncate(self._file, self.size)
            raise
        self._synced = self.next_number, self.size

    def close(self) -> None:
        os.close(self._file)


def chunks_between(path: Path, start: int, end: int) -> Iterator[tuple[Chunk, int]]:
    """Each chunk in that part of a raw file, and where it ends."""
    if start < end:
        with path.open("rb") as file:
            file.seek(start)
            for chunk, frame in chunks.read_frames(file):
                start += len(frame)
                yield chunk, start
                if start >= end:
                    return
