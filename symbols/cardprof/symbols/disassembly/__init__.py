"""Turns bytes into instructions. Each architecture is one file, with one function `decode`.

An instruction's *flow* says where execution goes after it. Its *traits* are the properties that
advice looks for, such as being a division or a gather.
"""

import importlib
import itertools
from collections.abc import Callable, Collection, Iterator

from cardprof.symbols.disassembly.instruction import Instruction, undecodable
from cardprof.symbols.elf import elf_file

# By `uname -m`. The libraries are slow to import, so a file loads when it is needed.
_FILES = {"x86_64": "x86_64", "aarch64": "arm64"}
ARCHITECTURE_OF_ELF = {elf_file.EM_X86_64: "x86_64", elf_file.EM_AARCH64: "aarch64"}
_BYTES_A_ROW = 4


def can_decode(architecture: str) -> bool:
    return architecture in _FILES


def disassemble(
    architecture: str, code: bytes, address: int, known_starts: Collection[int] = ()
) -> list[Instruction]:
    """Returns the instructions of the code at `address`. Every byte is in exactly one of them.

    Data among the code can lead a decoder astray. So an instruction begins at each of
    `known_starts`, such as the addresses of samples.
    """
    decode: Callable[[bytes, int], Iterator[Instruction]] = _as_bytes
    if can_decode(architecture):
        decode = importlib.import_module(f"{__name__}.{_FILES[architecture]}").decode
    instructions = list(decode(code, address))
    cuts = {start - address for start in known_starts if 0 < start - address < len(code)}
    if cuts <= {instruction.address - address for instruction in instructions}:
        return instructions
    pieces = itertools.pairwise([0, *sorted(cuts), len(code)])
    return [
        instruction
        for first, end in pieces
        for instruction in decode(code[first:end], address + first)
    ]


def _as_bytes(code: bytes, address: int) -> Iterator[Instruction]:
    for at in range(0, len(code), _BYTES_A_ROW):
        yield undecodable(address + at, code[at : at + _BYTES_A_ROW])
