"""Reads what the dynamic linker reads of a 64-bit ELF file: its tags, exports and versions."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from cardprof.common.elf_identity import ElfHeaders, ReadAt, Section
from cardprof.common.errors import DamagedFile

DT_NEEDED, DT_SONAME, DT_RPATH, DT_RUNPATH = 1, 14, 15, 29
SHT_DYNAMIC, SHT_DYNSYM, SHT_VERDEF, SHT_VERSYM = 6, 11, 0x6FFFFFFD, 0x6FFFFFFF
UNVERSIONED = 1

TAG = struct.Struct("=qQ")
SYMBOL = struct.Struct("=IBBHQQ")  # name, info, visibility, section, address, size
VERSION = struct.Struct("=HHHHIII")  # format, flags, index, names, hash, to its names, to the next
VERSION_NAME = struct.Struct("=II")  # name, to the next

_NOT_DEFAULT = 0x8000
_MAX_TABLE_BYTES = 16 << 20
_MAX_VERSIONS = 256


class Version(NamedTuple):
    number: int
    flags: int
    hash: int
    name: bytes


class Export(NamedTuple):
    name: bytes
    row: int  # In the symbol table.
    version: int


class SharedLibrary:
    """A library or a program. Everything here raises DamagedFile if it cannot be read."""

    def __init__(self, read: ReadAt) -> None:
        self._read = read
        self.headers = ElfHeaders(read)
        if not self.headers.wide:
            raise DamagedFile("it is not a 64-bit file")
        self._sections = self.headers.sections()
        dynamic = self.section(SHT_DYNAMIC)
        self._names = None
        if dynamic and dynamic.link < len(self._sections):
            self._names = self._sections[dynamic.link]
        self.tags = [(kind, value) for kind, value in self._rows(SHT_DYNAMIC, TAG) if kind]

    def section(self, kind: int) -> Section | None:
        return next((section for section in self._sections if section.type == kind), None)

    def name_table(self) -> bytes:
        return self._content(self._names)

    def texts(self, tag: int) -> list[bytes]:
        """Returns the texts of the tags of one kind, such as DT_NEEDED."""
        offsets = [value for kind, value in self.tags if kind == tag]
        names = self.name_table() if offsets else b""
        return [_text(names, offset) for offset in offsets]

    def symbol_versions(self) -> list[int]:
        return [row[0] for row in self._rows(SHT_VERSYM, struct.Struct("=H"))]

    def exports(self, prefix: bytes) -> Iterator[Export]:
        """Yields the default version of each exported symbol whose name starts with `prefix`."""
        names, versions = self.name_table(), self.symbol_versions()
        for row, (name, info, _, section, _, _) in enumerate(self._rows(SHT_DYNSYM, SYMBOL)):
            version = versions[row] if row < len(versions) else UNVERSIONED
            is_global = info >> 4 != 0
            is_default = 0 < version < _NOT_DEFAULT
            if section and is_global and is_default and names.startswith(prefix, name):
                yield Export(_text(names, name), row, version)

    def versions(self) -> list[Version]:
        """Returns the symbol versions that it defines."""
        table, names = self._content(self.section(SHT_VERDEF)), self.name_table()
        found: list[Version] = []
        at, step = 0, len(table)
        try:
            while step and len(found) < _MAX_VERSIONS:
                _, flags, number, _, name_hash, to_name, step = VERSION.unpack_from(table, at)
                name = _text(names, VERSION_NAME.unpack_from(table, at + to_name)[0])
                found.append(Version(number, flags, name_hash, name))
                at += step
        except struct.error:
            raise DamagedFile("its symbol versions are damaged") from None
        if step:
            raise DamagedFile(f"it has more than {_MAX_VERSIONS} symbol versions")
        return found

    def _rows(self, kind: int, row: struct.Struct) -> Iterator[tuple[int, ...]]:
        table = self._content(self.section(kind))
        return row.iter_unpack(table[: len(table) - len(table) % row.size])

    def _content(self, section: Section | None) -> bytes:
        if not section:
            return b""
        if section.size > _MAX_TABLE_BYTES or section.offset >= 1 << 62:
            raise DamagedFile("one of its linking tables is too large")
        return self._read(section.size, section.offset)


def _text(names: bytes, offset: int) -> bytes:
    if offset >= len(names) or (end := names.find(b"\0", offset)) < 0:
        raise DamagedFile("one of its names lies outside its table")
    return names[offset:end]
