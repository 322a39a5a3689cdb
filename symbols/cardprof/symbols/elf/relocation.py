"""Links an object file just enough for its DWARF to be read.

In an object every section starts at address 0, and DWARF's references are still to be filled in.
"""

import struct

from cardprof.common.elf_identity import Section
from cardprof.common.errors import DamagedFile
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile

_FIRST_ADDRESS = 0x10000  # Readers take code at 0 for code that the linker discarded.
# By machine: the relocations that store an absolute value, and how many bytes of it.
_ABSOLUTE = {elf_file.EM_X86_64: {1: 8, 10: 4, 11: 4}, elf_file.EM_AARCH64: {257: 8, 258: 4}}
_ABSOLUTE[elf_file.EM_INTELGT] = {1: 8, 2: 4}
_ET_EXEC = 2


def linked(file: ElfFile) -> tuple[ElfFile, list[int]]:
    """Returns the linked copy, and each section's address in it."""
    if not file.is_relocatable:
        return file, [section.address for section in file.sections]
    if file.headers.machine not in _ABSOLUTE or not file.headers.wide or file.headers.order != "<":
        raise DamagedFile("lines of objects can be read only for x86-64, arm64 and Intel's GPUs")
    sections, at = list(file.sections), _FIRST_ADDRESS
    for n, section in enumerate(sections):
        if section.flags & elf_file.SHF_ALLOC:
            sections[n] = section._replace(address=at)
            at = (at + section.size + 0x1F & ~0xF) % 2**32
    image = bytearray(file.read(0, file.size))
    for n, table in enumerate(file.sections):
        if table.type == elf_file.SHT_SYMTAB:
            sections[n] = table._replace(type=0)  # Its values are still offsets.
        if table.type != elf_file.SHT_RELA or table.info >= len(sections):
            continue
        sections[n] = table._replace(type=0)
        if file.section_names[table.info].startswith(b".debug_"):
            data = _relocated(file, table, sections)
            target = sections[table.info]
            flags = target.flags & ~elf_file.SHF_COMPRESSED
            sections[table.info] = target._replace(offset=len(image), size=len(data), flags=flags)
            image += data
    image += bytes(-len(image) % 8)
    struct.pack_into("<H", image, 16, _ET_EXEC)
    struct.pack_into("<Q", image, 40, len(image))
    image += b"".join(struct.pack("<IIQQQQIIQQ", *section) for section in sections)
    return ElfFile(file.path, bytes(image)), [section.address for section in sections]


def _relocated(file: ElfFile, table: Section, placed: list[Section]) -> bytearray:
    """Returns the section that a table of relocations applies to, with its addresses filled in."""
    data = bytearray(file.data(file.sections[table.info]))
    symbols, strings = file.symbols(elf_file.SHT_SYMTAB)
    section_of, values = symbols["section"].tolist(), symbols["value"].tolist()
    if file.headers.machine == elf_file.EM_INTELGT:  # There a symbol means the section of its name.
        named = {name: n for n, name in enumerate(file.section_names) if name.startswith(b".text")}
        names = (elf_file.string_at(strings, at) for at in symbols["name"].tolist())
        section_of = list(map(named.get, names, section_of))
    sizes = _ABSOLUTE[file.headers.machine]
    fields = [("at", "u8"), ("kind", "u4"), ("symbol", "u4"), ("addend", "i8")]
    for at, kind, symbol, addend in file.view(file.data(table), fields).tolist():
        size = sizes.get(kind, 0)
        if (
            size
            and symbol < len(section_of)
            and section_of[symbol] < len(placed)
            and at + size <= len(data)
        ):
            section = placed[section_of[symbol]]
            value = (
                (section.address if section.flags & elf_file.SHF_ALLOC else 0)
                + values[symbol]
                + addend
            )
            data[at : at + size] = (value % (1 << 8 * size)).to_bytes(size, "little")
    return data
