"""Reads the entries of DWARF's units: functions, inlined calls and call sites.

Neither library reads split units, and pyelftools takes ten times as long over the others. Damaged
data raises any exception, so only the reader's process uses this.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from elftools.dwarf.enums import ENUM_DW_AT, ENUM_DW_FORM, ENUM_DW_TAG

_TAGS, _ATTRIBUTES, _FORMS = (
    {number: name.split("_", 2)[2] for name, number in names.items() if isinstance(number, int)}
    for names in (ENUM_DW_TAG, ENUM_DW_AT, ENUM_DW_FORM)
)
_ATTRIBUTES |= {0x2130: "dwo_name", 0x2131: "dwo_id", 0x2132: "ranges_base", 0x2133: "addr_base"}
_FORMS |= {0x1F01: "addrx", 0x1F02: "strx", 0x1F20: "ref_sup", 0x1F21: "strp_sup"}
_SIZES = {"flag_present": 0, "implicit_const": 0, "flag": 1, "ref_sig8": 8, "data16": 16} | {
    f"{kind}{size}": size
    for kind in ("data", "ref", "ref_sup", "strx", "addrx")
    for size in (1, 2, 3, 4, 8)
}
_OFFSET_FORMS = ("strp", "line_strp", "strp_sup", "sec_offset", "ref_addr", "ref_sup")
_BLOCK_FORMS = {"block1": 1, "block2": 2, "block4": 4, "block": 0, "exprloc": 0}
_SCOPES = ("subprogram", "inlined_subroutine", "lexical_block")
_CALL_SITES = ("call_site", "GNU_call_site")
_WITH_ID = (4, 5)  # The types of a skeleton unit and of a split one.
_TYPE_UNITS = (2, 6)

Value = tuple[str, int]  # An attribute's form and its number. That of a string is its offset.


@dataclass
class Sections:
    """The sections that a unit's entries refer to, each without the `.debug_` of its name."""

    order: Literal["little", "big"]
    info: bytes
    abbrev: bytes
    str: bytes = b""
    line_str: bytes = b""
    str_offsets: bytes = b""
    addr: bytes = b""
    ranges: bytes = b""
    rnglists: bytes = b""
    shared: "Sections | None" = None  # Of the file into which dwz moved entries and strings.
    lowest_address: int = 1  # Linkers put the code that they drop at 0.

    @cached_property
    def units(self) -> "list[Unit]":
        units = [Unit(self, 0)] if self.info else []
        while units and units[-1].end < len(self.info):
            units.append(Unit(self, units[-1].end))
        return units

    def entry_at(self, offset: int) -> "Entry":
        return next(unit for unit in self.units if offset < unit.end).entry_at(offset)


class Cursor:
    """A place in a section, which moves on as it reads."""

    def __init__(self, data: bytes, at: int, order: Literal["little", "big"]) -> None:
        self.data, self.at, self._order = data, at, order

    def fixed(self, size: int) -> int:
        self.at += size
        if self.at > len(self.data):
            raise ValueError("a section ends too soon")
        return int.from_bytes(self.data[self.at - size : self.at], self._order)

    def variable(self) -> int:
        """Reads an unsigned LEB128 number."""
        number = 0
        for shift in range(0, 140, 7):
            byte = self.data[self.at]
            self.at += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return number


@dataclass
class _Abbreviation:
    tag: str
    has_children: bool
    fields: list[tuple[str, str, int]]  # Each one's attribute, form and implicit value.
    size: int | None  # Of all the fields, if it is always the same.


