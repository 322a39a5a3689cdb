"""Lines for the code that PoCL runs.

A kernel's library has the kernel as a function, with lines, and the work-group function that really
runs, without any. The second is the first inlined behind some loads of arguments, so nearly all of
its instructions have a twin in the first, in the same order.
"""

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter

import numpy as np

from cardprof.symbols.disassembly import ARCHITECTURE_OF_ELF, disassemble
from cardprof.symbols.disassembly.instruction import Instruction, Trait
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.symbol_table import Addresses, Symbol, functions_of
from cardprof.symbols.model import LinkAddress

WORK_GROUP = re.compile(rb"(_pocl_kernel_.+)_workgroup(?:_fast)?", re.S)

_WINDOW = 2000  # Matching is quadratic, so it goes a stretch at a time.
_MAX_BYTES = 1 << 20


def twins(file: ElfFile, addresses: Addresses, known: Sequence[object]) -> dict[int, int]:
    """For the indexes of addresses in a work-group function with no lines known: the twin's."""
    architecture = ARCHITECTURE_OF_ELF.get(file.headers.machine)
    if not architecture or b"_pocl_kernel_" not in file.symbols(elf_file.SHT_DYNSYM)[1]:
        return {}
    table = functions_of(file, elf_file.SHT_DYNSYM)
    by_name = {symbol.name: symbol for symbol in table.all()}
    homes = table.lookup(addresses)

    def decoded(symbol: Symbol) -> list[Instruction]:
        offset = file.offset_of(LinkAddress(symbol.start))
        code = file.read(offset, min(symbol.end - symbol.start, _MAX_BYTES))
        found = disassemble(architecture, code, symbol.start)
        return [own for own in found if not own.traits & Trait.PADDING]

    twin_of: dict[int, int] = {}
    for home in set(homes) - {home for home, lines in zip(homes, known, strict=True) if lines}:
        if home and (match := WORK_GROUP.fullmatch(home.name)) and match[1] in by_name:
            for own, twin in _pairs(decoded(home), decoded(by_name[match[1]])):
                twin_of |= dict.fromkeys(range(own.address, own.end), twin.address)
    return {n: twin_of[at] for n, at in enumerate(addresses.tolist()) if at in twin_of}


def _shape(instruction: Instruction) -> tuple[str, int, bool]:
    """What stays the same when registers are allocated anew."""
    return instruction.mnemonic, instruction.vector_bits, "[" in instruction.text


def _pairs(
    own: Sequence[Instruction], other: Sequence[Instruction]
) -> Iterator[tuple[Instruction, Instruction]]:
    a = b = 0
    while a < len(own) and b < len(other):
        pairs = [(a + i, b + j) for i, j in _aligned(own[a : a + _WINDOW], other[b : b + _WINDOW])]
        is_last = a + _WINDOW >= len(own) and b + _WINDOW >= len(other)
        # The far half may match better once what follows it is in view.
        pairs = pairs if is_last else pairs[: len(pairs) // 2 + 1]
        paired = set(pairs)
        for i, j in pairs:  # One instruction alone may match by chance.
            if own[i].text == other[j].text or paired & {(i - 1, j - 1), (i + 1, j + 1)}:
                yield own[i], other[j]
        if is_last:
            return
        a, b = (pairs[-1][0] + 1, pairs[-1][1] + 1) if pairs else (a + _WINDOW, b + _WINDOW)


def _aligned(own: Sequence[Instruction], other: Sequence[Instruction]) -> list[tuple[int, int]]:
    """The heaviest common subsequence. difflib's greedy one pairs the wrong unrolled copies."""
    numbers: dict[object, int] = {}
    shapes, texts = (
        np.array([numbers.setdefault(key(one), len(numbers)) for one in other])
        for key in (_shape, attrgetter("text"))
    )
    best = np.zeros((len(own) + 1, len(other) + 1), np.int16)
    for i, one in enumerate(own):
        gains = 2 * (shapes == numbers.get(_shape(one))) + (texts == numbers.get(one.text))
        best[i + 1, 1:] = np.maximum.accumulate(np.maximum(best[i, 1:], best[i, :-1] + gains))
    pairs, i, j = [], len(own), len(other)
    while i and j:
        if best[i, j] == best[i - 1, j]:
            i -= 1
        elif best[i, j] == best[i, j - 1]:
            j -= 1
        else:
            i, j = i - 1, j - 1
            pairs.append((i, j))
    return pairs[::-1]
