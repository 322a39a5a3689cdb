"""Reads a Go program's memory as the loader would leave it, and finds the runtime's tables."""

import re
import struct
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from cardprof.common.errors import DamagedFile
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.model import LinkAddress

_TABLE_SECTIONS = (b".gopclntab", b".data.rel.ro.gopclntab")
_MARKING_SECTIONS = (b".go.buildinfo", b".note.go.buildid", b".noptrdata", *_TABLE_SECTIONS)
_MODULE_SECTIONS = (b".go.module", b".noptrdata", b".data")
_MODULE_WORDS = 48
# The magic number, two zeros, and the sizes of an instruction and of a pointer.
_HEADERS = {
    "<": re.compile(rb"[\xf0\xf1\xfa\xfb]\xff\xff\xff\0\0[\1\2\4][\4\x08]"),
    ">": re.compile(rb"\xff\xff\xff[\xf0\xf1\xfa\xfb]\0\0[\1\2\4][\4\x08]"),
}


def is_go(file: ElfFile) -> bool:
    """Returns whether any of the file's code is Go's."""
    return any(map(file.section, _MARKING_SECTIONS))


class Image:
    """A file's content by link address, with the pointers that the loader fills in."""

    def __init__(self, file: ElfFile) -> None:
        self.file, self.order = file, file.headers.order
        self.word_bytes = 8 if file.headers.wide else 4
        self.word = "Q" if file.headers.wide else "I"

    def read(self, address: int, size: int) -> bytes:
        """Returns up to `size` bytes. Raises DamagedFile if nothing is loaded there."""
        offset = self.file.offset_of(LinkAddress(address))
        return self.file.read(offset, min(size, self.file.size - offset))

    def pointers(self, address: int, count: int) -> list[int]:
        """Returns the words at an address, as they are once the program is loaded at 0."""
        words = struct.unpack(
            f"{self.order}{count}{self.word}", self.read(address, count * self.word_bytes)
        )
        places = range(address, address + count * self.word_bytes, self.word_bytes)
        return [self._relocated.get(at, word) for at, word in zip(places, words, strict=True)]

    def function_tables(self) -> Iterator[tuple[int, bytes]]:
        """Yields the address of whatever starts like a function table, and the bytes from there.

        An outside linker may have merged the table's section into a larger one.
        """
        for name in (*_TABLE_SECTIONS, b".data.rel.ro"):
            if section := self.file.section(name):
                data = self.file.data(section)
                for header in _HEADERS[self.order].finditer(data):
                    yield section.address + header.start(), data[header.start() :]

    def module_data(self, table_address: int) -> Iterator[list[int]]:
        """Yields the first words of each record that starts by pointing to the function table."""
        places = [at for at, target in self._relocated.items() if target == table_address]
        for section in filter(None, map(self.file.section, _MODULE_SECTIONS)):
            words = self.file.view(self.file.data(section), [("value", "word")])["value"]
            found = np.flatnonzero(words == table_address) * self.word_bytes
            places += [section.address + at for at in found.tolist()]
        for place in places:
            try:
                yield self.pointers(place, _MODULE_WORDS)
            except (DamagedFile, struct.error):
                continue

    @cached_property
    def _relocated(self) -> dict[int, int]:
        """The pointers that only a relocation has, by their address. lld leaves those at 0."""
        pointers: dict[int, int] = {}
        fields = [("place", "word"), ("info", "word"), ("addend", "word")]
        for section in self.file.sections:
            if section.type == elf_file.SHT_RELA and section.flags & elf_file.SHF_ALLOC:
                rows = self.file.view(self.file.data(section), fields)
                symbols = rows["info"] >> (32 if self.file.headers.wide else 8)
                rows = rows[symbols == 0]
                pointers.update(zip(rows["place"].tolist(), rows["addend"].tolist(), strict=True))
        return pointers
