"""Reads what symbolic leaves out of a file's DWARF, with the much slower pyelftools.

That is the names which dwz moved into a shared file, the lines of code that has no DIE, as after
identical-code folding or with split DWARF, and the checksums of source files.
"""

import os
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from elftools.dwarf.descriptions import describe_form_class
from elftools.dwarf.ranges import BaseAddressEntry
from elftools.elf.elffile import ELFFile

from cardprof.common.text import text

_SCOPES = ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine", "DW_TAG_lexical_block")
_NAMES = ("DW_AT_linkage_name", "DW_AT_MIPS_linkage_name", "DW_AT_name")
_ORIGINS = ("DW_AT_abstract_origin", "DW_AT_specification")
_MAX_INDIRECTIONS = 8

_Scope = tuple[list[range], Any]  # Its addresses, and its DIE.


def _dwarf(path: bytes) -> Any:
    with open(path, "rb") as file:  # It reads the sections that it needs at once.
        return ELFFile(file).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)


class DwarfGaps:
    def __init__(self, path: bytes, shared_path: bytes) -> None:
        self._dwarf = _dwarf(path)
        if shared_path:
            self._dwarf.supplementary_dwarfinfo = _dwarf(shared_path)
        self._unit_ranges = self._dwarf.get_aranges()
        self._children: dict[int, list[_Scope]] = {}
        self._line_tables: dict[int, list[tuple[int, bool, str, int]]] = {}

    @cached_property
    def _units(self) -> list[_Scope]:
        return [
            (self._ranges(top), top) for top in (u.get_top_DIE() for u in self._dwarf.iter_CUs())
        ]

    def line_at(self, address: int) -> tuple[str, int] | None:
        """Returns the file and line that the line table alone gives for an address."""
        if not self._unit_ranges or (unit := self._unit_ranges.cu_offset_at_addr(address)) is None:
            return None
        if unit not in self._line_tables:
            rows = self._line_rows(self._dwarf.get_CU_at(unit))
            self._line_tables[unit] = sorted(rows, key=lambda row: row[:2])
        table = self._line_tables[unit]
        after = bisect_right(table, address, key=lambda row: row[0])
        return table[after - 1][2:] if after and table[after - 1][1] else None

    def checksums_at(self, address: int) -> dict[str, bytes]:
        """Returns the MD5s of the source files of the address's unit, which DWARF 5 may have."""
        for spans, top in self._units:
            if any(address in span for span in spans):
                program = self._dwarf.line_program_for_CU(top.cu)
                pairs = zip(_files(top.cu, program), program["file_names"] or (), strict=False)
                return {
                    os.path.normpath(path): bytes(entry["DW_LNCT_MD5"])
                    for path, entry in pairs
                    if "DW_LNCT_MD5" in entry
                }
        return {}

    def _line_rows(self, unit: Any) -> Iterator[tuple[int, bool, str, int]]:
        """Yields each row's address, whether code starts there, and its file and line."""
        program = self._dwarf.line_program_for_CU(unit)
        files, first = _files(unit, program), _first_number(program)
        for state in (entry.state for entry in program.get_entries() if entry.state):
            yield state.address, not state.end_sequence, files[state.file - first], state.line

    def inlined_at(self, address: int) -> list[bytes]:
        """Returns the names of the functions that are inlined at an address, innermost first."""
        names = []
        scopes = self._units
        while die := next((d for spans, d in scopes if any(address in s for s in spans)), None):
            if die.tag == "DW_TAG_inlined_subroutine":
                names.append(_name(die))
            if die.offset not in self._children:
                self._children[die.offset] = list(self._scopes_in(die))
            scopes = self._children[die.offset]
        return names[::-1]

    def _scopes_in(self, parent: Any) -> Iterator[_Scope]:
        for die in parent.iter_children():
            if die.tag in _SCOPES and (spans := self._ranges(die)):
                yield spans, die
            elif die.has_children:  # A namespace or class.
                yield from self._scopes_in(die)

    def _ranges(self, die: Any) -> list[range]:
        attributes = die.attributes
        if "DW_AT_high_pc" in attributes and "DW_AT_low_pc" in attributes:
            low, high = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
            is_size = describe_form_class(high.form) == "constant"
            return [range(low, high.value + (low if is_size else 0))]
        if "DW_AT_ranges" not in attributes:
            return []
        unit_start = die.cu.get_top_DIE().attributes.get("DW_AT_low_pc")
        base, spans = unit_start.value if unit_start else 0, []
        offset = attributes["DW_AT_ranges"].value
        for entry in self._dwarf.range_lists().get_range_list_at_offset(offset, die.cu):
            if isinstance(entry, BaseAddressEntry):
                base = entry.base_address
            else:
                shift = 0 if entry.is_absolute else base
                spans.append(range(entry.begin_offset + shift, entry.end_offset + shift))
        return spans


def _first_number(program: Any) -> int:
    """Returns the number of a line table's first file and first folder."""
    return 1 if program["version"] < 5 else 0


def _files(unit: Any, program: Any) -> list[str]:
    build_folder = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    base = build_folder.value if build_folder else b""
    folders = [b""] * _first_number(program) + list(program["include_directory"])
    return [text(os.path.join(base, folders[f.dir_index], f.name)) for f in program["file_entry"]]


def _name(die: Any) -> bytes:
    found: dict[str, bytes] = {}
    for _ in range(_MAX_INDIRECTIONS):
        found = {key: die.attributes[key].value for key in _NAMES if key in die.attributes} | found
        if not (origin := next((key for key in _ORIGINS if key in die.attributes), None)):
            break
        die = die.get_DIE_from_attribute(origin)
    return next((found[key] for key in _NAMES if key in found), b"")
