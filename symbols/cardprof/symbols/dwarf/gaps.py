"""Reads what symbolic leaves out of a file's DWARF.

That is split units, the names which dwz moved into a shared file, the lines of code that has no
entry, call sites, and the checksums of source files. Line tables come from the slow pyelftools.
"""

import os
from bisect import bisect_right
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

from cardprof.common.text import text
from cardprof.symbols.dwarf import split
from cardprof.symbols.dwarf.messages import Chain, Files
from cardprof.symbols.dwarf.units import Entry, Sections, Unit, scopes_among
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.model import SourceFrame
from cardprof.symbols.naming.demangle import demangle, is_same_function

# Names wait for the units of folded code, so only this much of them is read.
_MOST_BYTES_FOR_FOLDED = 16 << 20


class _Row(NamedTuple):
    address: int
    file: int
    line: int


class _LineTable(NamedTuple):
    files: dict[int, str]
    sequences: list[list[_Row]]  # Each is of adjacent code, and its last row is where that ends.

    def sequences_at(self, address: int) -> list[list[_Row]]:
        """Returns those that hold an address. There are several if the linker folded its code."""
        return [rows for rows in self.sequences if rows[0].address <= address < rows[-1].address]

    def chain(self, sequence: list[_Row], address: int, scopes: list[Entry]) -> Chain:
        """Returns the frames at an address, given its function and the calls inlined there."""
        _, file, line = sequence[bisect_right(sequence, address, key=lambda row: row.address) - 1]
        frames = []
        for scope in reversed(scopes):
            frames.append(SourceFrame(demangle(scope.name), self.files.get(file, ""), line))
            file, line = scope.number("call_file"), scope.number("call_line")
        return tuple(frames) or (SourceFrame("", self.files.get(file, ""), line),)


def _sections(path: bytes) -> Sections:
    return split.sections_of(ElfFile(Path(os.fsdecode(path))))


