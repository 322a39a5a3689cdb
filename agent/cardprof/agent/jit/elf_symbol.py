"""Finds one symbol in a 64-bit ELF file of any size, in constant memory."""

import os
import struct
from collections.abc import Iterator

from cardprof.common.elf_identity import ElfHeaders, Section

EXPORTS = (11,)
_SYMBOL_TABLES = (2, *EXPORTS)
_SYMBOL_BYTES = 24
_BLOCK = _SYMBOL_BYTES << 13


def find_symbol(file: int, headers: ElfHeaders, name: bytes) -> int | None:
    """Returns the address at which the file defines `name`, or None."""
    span = symbol_span(file, headers, name)
    return None if span is None else span.start


def symbol_span(
    file: int, headers: ElfHeaders, name: bytes, table_types: tuple[int, ...] = _SYMBOL_TABLES
) -> range | None:
    """Returns the addresses that the file's symbol `name` covers, or None."""
    sections = headers.sections()
    for table in sections:
        if table.type not in table_types or table.link >= len(sections):
            continue
        for name_at in _occurrences(file, sections[table.link], name + b"\0"):
            for at in _occurrences(file, table, struct.pack(headers.order + "I", name_at)):
                entry = os.pread(file, _SYMBOL_BYTES, table.offset + at)
                if not at % _SYMBOL_BYTES and len(entry) == _SYMBOL_BYTES:
                    section, address, size = struct.unpack(headers.order + "6xHQQ", entry)
                    if section:
                        return range(address, address + size)
    return None


def _occurrences(file: int, section: Section, needle: bytes) -> Iterator[int]:
    """Yields each offset within the section at which `needle` lies."""
    for start in range(0, min(section.size, os.fstat(file).st_size), _BLOCK):
        size = min(_BLOCK + len(needle) - 1, section.size - start)
        block = os.pread(file, size, section.offset + start)
        at = -1
        while (at := block.find(needle, at + 1)) >= 0:
            yield start + at