@dataclass
class Entry:
    """One debugging information entry."""

    unit: "Unit"
    tag: str
    values: dict[str, Value]
    scopes: "list[Entry]" = field(default_factory=list)  # Those within it that have code.

    def number(self, attribute: str, default: int = 0) -> int:
        return self.values[attribute][1] if attribute in self.values else default

    def address(self, attribute: str) -> int:
        form, value = self.values.get(attribute, ("addr", 0))
        return value if form == "addr" else self.unit.indexed_address(value)

    def string(self, attribute: str) -> bytes:
        if attribute not in self.values:
            return b""
        (form, at), sections = self.values[attribute], self.unit.sections
        strings = {"string": sections.info, "line_strp": sections.line_str}.get(form, sections.str)
        if form == "strp_sup":
            strings = sections.shared.str if sections.shared else b"\0"
        elif form.startswith("strx"):
            at = self.unit.string_offset(at)
        return strings[at : strings.find(b"\0", at)]

    def referred(self, attribute: str) -> "Entry | None":
        if attribute not in self.values:
            return None
        (form, at), sections = self.values[attribute], self.unit.sections
        if form.startswith("ref_sup"):
            return sections.shared.entry_at(at) if sections.shared else None
        if form == "ref_addr":
            return sections.entry_at(at)
        return self.unit.entry_at(self.unit.offset + at)

    def with_origins(self) -> "Iterator[Entry]":
        """Yields this entry, and then those that it is an instance or a definition of."""
        entry: Entry | None = self
        for _ in range(8):
            if entry:
                yield entry
                entry = entry.referred("abstract_origin") or entry.referred("specification")

    @cached_property
    def name(self) -> bytes:
        """The function's symbol if it is given, and otherwise its name."""
        entries = list(self.with_origins())
        keys = ("linkage_name", "MIPS_linkage_name", "name")
        return next(filter(None, (entry.string(key) for key in keys for entry in entries)), b"")

    @property
    def declared_line(self) -> int:
        return next(filter(None, (entry.number("decl_line") for entry in self.with_origins())), 0)

    @cached_property
    def spans(self) -> list[range]:
        """The addresses of its code, without that which the linker has dropped."""
        spans = []
        if "ranges" in self.values:
            spans = list(self.unit.range_list(self))
        elif "high_pc" in self.values:
            start, (form, size) = self.address("low_pc"), self.values["high_pc"]
            spans = [range(start, self.address("high_pc") if "addr" in form else start + size)]
        return [span for span in spans if span.start >= self.unit.sections.lowest_address]

    def holds(self, address: int) -> bool:
        return any(address in span for span in self.spans)


def scopes_among(scopes: list[Entry], address: int) -> list[Entry]:
    """Returns the one of these scopes that holds an address, and those within it, but no block."""
    found = []
    while scope := next((scope for scope in scopes if scope.holds(address)), None):
        if scope.tag != "lexical_block":
            found.append(scope)
        scopes = scope.scopes
    return found


