"""Finds entries in .eh_frame and .debug_frame: function bounds, and their unwind programs.

pyelftools decodes every entry before it gives one, which takes half a minute for a large library.
This reads only those that samples need, through .eh_frame_hdr's sorted table.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardprof.common.errors import DamagedFile
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.model import LinkAddress

_PT_GNU_EH_FRAME = 0x6474E550
_USUAL_HEADER = b"\x01\x1b\x03\x3b"  # Version 1, with all offsets as signed 32-bit numbers.
_FORMATS = {2: "H", 3: "I", 4: "Q", 10: "h", 11: "i", 12: "q"}
_PC_RELATIVE = 0x10


class Cursor:
    """Reads DWARF's numbers from bytes. `unsigned` and `signed` read LEB128."""

    def __init__(self, data: bytes, at: int = 0, order: str = "<") -> None:
        self.data, self.at, self._order = data, at, order

    def take(self, size: int) -> bytes:
        if self.at < 0 or size < 0 or self.at + size > len(self.data):
            raise DamagedFile("its unwind table is damaged")
        self.at += size
        return self.data[self.at - size : self.at]

    def byte(self) -> int:
        if not 0 <= (at := self.at) < len(self.data):
            raise DamagedFile("its unwind table is damaged")
        self.at = at + 1
        return self.data[at]

    def fixed(self, code: str) -> int:
        return int(struct.unpack(self._order + code, self.take(struct.calcsize("<" + code)))[0])

    def unsigned(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise DamagedFile("its unwind table is damaged")

    def signed(self) -> int:
        start = self.at
        value = self.unsigned()
        sign = 1 << 7 * (self.at - start) - 1
        return (value ^ sign) - sign


@dataclass(frozen=True)
class Common:
    """A CIE: what many functions' entries share."""

    code_factor: int
    data_factor: int
    encoding: int
    has_augmentation: bool
    is_signal_frame: bool
    program: bytes


@dataclass(frozen=True)
class Entry:
    """An FDE: the bounds of one function, and the program that unwinds it."""

    start: int
    end: int
    common: Common
    program: bytes

    def __hash__(self) -> int:
        return hash((self.start, self.program))  # This is asked for each location.


class FrameTable:
    """One .eh_frame or .debug_frame, whose entries are decoded when they are asked for."""

    def __init__(
        self, data: bytes, address: int = 0, is_eh: bool = True, order: str = "<", wide: bool = True
    ) -> None:
        self._data, self._address, self._is_eh = data, address, is_eh
        self._order, self._word = order, "Q" if wide else "I"
        self._commons: dict[int, Common] = {}
        self._entries: dict[int, Entry | None] = {}

    @classmethod
    def all_of(cls, file: ElfFile) -> Iterator["FrameTable"]:
        shape = file.headers.order, file.headers.wide
        header = next((s for s in file.segments if s.type == _PT_GNU_EH_FRAME), None)
        index = file.read(header.offset, header.file_size) if header and file.has_code else b""
        if header and index.startswith(_USUAL_HEADER) and len(index) >= 12:
            numbers = np.frombuffer(index, shape[0] + "i4", len(index) // 4).astype(np.int64)
            address = LinkAddress(header.address + 4 + int(numbers[1]))
            offset, section = file.offset_of(address), file.section(b".eh_frame")
            limit = next(
                s.offset + s.file_size for s in file.loaded if offset < s.offset + s.file_size
            )
            table = cls(
                file.read(offset, section.size if section else limit - offset),
                address,
                True,
                *shape,
            )
            pairs = numbers[3 : 3 + 2 * min(max(int(numbers[2]), 0), (len(numbers) - 3) // 2)]
            starts, places = pairs[::2].copy(), pairs[1::2] - 4 - numbers[1]
            table._index = header.address, starts.data, places.data
            yield table
        elif section := file.section(b".eh_frame"):
            yield cls(file.data(section), section.address, True, *shape)
        if section := file.section(b".debug_frame"):
            yield cls(file.data(section), 0, False, *shape)

    @cached_property
    def _index(self) -> tuple[int, Sequence[int], Sequence[int]]:
        """A base, each entry's start from there in order, and its place in the table."""
        pairs = sorted((entry.start, at) for at, entry in self._walk() if entry.end > entry.start)
        return 0, [start for start, _ in pairs], [at for _, at in pairs]

    def first(self) -> Entry | None:
        return next((entry for _, entry in self._walk()), None)

    def covering(self, address: int) -> Entry | None:
        base, starts, places = self._index
        if not (after := bisect_right(starts, address - base)):
            return None
        if (at := places[after - 1]) not in self._entries:
            try:
                self._entries[at] = self._entry(at)
            except DamagedFile:
                self._entries[at] = None
        entry = self._entries[at]
        return entry if entry and entry.start <= address < entry.end else None

    def _walk(self) -> Iterator[tuple[int, Entry]]:
        at = 0
        try:
            while at < len(self._data):
                if entry := self._entry(at):
                    yield at, entry
                at = self._open(at)[1]
        except DamagedFile:  # The terminator, too, ends up here.
            return

    def _open(self, at: int) -> tuple[Cursor, int, int | None]:
        """Returns a cursor after a record's head, its end, and its CIE's place unless it is one."""
        cursor = Cursor(self._data, at, self._order)
        is_long = (length := cursor.fixed("I")) == 0xFFFFFFFF
        length = cursor.fixed("Q") if is_long else length
        body = cursor.at
        if length < 4 or body + length > len(self._data):
            raise DamagedFile("its unwind table is damaged")
        if self._is_eh:
            back = cursor.fixed("I")
            return cursor, body + length, body - back if back else None
        place = cursor.fixed("q" if is_long else "i")
        return cursor, body + length, None if place == -1 else place

    def _entry(self, at: int) -> Entry | None:
        cursor, end, common_at = self._open(at)
        if common_at is None:
            return None
        if common_at not in self._commons:
            self._commons[common_at] = self._common(common_at)
        common = self._commons[common_at]
        start = self._pointer(cursor, common.encoding)
        size = self._pointer(cursor, common.encoding & 15)
        if common.has_augmentation:
            cursor.take(cursor.unsigned())
        return Entry(start, start + size, common, self._data[cursor.at : end])

    def _common(self, at: int) -> Common:
        cursor, end, _ = self._open(at)
        version = cursor.fixed("B")
        letters = cursor.take(self._data.find(b"\0", cursor.at, cursor.at + 16) + 1 - cursor.at)
        cursor.take(2 if version >= 4 else 0)
        code_factor, data_factor = cursor.unsigned(), cursor.signed()
        cursor.unsigned()  # The return address's column, which each architecture fixes.
        encoding = 0
        if has_augmentation := letters.startswith(b"z"):
            extra = Cursor(cursor.take(cursor.unsigned()), 0, self._order)
            for letter in letters.decode("latin-1"):
                if letter in "LPR":
                    given = extra.fixed("B")
                    encoding = given if letter == "R" else encoding
                    if letter == "P":
                        self._pointer(extra, given)
        program = self._data[cursor.at : end]
        return Common(
            code_factor, data_factor, encoding, has_augmentation, b"S" in letters, program
        )

    def _pointer(self, cursor: Cursor, encoding: int) -> int:
        base = self._address + cursor.at if encoding & 0x70 == _PC_RELATIVE else 0
        if encoding & 7 == 1:
            return base + (cursor.signed() if encoding & 8 else cursor.unsigned())
        return base + cursor.fixed(_FORMATS.get(encoding & 15, self._word))
