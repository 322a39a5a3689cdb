"""Looks up symbols in the files that no mapping describes: Linux's, and a JIT's objects."""

import numpy as np

from cardprof.symbols.elf.elf_file import SHT_SYMTAB
from cardprof.symbols.elf.symbol_table import Addresses, Symbol, functions_of
from cardprof.symbols.model import Module
from cardprof.symbols.search import holders
from cardprof.symbols.search.search import Search


def in_elf_files(module: Module, offsets: Addresses, search: Search) -> list[Symbol | None]:
    """Returns the symbol at each offset, from Linux's image or from a section."""
    symbols: list[Symbol | None] = [None] * len(offsets)
    for positions, holder in holders.parts(module, offsets, search, holders.Need.SYMBOLS):
        match holder:
            case holders.LinuxImage(file, base):
                found = functions_of(file, SHT_SYMTAB).lookup(offsets[positions] + np.uint64(base))
            case holders.Section(file, number, start):
                table = search.section_symbols(file, number)
                found = table.lookup(offsets[positions] - np.uint64(start))
            case _:
                continue
        for position, symbol in zip(positions.tolist(), found, strict=True):
            symbols[position] = symbol
    return symbols
