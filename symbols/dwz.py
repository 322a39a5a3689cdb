"""Names of inlined functions that dwz moved into a shared file, where symbolic does not look."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elftools.dwarf.descriptions import describe_form_class
from elftools.dwarf.ranges import BaseAddressEntry
from elftools.elf.elffile import ELFFile

_SCOPES = ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine", "DW_TAG_lexical_block")
_NAMES = ("DW_AT_linkage_name", "DW_AT_MIPS_linkage_name", "DW_AT_name")
_ORIGINS = ("DW_AT_abstract_origin", "DW_AT_specification")
_MAX_INDIRECTIONS = 8

_Scope = tuple[list[range], Any]  # Its addresses, and its DIE.


def _dwarf(path: bytes) -> Any:
    return ELFFile(io.BytesIO(Path(os.fsdecode(path)).read_bytes())).get_dwarf_info(
        follow_links=False
    )


class SharedNames:
    def __init__(self, path: bytes, shared_path: bytes) -> None:
        self._dwarf = _dwarf(path)
        self._dwarf.supplementary_dwarfinfo = _dwarf(shared_path)
        tops = (unit.get_top_DIE() for unit in self._dwarf.iter_CUs())
        self._units = [(self._ranges(top), top) for top in tops]
        self._children: dict[int, list[_Scope]] = {}

    def inlined_at(self, address: int) -> list[bytes]:
        """Innermost first."""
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


def _name(die: Any) -> bytes:
    found: dict[str, bytes] = {}
    for _ in range(_MAX_INDIRECTIONS):
        found = {key: die.attributes[key].value for key in _NAMES if key in die.attributes} | found
        if not (origin := next((key for key in _ORIGINS if key in die.attributes), None)):
            break
        die = die.get_DIE_from_attribute(origin)
    return next((found[key] for key in _NAMES if key in found), b"")
