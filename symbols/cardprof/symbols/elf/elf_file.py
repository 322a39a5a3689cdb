"""Reads an ELF file of any width, byte order and architecture. No size in it is trusted."""

import gzip
import io
import lzma
import os
import struct
import zlib
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from cardprof.common import elf_identity
from cardprof.common.elf_identity import PT_DYNAMIC, PT_LOAD, ElfHeaders, Section, Segment
from cardprof.common.errors import DamagedFile
from cardprof.symbols.model import FileOffset, LinkAddress

ET_REL = 1
EM_386, EM_ARM, EM_X86_64, EM_AARCH64, EM_RISCV = 3, 40, 62, 183, 243
EM_OLD_INTELGT, EM_INTELGT = 182, 205  # Intel's GPUs.
SHT_SYMTAB, SHT_RELA, SHT_NOBITS, SHT_REL, SHT_DYNSYM = 2, 4, 8, 9, 11
SHF_ALLOC, SHF_EXECUTE, SHF_COMPRESSED = 2, 4, 0x800

MAX_EXPANDED_BYTES = 2 << 30
_EXPANDERS: dict[str, Callable[[Any], Any]] = {
    ".xz": lzma.open,
    ".gz": gzip.open,
    ".zst": zstandard.ZstdDecompressor().stream_reader,
}
COMPRESSED_SUFFIXES = tuple(_EXPANDERS)
_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 4, 5, 6, 10


def expand(data: bytes, suffix: str) -> bytes:
    """Returns a compressed ELF file or section in full. Raises DamagedFile."""
    # Real files are nowhere near this ratio.
    limit = min(MAX_EXPANDED_BYTES, 200 * len(data) + (1 << 20))
    try:
        if suffix == ".zlib":
            expanded = zlib.decompressobj().decompress(data, limit + 1)
        else:
            expanded = _EXPANDERS[suffix](io.BytesIO(data)).read(limit + 1)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
        raise DamagedFile("its compressed data is damaged") from error
    if len(expanded) > limit:
        raise DamagedFile("its compressed data expands beyond the limit")
    return expanded


def _read_at_most(path: Path, content: bytes | None, end: int, size: int, offset: int) -> bytes:
    if not size or offset >= end:
        return b""
    if offset < 0 or size < 0:
        raise DamagedFile("it is truncated")
    if content is not None:
        return content[offset : offset + size]
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(min(size, end - offset))


