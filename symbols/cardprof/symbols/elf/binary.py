"""Leads from a module's offsets to addresses, symbols and unwind entries in its files."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cardprof.common.errors import DamagedFile
from cardprof.symbols.elf import elf_file, plt
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.layout import (
    Span,
    is_mapped_whole,
    located_spans,
    segment_spans,
    without_disputed,
)
from cardprof.symbols.elf.symbol_table import (
    Addresses,
    Symbol,
    SymbolTable,
    functions_of,
    has_local_functions,
)
from cardprof.symbols.go.function_table import FunctionTable
from cardprof.symbols.model import Module, Rank
from cardprof.symbols.search.search import Found
from cardprof.symbols.unwind.frame_table import Entry, FrameTable

NO_ADDRESS = 2**64 - 1
_X86_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\xe9(....)|\xeb(.))", re.S)


class Binary:
    """A program or a shared library, as all its files that were found describe it together."""

    def __init__(self, module: Module, found: Found) -> None:
        self._module, self.found = module, found
        self.path = module.path  # As it ran.

    @cached_property
    def spans(self) -> list[Span]:
        """The spans of the file that ran, with the surest last. It is empty if they are unknown."""
        code, module = self.found.code, self._module
        loaded = next((file.loaded for file in filter(None, [code, *self.found.files])), [])
        # A segment that holds the ELF header cannot have moved.
        movable = [s for s in loaded if s.executable and (s.offset or not code)]
        in_place = loaded if code else []
        if (
            code
            and module.mapped
            and code.size != module.file_size
            and not is_mapped_whole(code.size, module.mapped)
        ):  # Another file of the build may have run.
            in_place = [segment for segment in loaded if segment not in movable]
        spans = segment_spans(in_place) + located_spans(movable, module.mapped, bool(code))
        return without_disputed(spans, movable, module.mapped)

    def is_located(self, addresses: Addresses) -> bool:
        """Returns whether all these results of `addresses` lie in the code of the found file."""
        code = self.found.code
        inside = np.zeros(len(addresses), bool)
        for segment in code.loaded if code else []:
            if segment.executable:
                inside |= addresses - np.uint64(segment.address) < segment.memory_size
        return not code or bool(inside.all())

    def addresses(self, offsets: Addresses) -> Addresses:
        """Returns the link address of each offset, or NO_ADDRESS."""
        addresses = np.full(len(offsets), NO_ADDRESS, np.uint64)
        for offset, size, address in self.spans:
            inside = offsets - np.uint64(offset) < size
            addresses[inside] = offsets[inside] - np.uint64(offset) + np.uint64(address)
        return addresses

    def address(self, offset: int) -> int:
        """Returns the link address of one offset, or NO_ADDRESS."""
        for start, end, shift in self._shifts:
            if start <= offset < end:
                return offset + shift
        return NO_ADDRESS

    @cached_property
    def _shifts(self) -> list[tuple[int, int, int]]:
        """Each span's first and end offset, and how far its addresses are. The surest is first."""
        shifts = ((s.offset, s.offset + s.size, s.address - s.offset) for s in reversed(self.spans))
        return list(dict.fromkeys(shifts))

    def read(self, offset: int, size: int) -> bytes:
        """Returns bytes by their offset in the file that ran, with zeros where they are unknown.

        The file that was found may keep the same code elsewhere.
        """
        data, stop = bytearray(size), offset + size
        for first, last, code, shift in self._pieces:
            if first < stop and offset < last:
                start, end = max(offset, first), min(stop, last)
                data[start - offset : end - offset] = code.read(start + shift, end - start)
        return bytes(data)

    @cached_property
    def _pieces(self) -> list[tuple[int, int, ElfFile, int]]:
        """The ranges of offsets that the found file has, and how much further on it has them."""
        if not (code := self.found.code):
            return []
        pieces = []
        for start, end, shift in reversed(self._shifts):
            for segment in code.loaded:
                first = segment.address - shift
                shared = max(start, first), min(end, first + segment.file_size)
                if shared[0] < shared[1]:
                    pieces.append((*shared, code, segment.offset - first))
        return pieces

    @cached_property
    def entry_address(self) -> int:
        """Where a 64-bit program starts to run, or 0."""
        code = self.found.code
        return int.from_bytes(code.read(24, 8), "little") if code else 0

    @cached_property
    def frame_tables(self) -> list[FrameTable]:
        tables: list[FrameTable] = []
        for file in self.found.files:
            with suppress(DamagedFile):
                if file is self.found.code or not file.has_code or file.section(b".debug_frame"):
                    tables.extend(FrameTable.all_of(file))
        return tables

    @cached_property
    def go_table(self) -> FunctionTable | None:
        """The table of Go's runtime, if any of the code is Go's."""
        return FunctionTable.of(self.found.code) if self.found.code else None

    def frame_entry(self, address: int) -> Entry | None:
        for table in self.frame_tables:
            if entry := table.covering(address):
                return entry
        return None

    def symbols(self, addresses: Addresses) -> list[Symbol | None]:
        """Returns the function at each address, PLT stubs included."""
        symbols = self._defined(addresses)
        if (code := self.found.code) and not all(symbols):
            with suppress(DamagedFile):
                self._fill(symbols, addresses, plt.stubs_of(code, self._name_at))
                if self._module.path == b"[vdso]":
                    self._fill(symbols, addresses, self._vdso_bodies(code))
        return symbols

    def representatives(self, addresses: Addresses) -> NDArray[np.intp]:
        """Returns `SymbolTable.representatives` of the best table.

        That table is enough, since `symbols` never overrules one of its sized symbols.
        """
        return next(filter(None, self._tables()), SymbolTable.of([])).representatives(addresses)

    def entered_by_return(self, addresses: Addresses) -> list[Symbol | None]:
        """Returns the function that starts just after each of these addresses, which are in none.

        A caller's location is the byte before its return address. V8's deoptimiser and signal
        trampolines push a function's start as a return address, so that byte holds no call.
        """
        if not self._lists_all_functions:
            return [None] * len(addresses)
        pairs = zip(addresses.tolist(), self._defined(addresses + np.uint64(1)), strict=True)
        return [after if after and after.start == address + 1 else None for address, after in pairs]

    @cached_property
    def _lists_all_functions(self) -> bool:
        return any(map(has_local_functions, self.found.files))

    @property
    def rank(self) -> Rank:
        if self._lists_all_functions:
            return Rank.WITH_DWARF if self.found.dwarf else Rank.FULL
        has_mini = any(file.section(b".gnu_debugdata") for file in self.found.files)
        return Rank.MINI_DEBUG_INFO if has_mini else Rank.EXPORTED

    def all_symbols(self) -> list[Symbol]:
        return next((table.all() for table in self._tables() if table), [])

    def _tables(self) -> Iterator[SymbolTable]:
        """Yields the symbol tables, best first, and reads each only when it is reached."""
        yield from self._full_tables
        if self.go_table:
            yield self.go_table.symbols
        yield from self._dynamic_tables

    @cached_property
    def _full_tables(self) -> list[SymbolTable]:
        files = self.found.files
        tables = [functions_of(file, elf_file.SHT_SYMTAB) for file in files]
        tables.sort(key=len, reverse=True)
        for file in files:
            with suppress(DamagedFile):
                if mini := file.mini_debug_info():
                    tables.append(functions_of(mini, elf_file.SHT_SYMTAB))
        return tables

    @cached_property
    def _dynamic_tables(self) -> list[SymbolTable]:
        return [functions_of(file, elf_file.SHT_DYNSYM) for file in [self.found.code] if file]

    def _defined(self, addresses: Addresses) -> list[Symbol | None]:
        symbols: list[Symbol | None] = [None] * len(addresses)
        for table in self._tables():
            self._fill(symbols, addresses, table)
            if all(symbols):
                break
        return symbols

    def _fill(self, symbols: list[Symbol | None], addresses: Addresses, table: SymbolTable) -> None:
        """Fills the gaps in `symbols` from `table`."""
        missing = np.flatnonzero(~np.fromiter(map(bool, symbols), bool, len(symbols)))
        for n, symbol in zip(missing.tolist(), table.lookup(addresses[missing]), strict=True):
            if not (symbol and symbol.name):
                continue
            # A label's reach is a guess, and a function that starts after it disproves that guess.
            if (
                symbol.is_sized
                or not (entry := self.frame_entry(int(addresses[n])))
                or entry.start <= symbol.start
            ):
                symbols[n] = symbol

    def _name_at(self, address: int) -> bytes:
        symbol = self._defined(np.array([address], np.uint64))[0]
        return symbol.name if symbol else b""

    def _vdso_bodies(self, code: ElfFile) -> SymbolTable:
        """Returns the unnamed bodies to which some functions of the stripped vDSO only jump."""
        bodies = []
        for start in set(code.symbols(elf_file.SHT_DYNSYM)[0]["value"].tolist()):
            if not (name := self._name_at(start)):
                continue
            head = code.read(code.offset_of(start), 9)
            if code.headers.machine == elf_file.EM_X86_64 and (jump := _X86_JUMP.match(head)):
                target = (
                    start + jump.end() + int.from_bytes(jump[1] or jump[2], "little", signed=True)
                )
            elif code.headers.machine == elf_file.EM_AARCH64 and head[3] >> 2 == 5:
                target = start + 4 * (
                    (struct.unpack_from("<I", head)[0] & 0x3FFFFFF ^ 1 << 25) - (1 << 25)
                )
            else:
                continue
            if (entry := self.frame_entry(target)) and entry.start == target:
                bodies.append((entry.start, entry.end, name))
        return SymbolTable.of(bodies)