class DwarfGaps:
    def __init__(self, files: Files) -> None:
        self.missing: set[bytes] = set()  # The names of the `.dwo` files that were not found.
        self._files = files
        self._sections = _sections(files.path)
        self._sections.shared = _sections(files.shared_path) if files.shared_path else None
        self._split_units: dict[Unit, Unit] = {}
        self._line_tables: dict[Unit, _LineTable] = {}
        self._by_name: dict[tuple[str, Unit], list[Entry]] = {}
        self._read_for_folded: set[Unit] = set()
        self._bytes_left = _MOST_BYTES_FOR_FOLDED

    def chain_at(self, address: int) -> Chain:
        """Returns the frames at an address, innermost first."""
        for unit in self._units_at(address):
            table = self._line_table(unit)
            if sequences := table.sequences_at(address):
                with suppress(Exception):  # Damaged entries leave the line itself.
                    return table.chain(sequences[0], address, self._whole(unit).scopes_at(address))
                if unit.split_id:
                    self.missing.add(split.file_name(unit))
                return table.chain(sequences[0], address, [])
        return ()

    def chain_in(self, name: str, address: int) -> Chain:
        """Returns the frames that an address has in one of the functions that were folded there.

        Linkers keep each function's lines, but lld leaves only one of them its entry's addresses.
        """
        for unit in dict.fromkeys([*self._units_at(address), *self._sections.units]):
            if not self._may_read(self._whole(unit)):
                break
            for function in self._functions_called(name, unit):
                table = self._line_table(unit)
                declared = function.declared_line
                later = [rows for rows in table.sequences_at(address) if rows[0].line >= declared]
                if later and (function.holds(address) or not function.spans):
                    scopes = [function, *scopes_among(function.scopes, address)]
                    return table.chain(min(later, key=lambda rows: rows[0].line), address, scopes)
        return ()

    def functions_at(self, address: int) -> list[bytes]:
        """Returns the names of the functions at an address, from the innermost inlined one out."""
        found = (self._whole(unit).scopes_at(address) for unit in self._units_at(address))
        return [scope.name for scope in reversed(next(filter(None, found), []))]

    def first_line_at(self, address: int) -> int:
        """Returns the line with which the function that starts at an address begins, or 0."""
        for unit in self._units_at(address):
            for rows in self._line_table(unit).sequences_at(address):
                return next((row.line for row in rows if row.address >= address and row.line), 0)
        return 0

    def callees_at(self, return_address: int) -> list[bytes]:
        """Returns the names of what the source calls there. It is empty if that is unknown."""
        callees: list[Entry | None] = []
        for unit in map(self._whole, self._units_at(return_address - 1)):
            if not self._may_read(unit):
                return []
            callees += unit.callees_at(return_address)
        return [callee.name for callee in callees if callee] if all(callees) else []

    def checksums_at(self, address: int) -> dict[str, bytes]:
        """Returns the MD5s of the source files of the address's unit, which DWARF 5 may have."""
        for unit in self._units_at(address):
            program = self._line_program(unit)
            pairs = zip(_files(unit, program).values(), program["file_names"] or (), strict=False)
            return {
                os.path.normpath(path): bytes(entry["DW_LNCT_MD5"])
                for path, entry in pairs
                if "DW_LNCT_MD5" in entry
            }
        return {}

    @cached_property
    def _unit_spans(self) -> tuple[list[Unit], Any]:
        """Each span of addresses that a unit has: that unit, and a row of its start and end."""
        pairs = [(unit, span) for unit in self._sections.units for span in unit.top.spans]
        bounds = [(span.start % 2**64, span.stop % 2**64) for _, span in pairs]
        return [unit for unit, _ in pairs], np.array(bounds, np.uint64).reshape(-1, 2)

    def _units_at(self, address: int) -> list[Unit]:
        units, bounds = self._unit_spans
        holding = np.flatnonzero((bounds[:, 0] <= address) & (address < bounds[:, 1]))
        return list(dict.fromkeys(units[n] for n in holding.tolist()))

    def _functions_called(self, name: str, unit: Unit) -> list[Entry]:
        if (name, unit) not in self._by_name:
            functions = self._whole(unit).functions
            self._by_name[name, unit] = [f for f in functions if is_same_function(name, f.name)]
        return self._by_name[name, unit]

    def _may_read(self, unit: Unit) -> bool:
        """Returns whether a unit fits in the budget of those that are read for folded code."""
        if unit not in self._read_for_folded and self._bytes_left > 0:
            self._read_for_folded.add(unit)
            self._bytes_left -= unit.end - unit.offset
        return unit in self._read_for_folded

    def _whole(self, unit: Unit) -> Unit:
        """Returns the unit that has the entries: for a skeleton, its split unit if it is found."""
        if unit.split_id and unit not in self._split_units:
            found = split.split_unit(unit, self._files.folders, self._files.split_files)
            self._split_units[unit] = found or unit
            if not found:
                self.missing.add(split.file_name(unit))
        return self._split_units.get(unit, unit)

    @cached_property
    def _dwarf(self) -> Any:
        with open(self._files.path, "rb") as file:  # It reads the sections that it needs at once.
            return ELFFile(file).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)

    def _line_program(self, unit: Unit) -> Any:
        structs = self._dwarf.get_CU_at(unit.offset).structs
        # The public way would parse the unit's first entry, which fails for some skeletons.
        return self._dwarf._parse_line_program_at_offset(unit.top.number("stmt_list"), structs)

    def _line_table(self, unit: Unit) -> _LineTable:
        if unit not in self._line_tables:
            program = self._line_program(unit)
            sequences: list[list[_Row]] = [[]]
            for state in (entry.state for entry in program.get_entries() if entry.state):
                sequences[-1].append(_Row(state.address, state.file, state.line))
                if state.end_sequence:
                    sequences.append([])
            lowest = self._sections.lowest_address
            kept = [rows for rows in sequences[:-1] if rows[0].address >= lowest]
            self._line_tables[unit] = _LineTable(_files(unit, program), kept)
        return self._line_tables[unit]


def _files(unit: Unit, program: Any) -> dict[int, str]:
    """Returns the paths of a line table's files by their numbers, which start at 0 or at 1."""
    first, base = 1 if program["version"] < 5 else 0, unit.top.string("comp_dir")
    folders = [b""] * first + list(program["include_directory"])
    return {
        number: text(os.path.join(base, folders[file.dir_index], file.name))
        for number, file in enumerate(program["file_entry"], first)
    }
