"""A cubin's table of lines. It is DWARF 2, with an opcode of NVIDIA's own for inlined calls.

Other readers skip that opcode, and take every function to start at address 0.
"""

import io
import os
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from cardprof.common.errors import DamagedFile
from cardprof.common.text import text
from cardprof.symbols.dwarf.messages import Chain
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile, string_at
from cardprof.symbols.model import SourceFrame
from cardprof.symbols.naming.demangle import demangle

_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _INLINED_CALL = 1, 2, 0x90
_MOST_INLINED = 64
_MOST_NUMBER_BYTES = 10


class _Bytes(io.BytesIO):
    def take(self, layout: str) -> tuple[int, ...]:
        return struct.unpack("<" + layout, self.read(struct.calcsize("<" + layout)))

    def number(self, is_signed: bool = False) -> int:
        value = 0
        for shift in range(0, 7 * _MOST_NUMBER_BYTES, 7):
            byte = self.read(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift) if is_signed and byte & 0x40 else value
        raise DamagedFile("a number in its line table is too long")

    def string(self) -> bytes:
        return bytes(iter(lambda: self.read(1)[0], 0))


@dataclass
class _Unit:
    end: int
    step: int
    line_base: int
    line_range: int
    argument_counts: bytes  # Of each standard opcode, from 1.
    files: list[str] = field(default_factory=lambda: [""])
    names_offset: int = 0  # Where in .debug_str its inlined functions' names start.


class LineTable:
    def __init__(self, file: ElfFile) -> None:
        # By section: from this offset on, this chain.
        self.rows: dict[int, list[tuple[int, Chain]]] = defaultdict(list)
        self.stamps: dict[str, tuple[int, int]] = {}  # By path: the source's time and size.
        self._names = file.data(file.section(b".debug_str"))
        self._inlined: dict[int, str] = {}
        self._starts = dict(_starts(file))
        data = _Bytes(content := file.data(file.section(b".debug_line")))
        try:
            while data.tell() < len(content):
                unit = self._unit(data)
                while data.tell() < unit.end:
                    self._sequence(data, unit)
        except (IndexError, ZeroDivisionError, OverflowError, ValueError, struct.error) as error:
            raise DamagedFile("its line table is truncated or corrupt") from error
        for rows in self.rows.values():
            rows.sort(key=lambda row: row[0])

    def _unit(self, data: _Bytes) -> _Unit:
        start = data.tell()
        size, version, header_size = data.take("IHI")
        if not 2 <= version <= 3:
            raise DamagedFile(f"its line table is of DWARF {version}, and only 2 and 3 are read")
        program = data.tell() + header_size
        step, _, line_base, line_range, opcodes = data.take("BBbBB")
        unit = _Unit(start + 4 + size, step, line_base, line_range, data.read(max(opcodes - 1, 0)))
        folders = [b"", *iter(data.string, b"")]
        for name in iter(data.string, b""):
            unit.files.append(path := text(os.path.join(folders[data.number()], name)))
            self.stamps[path] = data.number(), data.number()
        if data.tell() + 4 <= program:
            (unit.names_offset,) = data.take("I")
        data.seek(max(program, data.tell()))
        return unit

    def _sequence(self, data: _Bytes, unit: _Unit) -> None:
        section, address, file, line, function = -1, 0, 1, 1, ""
        callers: Chain = ()
        chains: list[Chain] = [()]  # An inlined call names its place as one of these, from 1.
        first_special = len(unit.argument_counts) + 1
        while data.tell() < unit.end:
            opcode = data.read(1)[0]
            if opcode >= first_special:
                steps, lines = divmod(opcode - first_special, unit.line_range)
                address, line = address + steps * unit.step, line + unit.line_base + lines
            elif not opcode:
                size, at = data.number(), data.tell()
                operands = _Bytes(data.read(size))
                if (extended := operands.read(1)[0]) == _END_SEQUENCE:
                    return
                if extended == _SET_ADDRESS:
                    section, address = self._starts.get(at + 1, (-1, 0))
                    address += int.from_bytes(operands.read(), "little")
                elif extended == _INLINED_CALL:
                    callers = chains[operands.number()][:_MOST_INLINED]
                    function = self._name(unit.names_offset + operands.number()) if callers else ""
            elif opcode == _ADVANCE_PC:
                address += data.number() * unit.step
            elif opcode == _ADVANCE_LINE:
                line += data.number(is_signed=True)
            elif opcode == _SET_FILE:
                file = data.number()
            elif opcode == _CONST_ADD_PC:
                address += (255 - first_special) // unit.line_range * unit.step
            elif opcode == _FIXED_ADVANCE_PC:
                address += data.take("H")[0]
            else:
                for _ in range(unit.argument_counts[opcode - 1]):
                    data.number()
            if opcode == _COPY or opcode >= first_special:
                chains.append((SourceFrame(function, unit.files[file], line % 2**31), *callers))
                self.rows[section].append((address, chains[-1]))

    def _name(self, offset: int) -> str:
        if offset not in self._inlined:
            self._inlined[offset] = demangle(string_at(self._names, offset))
        return self._inlined[offset]


def _starts(file: ElfFile) -> Iterator[tuple[int, tuple[int, int]]]:
    """Returns, for each address in the table, the section and offset that it counts from."""
    symbols = file.symbols(elf_file.SHT_SYMTAB)[0]
    for name, more in ((b".rela.debug_line", [("addend", "i8")]), (b".rel.debug_line", [])):
        fields = [("at", "u8"), ("kind", "u4"), ("symbol", "u4"), *more]
        for at, _, number, *addend in file.view(file.data(file.section(name)), fields).tolist():
            if number < len(symbols):
                symbol = symbols[number]
                yield at, (int(symbol["section"]), int(symbol["value"]) + sum(addend))