class Unit:
    """One compilation unit. A split unit must be given its `skeleton` before it is read."""

    def __init__(self, sections: Sections, offset: int) -> None:
        self.sections, self.offset = sections, offset
        self.skeleton: Unit | None = None
        cursor = self._cursor(sections.info, offset)
        self._offset_bytes, length = 4, cursor.fixed(4)
        if length == 0xFFFFFFFF:
            self._offset_bytes, length = 8, cursor.fixed(8)
        self.end = cursor.at + length
        self._version, self._id = cursor.fixed(2), 0
        if self._version >= 5:
            kind, self._address_bytes = cursor.fixed(1), cursor.fixed(1)
            self._abbreviations_at = cursor.fixed(self._offset_bytes)
            self._id = cursor.fixed(8) if kind in _WITH_ID else 0
            cursor.at += 8 + self._offset_bytes if kind in _TYPE_UNITS else 0
        else:
            self._abbreviations_at = cursor.fixed(self._offset_bytes)
            self._address_bytes = cursor.fixed(1)
        self._first_entry_at = cursor.at
        self._abbreviations: dict[int, _Abbreviation] = {}

    @cached_property
    def top(self) -> Entry:
        return self.entry_at(self._first_entry_at)

    @property
    def split_id(self) -> int:
        """What ties a skeleton to its split unit. It is 0 for any other unit."""
        return self._id or self.top.number("dwo_id")

    def entry_at(self, offset: int) -> Entry:
        cursor = self._cursor(self.sections.info, offset)
        return self._entry(cursor, self._abbreviation(cursor.variable()))

    def scopes_at(self, address: int) -> list[Entry]:
        """Returns the function at an address and then the calls inlined there, outermost first."""
        return scopes_among(self.functions, address)

    @property
    def functions(self) -> list[Entry]:
        """Those that were compiled to code, even if the linker has since dropped or folded it."""
        return self._contents[0]

    def callees_at(self, return_address: int) -> list[Entry | None]:
        """Returns the function that each call with this return address names, if it names one."""
        sites = self._contents[1].get(return_address, ())
        return [site.referred("call_origin") or site.referred("abstract_origin") for site in sites]

    def indexed_address(self, index: int) -> int:
        home = self.skeleton or self
        at = home.top.number("addr_base") + index * self._address_bytes
        return self._cursor(home.sections.addr, at).fixed(self._address_bytes)

    def string_offset(self, index: int) -> int:
        header_bytes = 2 * self._offset_bytes if self._version >= 5 else 0
        at = self.top.number("str_offsets_base", header_bytes) + index * self._offset_bytes
        return self._cursor(self.sections.str_offsets, at).fixed(self._offset_bytes)

    def range_list(self, entry: Entry) -> Iterator[range]:
        home, (form, at) = self.skeleton or self, entry.values["ranges"]
        base = home.top.address("low_pc")
        if self._version < 5:
            at += home.top.number("ranges_base") if self.skeleton else 0
            return self._old_ranges(self._cursor(home.sections.ranges, at), base)
        if form == "rnglistx":
            table = self.top.number("rnglists_base", 2 * self._offset_bytes + 4)
            slot = self._cursor(self.sections.rnglists, table + at * self._offset_bytes)
            at = table + slot.fixed(self._offset_bytes)
        return self._ranges(self._cursor(self.sections.rnglists, at), base)

    def _old_ranges(self, cursor: Cursor, base: int) -> Iterator[range]:
        size = self._address_bytes
        while (pair := (cursor.fixed(size), cursor.fixed(size))) != (0, 0):
            if pair[0] == (1 << 8 * size) - 1:
                base = pair[1]
            else:
                yield range(base + pair[0], base + pair[1])

    def _ranges(self, cursor: Cursor, base: int) -> Iterator[range]:
        """Reads a list of DWARF 5, whose kinds below 4 give addresses by their index."""

        def address() -> int:
            if kind < 4:
                return self.indexed_address(cursor.variable())
            return cursor.fixed(self._address_bytes)

        while kind := cursor.fixed(1):
            if kind in (1, 5):
                base = address()
            elif kind in (2, 6):
                yield range(address(), address())
            elif kind in (3, 7):
                yield range(start := address(), start + cursor.variable())
            else:
                yield range(base + cursor.variable(), base + cursor.variable())

    @cached_property
    def _contents(self) -> tuple[list[Entry], dict[int, list[Entry]]]:
        """The functions, and the call sites by their return address."""
        functions: list[Entry] = []
        call_sites: dict[int, list[Entry]] = {}
        enclosing = [functions]
        cursor = self._cursor(self.sections.info, self._first_entry_at)
        while cursor.at < self.end and enclosing:
            if not (code := cursor.variable()):
                enclosing.pop()
                continue
            kind, inner = self._abbreviation(code), enclosing[-1]
            if kind.tag in _SCOPES:
                entry = self._entry(cursor, kind)
                if "low_pc" in entry.values or "ranges" in entry.values:
                    (functions if kind.tag == "subprogram" else inner).append(entry)
                    inner = entry.scopes
            elif kind.tag in _CALL_SITES:
                entry = self._entry(cursor, kind)
                address = entry.address("call_return_pc") or entry.address("low_pc")
                call_sites.setdefault(address, []).append(entry)
            elif kind.size is None:
                self._entry(cursor, kind)
            else:
                cursor.at += kind.size
            if kind.has_children:
                enclosing.append(inner)
        return functions, call_sites

    def _entry(self, cursor: Cursor, kind: _Abbreviation) -> Entry:
        values = {}
        for attribute, form, implicit in kind.fields:
            if form == "indirect":
                form = _FORMS[cursor.variable()]
            if size := self._form_sizes.get(form):
                value = cursor.fixed(size)
            elif size == 0:
                value = implicit
            elif form == "string":
                value, cursor.at = cursor.at, cursor.data.index(b"\0", cursor.at) + 1
            elif form in _BLOCK_FORMS:
                value = cursor.fixed(size) if (size := _BLOCK_FORMS[form]) else cursor.variable()
                cursor.at += value
            else:
                value = cursor.variable()
            values[attribute] = form, value
        return Entry(self, kind.tag, values)

    @cached_property
    def _form_sizes(self) -> dict[str, int]:
        sizes = _SIZES | dict.fromkeys(_OFFSET_FORMS, self._offset_bytes)
        as_addresses = ("addr", "ref_addr") if self._version == 2 else ("addr",)
        return sizes | dict.fromkeys(as_addresses, self._address_bytes)

    def _abbreviation(self, code: int) -> _Abbreviation:
        """Reads the table only as far as it must, since most units are asked for one entry."""
        while code not in self._abbreviations:
            cursor = self._cursor(self.sections.abbrev, self._abbreviations_at)
            if not (number := cursor.variable()):
                raise ValueError("an entry has no abbreviation")
            tag, has_children, fields = cursor.variable(), bool(cursor.fixed(1)), []
            while any(pair := (cursor.variable(), cursor.variable())):
                form = _FORMS[pair[1]]
                implicit = cursor.variable() if form == "implicit_const" else 0
                fields.append((_ATTRIBUTES.get(pair[0], ""), form, implicit))
            sizes = [self._form_sizes.get(form, -1) for _, form, _ in fields]
            size = None if -1 in sizes else sum(sizes)
            self._abbreviations[number] = _Abbreviation(
                _TAGS.get(tag, ""), has_children, fields, size
            )
            self._abbreviations_at = cursor.at
        return self._abbreviations[code]

    def _cursor(self, data: bytes, at: int) -> Cursor:
        return Cursor(data, at, self.sections.order)
