"""Finds lines for the code that PoCL runs.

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
    """Returns the address of each instruction's twin, by its position among `addresses`.

    It does so only in work-group functions of which `known` has no lines at all.
    """
    architecture = ARCHITECTURE_OF_ELF.get(file.headers.machine)
    if not architecture or b"_pocl_kernel_" not in file.symbols(elf_file.SHT_DYNSYM)[1]:
        return {}
    table = functions_of(file, elf_file.SHT_DYNSYM)
    by_name = {symbol.name: symbol for symbol in table.all()}
    functions = table.lookup(addresses)

    def decoded(symbol: Symbol) -> list[Instruction]:
        offset = file.offset_of(LinkAddress(symbol.start))
        code = file.read(offset, min(symbol.end - symbol.start, _MAX_BYTES))
        found = disassemble(architecture, code, symbol.start)
        return [instruction for instruction in found if not instruction.traits & Trait.PADDING]

    twin_of: dict[int, int] = {}
    with_lines = {function for function, lines in zip(functions, known, strict=True) if lines}
    for function in set(functions) - with_lines:
        if function and (match := WORK_GROUP.fullmatch(function.name)) and match[1] in by_name:
            for running, twin in _pairs(decoded(function), decoded(by_name[match[1]])):
                twin_of |= dict.fromkeys(range(running.address, running.end), twin.address)
    return {n: twin_of[at] for n, at in enumerate(addresses.tolist()) if at in twin_of}


def _shape(instruction: Instruction) -> tuple[str, int, bool]:
    """Returns what stays the same when registers are allocated anew."""
    return instruction.mnemonic, instruction.vector_bits, "[" in instruction.text


def _pairs(
    left: Sequence[Instruction], right: Sequence[Instruction]
) -> Iterator[tuple[Instruction, Instruction]]:
    """Yields the instructions of two functions that match each other, in order."""
    a = b = 0
    while a < len(left) and b < len(right):
        pairs = [(a + i, b + j) for i, j in _aligned(left[a : a + _WINDOW], right[b : b + _WINDOW])]
        is_last = a + _WINDOW >= len(left) and b + _WINDOW >= len(right)
        # The far half may match better once what follows it is in view.
        pairs = pairs if is_last else pairs[: len(pairs) // 2 + 1]
        paired = set(pairs)
        for i, j in pairs:  # One instruction alone may match by chance.
            if left[i].text == right[j].text or paired & {(i - 1, j - 1), (i + 1, j + 1)}:
                yield left[i], right[j]
        if is_last:
            return
        a, b = (pairs[-1][0] + 1, pairs[-1][1] + 1) if pairs else (a + _WINDOW, b + _WINDOW)


def _aligned(left: Sequence[Instruction], right: Sequence[Instruction]) -> list[tuple[int, int]]:
    """Returns the positions of the heaviest common subsequence.

    difflib's greedy search would pair the wrong copies of an unrolled loop.
    """
    numbers: dict[object, int] = {}
    shapes, texts = (
        np.array([numbers.setdefault(key(one), len(numbers)) for one in right])
        for key in (_shape, attrgetter("text"))
    )
    best = np.zeros((len(left) + 1, len(right) + 1), np.int16)
    for i, one in enumerate(left):
        gains = 2 * (shapes == numbers.get(_shape(one))) + (texts == numbers.get(one.text))
        best[i + 1, 1:] = np.maximum.accumulate(np.maximum(best[i, 1:], best[i, :-1] + gains))
    pairs, i, j = [], len(left), len(right)
    while i and j:
        if best[i, j] == best[i - 1, j]:
            i -= 1
        elif best[i, j] == best[i, j - 1]:
            j -= 1
        else:
            i, j = i - 1, j - 1
            pairs.append((i, j))
    return pairs[::-1]
