"""Names PLT stubs, which have no symbols, after the function that each one reaches."""

import itertools
import re
import struct
from collections.abc import Callable, Iterator

from cardprof.common.elf_identity import Section
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile, string_at
from cardprof.symbols.elf.symbol_table import SymbolTable

_SECTIONS = (b".plt", b".plt.sec", b".plt.got", b".iplt")
_RESOLVER = b"_dl_runtime_resolve"  # What the first entry jumps to.
# An optional endbr, then `jmp *slot`, with or without a bnd prefix, or else `push index`.
_X86_STUB = re.compile(rb"(?:\xf3\x0f\x1e[\xfa\xfb])?(?:\xf2?\xff([\x25\xa3])|\x68)(....)", re.S)
_BTI_C = 0xD503245F
_FIXED_LAYOUTS = {elf_file.EM_ARM: (20, 12), elf_file.EM_RISCV: (32, 16)}  # Header and entry size.

Stubs = Iterator[tuple[int, int, int]]  # Start, end, and the GOT slot that it jumps through.


def stubs_of(file: ElfFile, name_at: Callable[[int], bytes]) -> SymbolTable:
    """Returns a file's stubs. `name_at` names the file's own functions, for IFUNCs' stubs."""
    targets, lazy_slots = slots(file, name_at)
    found = []
    for name in _SECTIONS:
        if not (section := file.section(name)):
            continue
        if file.headers.machine in (elf_file.EM_X86_64, elf_file.EM_386):
            stubs = list(_x86(file, section, lazy_slots))
        elif file.headers.machine == elf_file.EM_AARCH64:
            stubs = list(_aarch64(file, section))
        else:
            stubs = list(_in_order(file, section, lazy_slots)) if name == b".plt" else []
        named = [(start, end, targets[slot]) for start, end, slot in stubs if targets.get(slot)]
        if name == b".plt" and named and 0 < named[0][0] - section.address <= 32:
            named.append((section.address, named[0][0], _RESOLVER))
        found += [(start, end, target + b"@plt") for start, end, target in named if end < 2**64]
    return SymbolTable.of(found)


def slots(file: ElfFile, name_at: Callable[[int], bytes]) -> tuple[dict[int, bytes], list[int]]:
    """Returns the function that each slot of the GOT leads to, and the PLT's slots in order."""
    symbols, names = file.symbols(elf_file.SHT_DYNSYM)
    targets: dict[int, bytes] = {}
    lazy_slots: list[int] = []
    for name, section in zip(file.section_names, file.sections, strict=True):
        if (
            section.type not in (elf_file.SHT_RELA, elf_file.SHT_REL)
            or not section.flags & elf_file.SHF_ALLOC
        ):
            continue
        fields = [("slot", "word"), ("info", "word")]
        if section.type == elf_file.SHT_RELA:
            fields.append(("addend", "word"))
        rows = file.view(file.data(section), fields)
        numbers = rows["info"] >> (32 if file.headers.wide else 8)
        if is_lazy := name.endswith(b"plt"):
            lazy_slots += rows["slot"].tolist()
        wanted = is_lazy | (numbers > 0)
        for row, number in zip(rows[wanted].tolist(), numbers[wanted].tolist(), strict=True):
            if 0 < number < len(symbols):
                targets[row[0]] = string_at(names, int(symbols["name"][number]))
            elif len(row) == 3:  # An IFUNC: the addend is its resolver.
                targets[row[0]] = name_at(row[2])
    return targets, lazy_slots


def _x86(file: ElfFile, section: Section, lazy_slots: list[int]) -> Stubs:
    code = file.data(section)
    got = file.section(b".got.plt") or file.section(b".got")
    step = 8 if code[6:8] == b"\x66\x90" else 16
    for at in range(0, len(code), step):
        if not (stub := _X86_STUB.match(code, at)):
            continue
        (operand,) = struct.unpack("<i", stub[2])
        if not stub[1]:
            index = operand if file.headers.wide else operand // 8
            slot = lazy_slots[index] if 0 <= index < len(lazy_slots) else 0
        elif stub[1] == b"\xa3":
            slot = (got.address if got else 0) + operand
        else:
            slot = operand + (section.address + stub.end() if file.headers.wide else 0)
        yield section.address + at, section.address + at + step, slot


def _aarch64(file: ElfFile, section: Section) -> Stubs:
    """Yields the stubs. Each has `adrp x16; ldr x17, [x16, offset]`, perhaps after a `bti c`."""
    code = file.data(section)
    words = struct.unpack_from(f"<{len(code) // 4}I", code)
    heads = []
    for n, (page, load) in enumerate(itertools.pairwise(words)):
        if page & 0x9F00001F == 0x90000010 and load & 0xFFC003FF == 0xF9400211:
            pages = (page >> 5 & 0x7FFFF) << 2 | page >> 29 & 3
            address = section.address + 4 * n
            slot = (
                (address & ~0xFFF)
                + ((pages ^ 1 << 20) - (1 << 20) << 12)
                + (load >> 10 & 0xFFF) * 8
            )
            is_after_bti = n > 0 and words[n - 1] == _BTI_C
            heads.append((address - 4 if is_after_bti else address, slot))
    ends = [start for start, _ in heads[1:]] + [section.address + section.size]
    yield from ((start, end, slot) for (start, slot), end in zip(heads, ends, strict=False))


def _in_order(file: ElfFile, section: Section, lazy_slots: list[int]) -> Stubs:
    """Yields the stubs of an architecture on which they are all alike, and in the slots' order."""
    header, step = _FIXED_LAYOUTS.get(file.headers.machine, (0, 0))
    if step and section.size == header + step * len(lazy_slots):
        for n, slot in enumerate(lazy_slots):
            start = section.address + header + n * step
            yield start, start + step, slot