class ElfFile:
    """An ELF file on disk, or in memory if it has `content`.

    It holds no descriptor, since a result may have thousands of modules.
    """

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path = path
        if content is None and path.suffix in COMPRESSED_SUFFIXES:
            content = expand(path.read_bytes(), path.suffix)
        self.content = content
        self.size = path.stat().st_size if content is None else len(content)
        # Not a method, which would make a cycle that keeps the content until it is collected.
        self.headers = ElfHeaders(partial(_read_at_most, path, content, self.size))
        self.segments = self.headers.segments()
        self.sections = self.headers.sections()
        if any(s.type != SHT_NOBITS and s.offset + s.size > self.size for s in self.sections[1:]):
            raise DamagedFile("it is truncated")

    def read(self, offset: int, size: int) -> bytes:
        if not size:
            return b""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise DamagedFile("it is truncated")
        return _read_at_most(self.path, self.content, self.size, size, offset)

    @cached_property
    def identity(self) -> str:
        if (build_id := self.headers.build_id()) or self.content is not None:
            return build_id
        with self.path.open("rb") as file:
            return elf_identity.content_hash(file.fileno())

    @cached_property
    def section_names(self) -> list[bytes]:
        if not self.sections:
            return []
        if (at := self.headers.names_section(self.sections)) >= len(self.sections):
            return [b""] * len(self.sections)
        names = self.data(self.sections[at])
        return [string_at(names, section.name_offset) for section in self.sections]

    def section(self, name: bytes) -> Section | None:
        """Returns the section of this name, unless it has no content in this file."""
        pairs = zip(self.section_names, self.sections, strict=True)
        return next(
            (s for its_name, s in pairs if its_name == name and s.type != SHT_NOBITS and s.size),
            None,
        )

    def data(self, section: Section | None) -> bytes:
        """Returns a section's content, expanded if it is compressed."""
        if section is None or section.type == SHT_NOBITS:
            return b""
        data = self.read(section.offset, section.size)
        if not section.flags & SHF_COMPRESSED:
            return data
        method = int.from_bytes(data[:4], "little" if self.headers.order == "<" else "big")
        return expand(data[24 if self.headers.wide else 12 :], ".zlib" if method == 1 else ".zst")

    def linked(self, section: Section) -> Section:
        """Returns the section that this one refers to, such as a symbol table's strings."""
        if section.link >= len(self.sections):
            raise DamagedFile("a section refers to one that does not exist")
        return self.sections[section.link]

    @property
    def is_relocatable(self) -> bool:
        return self.headers.type == ET_REL

    @cached_property
    def has_code(self) -> bool:
        """Whether it holds machine code, which a separate debug file does not."""
        code = [s for s in self.sections if s.flags & SHF_EXECUTE and s.size]
        return any(s.type != SHT_NOBITS for s in code) if self.sections else bool(self.segments)

    @property
    def has_dwarf(self) -> bool:
        return bool(self.section(b".debug_line") or self.section(b".zdebug_line"))

    @cached_property
    def loaded(self) -> list[Segment]:
        """The segments that the loader maps."""
        return [segment for segment in self.segments if segment.type == PT_LOAD]

    def offset_of(self, address: LinkAddress) -> FileOffset:
        for segment in self.loaded:
            if 0 <= address - segment.address < segment.file_size:
                return FileOffset(address - segment.address + segment.offset)
        raise DamagedFile("it refers to an address that it does not load")

    @property
    def debug_link(self) -> tuple[bytes, int] | None:
        """The name and CRC-32 of its separate debug file."""
        if len(data := self.data(self.section(b".gnu_debuglink"))) < 8:
            return None
        name = os.path.basename(string_at(data, 0))
        return name, struct.unpack(self.headers.order + "I", data[-4:])[0]

    @property
    def shared_debug_link(self) -> tuple[bytes, str] | None:
        """The path and build id of the file into which dwz moved what several share."""
        path, _, build_id = self.data(self.section(b".gnu_debugaltlink")).partition(b"\0")
        return (path, build_id[:20].hex()) if build_id else None

    def mini_debug_info(self) -> "ElfFile | None":
        """Returns the compressed ELF file of symbols that some stripped files carry."""
        data = self.data(self.section(b".gnu_debugdata"))
        return ElfFile(self.path, expand(data, ".xz")) if data else None

    def view(self, data: bytes, fields: list[tuple[str, str]]) -> NDArray[np.void]:
        """Returns a table as a numpy array. The type "word" is as wide as the file's addresses."""
        word = "u8" if self.headers.wide else "u4"
        row = np.dtype(
            [(name, self.headers.order + kind.replace("word", word)) for name, kind in fields]
        )
        return np.frombuffer(data, row, len(data) // row.itemsize)

    @lru_cache(4)  # noqa: B019  One file's tables are asked for several times in a row.
    def symbols(self, table_type: int) -> tuple[NDArray[np.void], bytes]:
        """Returns the entries of .symtab or .dynsym, and their strings."""
        table = next((s for s in self.sections if s.type == table_type), None)
        if table:
            data, names = self.data(table), self.data(self.linked(table))
        elif table_type == SHT_DYNSYM and not self.sections:
            data, names = self._symbols_by_segment()
        else:
            data, names = b"", b""
        kind = [("info", "u1"), ("other", "u1"), ("section", "u2")]
        span = [("value", "word"), ("size", "word")]
        return self.view(
            data, [("name", "u4"), *(kind + span if self.headers.wide else span + kind)]
        ), names

    def _symbols_by_segment(self) -> tuple[bytes, bytes]:
        """Returns .dynsym and its strings from a file without sections, as one from memory is."""
        dynamic = next((s for s in self.segments if s.type == PT_DYNAMIC), None)
        data = self.read(dynamic.offset, dynamic.file_size) if dynamic else b""
        tags = dict(self.view(data, [("tag", "word"), ("value", "word")]).tolist())
        if not {_DT_SYMTAB, _DT_STRTAB, _DT_STRSZ} <= tags.keys():
            return b"", b""
        # No tag gives the table's size, but whichever table comes next ends it.
        tables = (_DT_HASH, _DT_STRTAB, 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE)
        start = tags[_DT_SYMTAB]
        end = min((tags[tag] for tag in tables if tags.get(tag, 0) > start), default=start)
        names = self.read(self.offset_of(tags[_DT_STRTAB]), tags[_DT_STRSZ])
        return self.read(self.offset_of(start), end - start), names


def string_at(strings: bytes, offset: int) -> bytes:
    end = strings.find(b"\0", offset)
    return strings[offset:end] if end >= 0 else b""
