"""Reads the kernels of an Intel GPU's binary, in either format."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from cardprof.common.errors import DamagedFile
from cardprof.symbols.elf import elf_file, relocation
from cardprof.symbols.elf.elf_file import ElfFile, string_at

PATCH_TOKENS = b"Intel(R) OpenCL Device Binary"
_DEBUG, _DESCRIPTION = b"Intel(R) OpenCL Device Debug", b".ze_info"
_FUNCTION, _PRODUCT_NOTE = 2, 1
# By the number of a family of cores: its instruction set, as Intel's disassembler calls it.
_SETS = {11: "8", 12: "9", 15: "11", 16: "11", 18: "12p1"}
_SETS |= {0xC05: "12p5", 0xC07: "12p71", 0xC08: "12p72", 0xC09: "2"}
# A zebin has the number of a product instead.
_FAMILIES = {16: 11, **dict.fromkeys(range(18, 24), 12), **dict.fromkeys(range(26, 29), 15)}
_FAMILIES |= dict.fromkeys((*range(29, 34), 1210), 18) | {1250: 0xC05, 1271: 0xC08}
_FAMILIES |= dict.fromkeys((1270, 1272, 1273), 0xC07) | dict.fromkeys((1274, 1275), 0xC09)


class Kernel(NamedTuple):
    name: bytes
    code: bytes
    instruction_set: str  # Empty if it is unknown.
    debug_file: ElfFile | None
    debug_start: int = 0


def is_binary(file: ElfFile) -> bool:
    return bool(file.section(_DESCRIPTION) or file.section(PATCH_TOKENS))


def description(file: ElfFile) -> bytes:
    """Returns a zebin's YAML about its kernels."""
    return file.data(file.section(_DESCRIPTION))


def kernels(file: ElfFile) -> list[Kernel]:
    try:
        return list(_of_zebin(file) if file.section(_DESCRIPTION) else _of_patch_tokens(file))
    except struct.error:
        raise DamagedFile("it is truncated") from None


def _of_zebin(file: ElfFile) -> Iterator[Kernel]:
    note = file.data(file.section(b".note.intelgt.compat")).ljust(24, b"\0")
    kind, product = struct.unpack_from("<8xI8xI", note)
    known = _SETS.get(_FAMILIES.get(product, 0), "") if kind == _PRODUCT_NOTE else ""
    debug, starts = relocation.linked(file) if file.has_dwarf else (None, [])
    entries, names = file.symbols(elf_file.SHT_SYMTAB)
    for entry in entries:
        number, at, size = (int(entry[key]) for key in ("section", "value", "size"))
        name = string_at(names, int(entry["name"]))
        is_function = entry["info"] & 15 == _FUNCTION and 0 < number < len(file.sections)
        if is_function and name != b"_entry":  # That is a second way into each kernel.
            code = file.data(file.sections[number])[at : at + size]
            yield Kernel(name, code, known, debug, starts[number] + at if debug else 0)


def _of_patch_tokens(file: ElfFile) -> Iterator[Kernel]:
    data, debug_files = file.data(file.section(PATCH_TOKENS)), dict(_debug_files(file))
    family, count, patch_bytes = struct.unpack_from("<8xI4xI4xI", data)
    at = 28 + patch_bytes
    for _ in range(count):
        name_bytes, *heaps, code_bytes = struct.unpack_from("<12x7I", data, at)
        at += 40
        name = data[at : at + name_bytes].partition(b"\0")[0]
        code = data[at + name_bytes : at + name_bytes + code_bytes]
        yield Kernel(name, code, _SETS.get(family, ""), debug_files.get(name))
        at += name_bytes + sum(heaps)


def _debug_files(file: ElfFile) -> Iterator[tuple[bytes, ElfFile]]:
    data, at = file.data(file.section(_DEBUG)), 28
    for _ in range(struct.unpack_from("<24xI", data)[0] if data else 0):
        name_bytes, elf_bytes, other_bytes = struct.unpack_from("<3I", data, at)
        name = data[at + 12 : at + 12 + name_bytes].partition(b"\0")[0]
        at += 12 + -(-name_bytes // 4) * 4
        if elf_bytes:
            yield name, ElfFile(file.path, data[at : at + elf_bytes])
        at += elf_bytes + other_bytes
