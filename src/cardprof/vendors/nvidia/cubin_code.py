"""One function of a cubin, as code to annotate. Addresses count from its start."""

import hashlib

from cardprof.common.errors import CardprofError
from cardprof.common.text import text
from cardprof.symbols.code.machine_code import Code
from cardprof.symbols.disassembly.instruction import Instruction
from cardprof.symbols.dwarf.lines import LineFinder
from cardprof.symbols.dwarf.messages import Chain
from cardprof.symbols.elf.symbol_table import Addresses, Symbol
from cardprof.vendors.nvidia import cubin_sources, sass
from cardprof.vendors.nvidia.cubins import CubinFunction


class CubinCode(Code):
    def __init__(self, function: CubinFunction) -> None:
        super().__init__()
        self._function, self._bytes = function, function.code
        self._symbol = Symbol(function.name, 0, end=len(self._bytes))
        self.file, self.architecture = function.cubin.file, function.cubin.architecture
        self.identity = hashlib.sha256(function.name + b"\0" + self._bytes).hexdigest()

    def symbols(self, addresses: Addresses) -> list[Symbol | None]:
        return [self._symbol if at < len(self._bytes) else None for at in addresses.tolist()]

    def all_symbols(self) -> list[Symbol]:
        return [self._symbol]

    def read(self, start: int, end: int) -> bytes:
        return self._bytes[start:end]

    def instructions(self) -> list[Instruction]:
        function, file = self._function, self._function.cubin.file
        try:
            section = text(file.section_names[function.section])
            return sass.decode(file.path, function.symbol, section, self._bytes, function.start)
        except (CardprofError, OSError) as error:
            self.caveat = f"The instructions show as bytes, because {error}."
            return sass.as_bytes(self._bytes)

    def chains(self, finder: LineFinder, addresses: Addresses) -> list[Chain]:
        return self._function.chains(addresses.tolist())

    def embedded_sources(self) -> dict[str, bytes]:
        return cubin_sources.embedded(self._function.cubin.file)

    def source_stamp(self, path: str) -> tuple[int, int] | None:
        return self._function.cubin.lines.stamps.get(path)
