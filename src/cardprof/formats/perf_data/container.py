"""Gets the records out of a perf.data, whatever its form, in blocks of whole records."""

import math
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import zstandard

from cardprof.common.errors import CardprofError, DamagedFile
from cardprof.common.perf_records import RECORD_HEAD
from cardprof.formats.perf_data.metadata import Metadata
from cardprof.formats.perf_data.rewriter import list_records
from cardprof.results.index.indexer import MAX_EVENTS

HEADER_FILE = "data"  # In the folder form.
_MAGIC = b"PERFILE2"
_PIPE_HEADER_BYTES = 16
_BLOCK_BYTES = 1 << 20
_MAX_SECTION_BYTES = 256 << 20
HARDWARE_TRACE = 71
_PAYLOAD_SIZES = {
    66: "<I",
    HARDWARE_TRACE: "<Q",
}  # Tracing data and AUX traces follow their record.
_COMPRESSED, _COMPRESSED_WITH_SIZE = 81, 83
_ZSTD_STEP = 512  # zstd can expand this to 16 MiB at most.


class Block(NamedTuple):
    """A run of whole records."""

    data: memoryview
    others: list[bytes]  # Its records, less samples, deferred chains and context switches.


class _Splitter:
    """Cuts a stream of bytes into blocks. `rest` is the start of a record that is not whole yet."""

    def __init__(self) -> None:
        self.rest = b""
        self._skip = 0

    def blocks(self, data: bytes) -> Iterator[Block]:
        self.rest += data
        while True:
            skipped = min(self._skip, len(self.rest))
            data, self._skip = self.rest[skipped:], self._skip - skipped
            whole, others = list_records(data)
            self.rest = data[whole:]
            if whole:
                yield Block(memoryview(data)[:whole], others)
            if len(self.rest) < 16:
                return
            kind, _, size = RECORD_HEAD.unpack_from(self.rest)
            if size < RECORD_HEAD.size:
                raise DamagedFile("a record has an impossible size")
            if kind not in _PAYLOAD_SIZES:
                return
            yield Block(memoryview(b""), [self.rest[:16]])
            self._skip = size + struct.unpack_from(_PAYLOAD_SIZES[kind], self.rest, 8)[0]


class Container:
    """An open perf.data. What its header says goes into `metadata` at once."""

    def __init__(self, file: BinaryIO, name: str, metadata: Metadata) -> None:
        """`name` is the file's path, if it has one."""
        self._file = file
        self._parts: list[Path] = []
        self.lacks_parts = False  # It says that it is in the folder form, but has no parts.
        self._bytes_left = math.inf
        self._damage = ""
        head = file.read(_PIPE_HEADER_BYTES)
        if head[:8] == _MAGIC[::-1]:
            raise CardprofError(f"{name} is from a big-endian machine, which is not supported")
        if head[:8] != _MAGIC or len(head) < _PIPE_HEADER_BYTES:
            raise CardprofError(f"{name} is not a perf.data file; `perf record` makes one")
        if head[8:] == _PIPE_HEADER_BYTES.to_bytes(8, "little"):
            return
        if not file.seekable():
            raise CardprofError(
                f"{name} is in perf's file form, which cannot be piped; give its path"
            )
        try:
            self._read_header(metadata)
        except (struct.error, DamagedFile):
            raise CardprofError(f"the header of {name} is truncated or damaged") from None
        # `perf inject` joins the parts into one file, but leaves this mark on it.
        self.lacks_parts = metadata.is_directory_form
        if metadata.is_directory_form and Path(name).name == HEADER_FILE:
            self._find_parts(Path(name).parent)

    def _find_parts(self, folder: Path) -> None:
        matches = (re.fullmatch(r"data\.([0-9]+)", path.name) for path in folder.iterdir())
        by_number = {int(match[1]): folder / match[0] for match in matches if match}
        self._parts = [path for _, path in sorted(by_number.items()) if path.is_file()]
        self.lacks_parts = not self._parts
        missing = next((n for n in range(len(by_number)) if n not in by_number), None)
        if missing is not None:
            self._damage = f"its part data.{missing} is missing"

    def _section(self, offset: int, size: int) -> bytes:
        if size > _MAX_SECTION_BYTES or offset + size > os.fstat(self._file.fileno()).st_size:
            raise DamagedFile("it is truncated")
        return os.pread(self._file.fileno(), size, offset)

    def _read_header(self, metadata: Metadata) -> None:
        """Reads the file form's events and features, and moves to the start of its records."""
        entry_size, *table, start, size, features = struct.unpack(
            "<5Q16x32s", self._section(16, 88)
        )
        entries = self._section(*table)
        if entry_size < 80 or len(entries) > MAX_EVENTS * entry_size or start >= 1 << 62:
            raise DamagedFile("its events are damaged")
        for end in range(entry_size, len(entries) + 1, entry_size):
            ids = self._section(*struct.unpack_from("<QQ", entries, end - 16))
            metadata.add_event(entries[end - entry_size : end - 16], ids)
        self._file.seek(start)
        if not size:
            self._damage = "perf did not finish writing it"
            return
        self._bytes_left = size
        present = (n for n in range(256) if int.from_bytes(features, "little") >> n & 1)
        for place, feature in enumerate(present):
            try:
                where = struct.unpack("<QQ", self._section(start + size + 16 * place, 16))
                metadata.add_feature(feature, self._section(*where))
            except DamagedFile as error:
                self._damage = str(error)

    def blocks(self) -> Iterator[Block]:
        """Yields all records, with compressed ones expanded.

        If a file is cut short or damaged, it raises DamagedFile after the last whole record of all.
        """
        try:
            yield from _blocks_in(self._file, self._bytes_left)
        except DamagedFile as error:
            self._damage = self._damage or str(error)
        for part in self._parts:
            try:
                with part.open("rb") as file:
                    yield from _blocks_in(file, math.inf)
            except DamagedFile as error:
                self._damage = self._damage or f"in its part {part.name}, {error}"
        if self._damage:
            raise DamagedFile(self._damage)


def _blocks_in(file: BinaryIO, bytes_left: float) -> Iterator[Block]:
    """Yields the records in the file's next bytes. Those that are compressed form one stream."""
    outer, inner = _Splitter(), _Splitter()
    expander = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
    while data := file.read(int(min(_BLOCK_BYTES, bytes_left))):
        bytes_left -= len(data)
        for block in outer.blocks(data):
            # First, because a pipe describes its events in records that are not compressed.
            yield block
            pieces, size = [], 0
            for packed in map(_compressed_part, block.others):
                for at in range(0, len(packed), _ZSTD_STEP):
                    try:
                        pieces.append(expander.decompress(packed[at : at + _ZSTD_STEP]))
                    except zstandard.ZstdError as error:
                        yield from inner.blocks(b"".join(pieces))
                        raise DamagedFile("its compressed records are damaged") from error
                    if (size := size + len(pieces[-1])) >= _BLOCK_BYTES:
                        yield from inner.blocks(b"".join(pieces))
                        pieces, size = [], 0
            yield from inner.blocks(b"".join(pieces))
    if outer.rest or inner.rest:
        raise DamagedFile("it is truncated")


def _compressed_part(record: bytes) -> bytes:
    """Returns the zstd data of a compressed record, and nothing for any other record."""
    kind = RECORD_HEAD.unpack_from(record)[0]
    if kind == _COMPRESSED_WITH_SIZE:
        return record[16 : 16 + int.from_bytes(record[8:16], "little")]
    return record[8:] if kind == _COMPRESSED else b""
