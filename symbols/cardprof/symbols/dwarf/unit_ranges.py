"""Tells quickly where a file's DWARF has nothing to say.

A program built without -g often has some all the same, from the libraries that it links statically.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress

from cardprof.common.errors import DamagedFile
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.symbol_table import Addresses

_MOST_BYTES = 8 << 20  # With more, the answer is hardly ever yes, and would take long.


def _units(data: bytes, order: str) -> Iterator[tuple[int, bytes]]:
    """Yields the offset and the bytes of each unit in a DWARF section."""
    at = 0
    while at < len(data):
        end = at + 4 + struct.unpack_from(order + "I", data, at)[0]
        if end > len(data):  # As for 64-bit DWARF.
            raise DamagedFile("a unit runs past its section")
        yield at, data[at:end]
        at = end


def are_outside_all_units(file: ElfFile, addresses: Addresses) -> bool:
    """Returns whether it is certain that the DWARF covers none of these addresses.

    For that, every unit must have listed its ranges, which clang does not do.
    """
    info, ranges = file.section(b".debug_info"), file.section(b".debug_aranges")
    if not (info and ranges and len(addresses)) or info.size > _MOST_BYTES or file.is_relocatable:
        return False
    order, first, last = file.headers.order, int(addresses.min()), int(addresses.max())
    with suppress(DamagedFile, struct.error):
        unlisted = {at for at, _ in _units(file.data(info), order)}
        for _, listed in _units(file.data(ranges), order):
            unit, *sizes = struct.unpack_from(order + "6xIBB", listed)
            pairs = struct.iter_unpack(order + "QQ", listed[16:])
            if sizes != [8, 0] or any(at <= last and first < at + size for at, size in pairs):
                return False
            unlisted.discard(unit)
        return not unlisted
    return False
