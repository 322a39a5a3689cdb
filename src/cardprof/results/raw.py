"""One card's raw data: appending to it, which nothing else ever does, and reading it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from google.protobuf.message import DecodeError

from cardprof.common import chunks
from cardprof.common.errors import DamagedFile
from cardprof.common.private import FILE_MODE
from cardprof.common.runtimes.added import added_by_cardprof, without_echo
from cardprof.proto.raw_pb2 import Chunk, Header, Record, Records

_FRAME_HEADER_BYTES = 12


class RawWriter:
    """Appends chunks to a raw file. It carries on after the last whole chunk that is there."""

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
        """Appends `count` framed chunks. If that fails, none of them stays."""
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
        """Gives one chunk the next number, and appends it."""
        chunk.number = self.next_number
        self.append(chunks.frame(chunk), 1)

    def sync(self) -> None:
        """Makes the file durable. If that fails, what came since the last sync is taken back."""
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


def records_with(path: Path, word: bytes) -> Iterator[Record]:
    """Yields the records of each chunk that holds these bytes, as far as the data is whole."""
    with suppress(DamagedFile, DecodeError), path.open("rb") as file:
        for chunk, _ in chunks.read_frames(file):
            if chunk.source == Chunk.RECORDS and word in (payload := chunks.unpack(chunk)):
                yield from Records.FromString(payload).records


def header_of(path: Path) -> Header:
    """Returns the header, or an empty one if the data has none."""
    with suppress(DamagedFile, DecodeError), path.open("rb") as file:
        for chunk, _ in chunks.read_frames(file):
            if chunk.source != Chunk.RECORDS:
                break  # The header comes before any samples.
            records = Records.FromString(chunks.unpack(chunk)).records
            for header in (r.header for r in records if r.HasField("header")):
                return header
    return Header()


def variables_with_users_part(header: Header) -> list[bytes]:
    """Returns each NAME=VALUE of the header that holds more than what cardprof added.

    Older agents stored the whole of JAVA_TOOL_OPTIONS and the like, with any password in them.
    """
    return [whole for whole in header.variables if added_by_cardprof(whole) != whole]


def copy_without_users_part(
    path: Path, variables: list[bytes], target: IO[bytes], with_buffers: bool
) -> None:
    """Copies raw data, leaving the user's part of these variables out of its header and output.

    A saved launch is left out too, unless `with_buffers`.
    """
    copied_bytes = 0
    with path.open("rb") as file:
        with suppress(DamagedFile, DecodeError):
            for chunk, frame in chunks.read_frames(file):
                if chunk.source == Chunk.RECORDS:
                    target.write(_frame_without_users_part(chunk, variables, with_buffers))
                else:
                    target.write(frame)
                copied_bytes += len(frame)
        file.seek(copied_bytes)
        if with_buffers:  # Damaged data stays as it is, so that readers still report it.
            shutil.copyfileobj(file, target)
        else:  # It may hide a saved launch, so just enough of it stays to be reported.
            target.write(file.read(_FRAME_HEADER_BYTES))


def _frame_without_users_part(chunk: Chunk, variables: list[bytes], with_buffers: bool) -> bytes:
    records = Records.FromString(chunks.unpack(chunk))
    for record in records.records:
        if record.HasField("header"):
            record.header.variables[:] = list(map(added_by_cardprof, record.header.variables))
        elif record.HasField("output"):
            record.output.data = without_echo(record.output.data, variables)
        elif record.HasField("saved_launch") and not with_buffers:
            record.saved_launch = b""
    packed = chunks.pack(Chunk.RECORDS, records.SerializeToString())
    chunk.size, chunk.zstd_payload = packed.size, packed.zstd_payload
    return chunks.frame(chunk)


def records_of(chunk: Chunk) -> Records:
    """Returns the content of a chunk whose source is RECORDS."""
    try:
        return Records.FromString(chunks.unpack(chunk))
    except DecodeError as error:
        raise DamagedFile(f"chunk {chunk.number} does not parse") from error


def chunks_between(path: Path, start: int, end: int) -> Iterator[tuple[Chunk, int]]:
    """Yields each chunk in that part of a raw file, and where it ends."""
    if start < end:
        with path.open("rb") as file:
            file.seek(start)
            for chunk, frame in chunks.read_frames(file):
                start += len(frame)
                yield chunk, start
                if start >= end:
                    return
