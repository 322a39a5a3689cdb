"""Tells which build an ELF file is, from a few small reads.

pyelftools would cost the agent megabytes, and a search directory milliseconds for each file.
"""

import os
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cardprof.common.errors import DamagedFile

ReadAt = Callable[[int, int], bytes]  # (size, offset), as in os.pread

ELF_MAGIC = b"\x7fELF"
HASH_PREFIX = "sha256:"
VALID_IDENTITY = re.compile(r"(sha256:)?[0-9a-f]{2,128}")
PT_LOAD, PT_DYNAMIC, PT_NOTE = 1, 2, 4

_PF_X = 1
_SHT_NOTE = 7
_NT_GNU_BUILD_ID = 3
_MAX_NOTE_BYTES = 1 << 16


class Segment(NamedTuple):
    """A program header."""

    type: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    executable: bool


class Section(NamedTuple):
    """A section header."""

    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class ElfHeaders:
    """An ELF file's header, and its tables of segments and sections, which are read on demand."""

    def __init__(self, read: ReadAt) -> None:
        self._read = read
        head = read(64, 0)
        if len(head) < 64 or head[:4] != ELF_MAGIC or not {head[4], head[5]} <= {1, 2}:
            raise DamagedFile("it is not an ELF file")
        self.wide = head[4] == 2
        self.order = "<" if head[5] == 1 else ">"
        layout = "HH12xQQ6xHHHHH" if self.wide else "HH8xII6xHHHHH"
        fields: tuple[int, ...] = struct.unpack_from(self.order + layout, head, 16)
        self.type, self.machine, self._segments_at, self._sections_at = fields[:4]
        _, self._segment_count, _, self._section_count, self._names_section = fields[4:]

    @classmethod
    def of(cls, descriptor: int) -> "ElfHeaders":
        return cls(lambda size, offset: os.pread(descriptor, size, offset))

    def segments(self) -> list[Segment]:
        if self.wide:
            rows = self._table("IIQQ8xQQ8x", self._segments_at, self._segment_count)
            return [_segment(kind, flags, *place) for kind, flags, *place in rows]
        rows = self._table("III4xIII4x", self._segments_at, self._segment_count)
        return [_segment(kind, flags, *place) for kind, *place, flags in rows]

    def sections(self) -> list[Section]:
        if not self._sections_at:
            return []
        layout = "IIQQQQIIQQ" if self.wide else "10I"
        # With more sections than the header's field can count, the first holds their number.
        count = self._section_count or next(self._table(layout, self._sections_at, 1))[5]
        return [Section(*row) for row in self._table(layout, self._sections_at, count)]

    def names_section(self, sections: list[Section]) -> int:
        """Returns the number of the section that holds the sections' names."""
        return sections[0].link if self._names_section == 0xFFFF else self._names_section

    def build_id(self) -> str:
        """Returns the build id in hex, or "" if none. Like Linux, it keeps 20 bytes at most."""
        for offset, size in self._notes():
            if found := build_id_in_notes(self._part(offset, size), self.order):
                return found
        return ""

    def _notes(self) -> Iterator[tuple[int, int]]:
        """Yields the offset and size of each run of notes."""
        yield from ((s.offset, s.file_size) for s in self.segments() if s.type == PT_NOTE)
        # Objects have no segments, and a debug file's may point nowhere.
        yield from ((s.offset, s.size) for s in self.sections() if s.type == _SHT_NOTE)

    def _part(self, offset: int, size: int) -> bytes:
        return self._read(min(size, _MAX_NOTE_BYTES), offset) if offset < 1 << 62 else b""

    def _table(self, layout: str, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        row = struct.Struct(self.order + layout)
        data = self._read(row.size * count, offset) if offset < 1 << 62 and count < 1 << 20 else b""
        if len(data) < row.size * count:
            raise DamagedFile("its headers lie beyond its end")
        return row.iter_unpack(data)


def _segment(kind: int, flags: int, *place: int) -> Segment:
    offset, address, file_size, memory_size = place
    return Segment(kind, offset, address, file_size, memory_size, bool(flags & _PF_X))


def build_id_in_notes(notes: bytes, order: str = "<") -> str:
    """Returns the build id that some ELF notes hold, in hex. It is empty if they hold none."""
    at = 0
    while at + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from(order + "III", notes, at)
        body = at + 12 + (name_size + 3 & ~3)
        if kind == _NT_GNU_BUILD_ID and notes[at + 12 : at + 12 + name_size] == b"GNU\0":
            return notes[body : body + min(size, 20)].hex()
        at = body + (size + 3 & ~3)
    return ""


def content_hash(descriptor: int) -> str:
    """Returns the identity of a file that has no build id."""
    import hashlib  # OpenSSL adds megabytes to the agent, and most files have a build id.

    digest, offset = hashlib.sha256(), 0
    while block := os.pread(descriptor, 1 << 18, offset):
        digest.update(block)
        offset += len(block)
    return HASH_PREFIX + digest.hexdigest()


def identity_of(descriptor: int) -> str:
    """Returns the file's build id, or else its hash. Raises DamagedFile unless it is an ELF."""
    return ElfHeaders.of(descriptor).build_id() or content_hash(descriptor)
