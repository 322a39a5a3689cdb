"""A GPU's function that its vendor's disassembler decodes, and whose lines are in DWARF."""

import hashlib
from abc import ABC, abstractmethod

import numpy as np

from cardprof.common.errors import CardprofError
from cardprof.symbols.code.machine_code import Code
from cardprof.symbols.disassembly import disassemble
from cardprof.symbols.disassembly.instruction import Instruction
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.symbol_table import Addresses, Symbol


class ListedKernel(Code, ABC):
    """Its addresses count from its start, which `debug_file` has at `debug_start`."""

    def __init__(
        self, name: bytes, content: bytes, debug_file: ElfFile | None, debug_start: int = 0
    ) -> None:
        super().__init__()
        self.content, self._debug_file, self._debug_start = content, debug_file, debug_start
        self._symbol = Symbol(name, 0, end=len(content))
        self.identity = hashlib.sha256(name + b"\0" + content).hexdigest()

    @abstractmethod
    def decode(self) -> list[Instruction]:
        """Returns its instructions, or raises CardprofError with the reason why it cannot."""

    def instructions(self) -> list[Instruction]:
        try:
            return self.decode()
        except (CardprofError, OSError) as error:
            self.caveat = f"The instructions show as bytes, because {error}."
            return disassemble("", self.content, 0)

    def symbols(self, addresses: Addresses) -> list[Symbol | None]:
        return [self._symbol if at < len(self.content) else None for at in addresses.tolist()]

    def all_symbols(self) -> list[Symbol]:
        return [self._symbol]

    def read(self, start: int, end: int) -> bytes:
        return self.content[start:end]

    @property
    def debug_file(self) -> ElfFile | None:
        return self._debug_file

    def debug_addresses(self, addresses: Addresses) -> Addresses:
        return addresses + np.uint64(self._debug_start)
