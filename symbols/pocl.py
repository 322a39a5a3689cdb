"""Lines for the code that PoCL runs.

A kernel's library has the kernel as a function, with lines, and the work-group function that really
runs, without any. The second is the first inlined behind some loads of arguments, so nearly all of
its instructions have a twin in the first, in the same order.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from cardprof.symbols import elf
from cardprof.symbols.disassembly import ARCHITECTURE_OF_ELF, disassemble
from cardprof.symbols.disassembly.instruction import Instruction, Trait
from cardprof.symbols.elf import ElfFile
from cardprof.symbols.symbol_table import Addresses, Symbol, functions_of

WORK_GROUP = re.compile(rb"(_pocl_kernel_.+)_workgroup(?:_fast)?", re.S)

_WINDOW = 400  # Matching is quadratic, so it goes a stretch at a time.
_SHORTEST_RUN = 2  # One instruction alone matches by chance.
_MAX_BYTES = 1 << 20


def twins(file: ElfFile, addresses: Addresses, known: Sequence[object]) -> dict[int, int]:
    """For the indexes of addresses in a work-group function with no lines known: the twin's."""
    architecture = ARCHITECTURE_OF_ELF.get(file.headers.machine)
    if not architecture or b"_pocl_kernel_" not in file.symbols(elf.SHT_DYNSYM)[1]:
        return {}
    table = functions_of(file, elf.SHT_DYNSYM)
    by_name = {symbol.name: symbol for symbol in table.all()}
    homes = table.lookup(addresses)

    def decoded(symbol: Symbol) -> list[Instruction]:
        code = file.read(file.offset_of(symbol.start), min(symbol.end - symbol.start, _MAX_BYTES))  # type: ignore[arg-type]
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
    first, second = list(map(_shape, own)), list(map(_shape, other))
    a = b = 0
    while a < len(first) and b < len(second):
        matcher = SequenceMatcher(None, first[a : a + _WINDOW], second[b : b + _WINDOW], False)
        runs = [run for run in matcher.get_matching_blocks() if run.size >= _SHORTEST_RUN]
        pairs = [(a + i + n, b + j + n) for i, j, size in runs for n in range(size)]
        is_last = a + _WINDOW >= len(first) and b + _WINDOW >= len(second)
        # The far half may match better once what follows it is in view.
        pairs = pairs if is_last else pairs[: len(pairs) // 2 + 1]
        yield from ((own[i], other[j]) for i, j in pairs)
        if is_last:
            return
        a, b = (pairs[-1][0] + 1, pairs[-1][1] + 1) if pairs else (a + _WINDOW, b + _WINDOW)
