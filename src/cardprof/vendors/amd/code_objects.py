"""Reads the functions of a code object, and what its note says of each kernel."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from cardprof.common.errors import DamagedFile
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile, string_at

EM_AMDGPU = 224
_FUNCTION, _SHT_NOTE, _METADATA = 2, 7, 32


class Function(NamedTuple):
    name: bytes
    section: int
    address: int
    code: bytes


def functions(file: ElfFile) -> list[Function]:
    entries, names = file.symbols(elf_file.SHT_SYMTAB)
    if not len(entries):
        entries, names = file.symbols(elf_file.SHT_DYNSYM)
    found = []
    for entry in entries:
        number, address, size = (int(entry[key]) for key in ("section", "value", "size"))
        if entry["info"] & 15 == _FUNCTION and size and 0 < number < len(file.sections):
            section = file.sections[number]
            code = file.read(section.offset + address - section.address, size)
            found.append(Function(string_at(names, int(entry["name"])), number, address, code))
    return found


def metadata(file: ElfFile) -> dict[str, Any]:
    """Returns the note in which the compiler describes the target and the kernels."""
    for kind, content in _notes(file):
        if kind == _METADATA:
            try:
                return msgspec.msgpack.decode(content, type=dict[str, Any])
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                raise DamagedFile("its description of the kernels is damaged") from None
    return {}


def _notes(file: ElfFile) -> Iterator[tuple[int, bytes]]:
    for data in (file.data(section) for section in file.sections if section.type == _SHT_NOTE):
        at = 0
        while at + 12 <= len(data):
            name_size, size, kind = struct.unpack_from("<3I", data, at)
            at += 12 + -(-name_size // 4) * 4
            yield kind, data[at : at + size]
            at += -(-size // 4) * 4
