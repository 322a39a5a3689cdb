"""Finds the symbol that covers an address. It never answers with a mere neighbour."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile, string_at

Addresses = NDArray[np.uint64]

_NO_TYPE, _FUNCTION, _FILE, _INDIRECT_FUNCTION = 0, 2, 4, 10
_LOCAL = 0
_NONE = np.empty(0, np.uint64)


class Symbol(NamedTuple):
    name: bytes
    start: int
    is_local: bool = False
    source: bytes = b""  # For a static function: its file.
    is_sized: bool = True
    end: int = 0
    aliases: "tuple[Symbol, ...]" = ()  # The other symbols of the same code, the plainest first.


def is_label(name: bytes) -> bool:
    """Returns whether a symbol only marks a place, as Arm's `$x` and the assembler's `.L1` do."""
    return not name or name.startswith((b"$", b".L"))


class SymbolTable:
    """Functions by their ranges of addresses.

    `describe` makes the symbols on demand, because most of a large table is never sampled.
    """

    def __init__(
        self,
        starts: Addresses,
        ends: Addresses,
        describe: Callable[[NDArray[np.intp]], list[Symbol]],
        unsized_starts: Addresses = _NONE,
    ) -> None:
        self._order = np.lexsort((ends, starts))
        self._starts, self._ends = starts[self._order], ends[self._order]
        self._describe, self._unsized_starts = describe, unsized_starts
        # For each entry, the one so far that reaches furthest: what encloses a nested symbol.
        leads = self._ends >= np.maximum.accumulate(self._ends)
        self._enclosing = np.maximum.accumulate(np.where(leads, np.arange(len(leads)), 0))
        is_new = np.ones(len(leads), bool)
        is_new[1:] = (np.diff(self._starts) | np.diff(self._ends)) != 0
        self._first_alias = np.maximum.accumulate(np.where(is_new, np.arange(len(leads)), 0))

    @classmethod
    def of(cls, symbols: list[tuple[int, int, bytes]]) -> "SymbolTable":
        """Returns a table of symbols that are given as start, end and name."""
        spans = np.array([s[:2] for s in symbols], np.uint64).reshape(-1, 2)
        return cls(
            spans[:, 0],
            spans[:, 1],
            lambda numbers: [Symbol(symbols[n][2], symbols[n][0]) for n in numbers],
        )

    def __len__(self) -> int:
        return len(self._starts)

    def _entries_at(self, addresses: Addresses) -> NDArray[np.intp]:
        """Returns the number of the entry that covers each address, or -1."""
        if not len(self):
            return np.full(len(addresses), -1)
        nearest = np.maximum(np.searchsorted(self._starts, addresses, "right") - 1, 0)
        found = np.where(addresses < self._ends[nearest], nearest, self._enclosing[nearest])
        found[(addresses < self._starts[found]) | (addresses >= self._ends[found])] = -1
        return found

    def representatives(self, addresses: Addresses) -> NDArray[np.intp]:
        """Returns, for each address, the position of the one address to look up in its place.

        All addresses in a sized symbol get the same one. Any other address gets itself.
        """
        found, places = self._entries_at(addresses), np.arange(len(addresses))
        chosen = np.empty(len(self) + 1, np.intp)
        chosen[found] = places
        is_sized = np.append(~np.isin(self._starts, self._unsized_starts), False)
        return np.where(is_sized[found], chosen[found], places)

    def lookup(self, addresses: Addresses) -> list[Symbol | None]:
        """Returns the symbol that covers each address. Of aliases, it is the plainest."""
        found = self._entries_at(addresses)
        lasts = np.array(sorted({*found.tolist()} - {-1}), np.intp)
        counts = lasts + 1 - self._first_alias[lasts]
        aliases = np.repeat(lasts + 1 - np.cumsum(counts), counts) + np.arange(counts.sum())
        symbols = iter(self._describe(self._order[aliases]))
        best = {
            last: next(symbols) if count == 1 else _plainest(islice(symbols, count))
            for last, count in zip(lasts.tolist(), counts.tolist(), strict=True)
        }
        ends = self._ends[lasts].tolist()
        best = {
            n: symbol._replace(end=end) for (n, symbol), end in zip(best.items(), ends, strict=True)
        }
        return list(map(best.get, found.tolist()))

    def all(self) -> list[Symbol]:
        return list(dict.fromkeys(filter(None, self.lookup(self._starts))))


def _plainest(symbols: Iterable[Symbol]) -> Symbol:
    first, *others = sorted(symbols, key=_plainness)
    return first._replace(aliases=tuple(others)) if first.is_sized else first


def _plainness(s: Symbol) -> tuple[int, bool, int, bytes]:
    """Returns a key by which `malloc` sorts before its alias `__libc_malloc`."""
    return len(s.name) - len(s.name.lstrip(b"_")), s.is_local, len(s.name), s.name


def has_local_functions(file: ElfFile) -> bool:
    """Returns whether .symtab has static functions. If not it is partial, as after `strip -x`."""
    info = file.symbols(elf_file.SHT_SYMTAB)[0]["info"]
    return bool((info == (_LOCAL << 4 | _FUNCTION)).any())


def functions_of(file: ElfFile, table_type: int, section: int | None = None) -> SymbolTable:
    """Returns a table's functions by link address or, given a section, by the offset in it."""
    entries, names = file.symbols(table_type)
    kinds, sections = entries["info"] & 15, entries["section"]
    # Only in a complete table does the next symbol show where one without a size ends.
    is_complete = table_type == elf_file.SHT_SYMTAB and (
        file.is_relocatable or has_local_functions(file)
    )
    wanted = np.isin(kinds, (_FUNCTION, _INDIRECT_FUNCTION, _NO_TYPE)) & (sections != 0)
    wanted &= is_complete | (entries["size"] > 0)
    if section is not None:
        wanted &= sections == section
    elif file.sections:
        wanted &= np.isin(
            sections, [n for n, s in enumerate(file.sections) if s.flags & elf_file.SHF_EXECUTE]
        )
    for n in np.flatnonzero(wanted & ((entries["size"] == 0) | (entries["name"] == 0))).tolist():
        wanted[n] = not is_label(string_at(names, int(entries["name"][n])))
    chosen = np.flatnonzero(wanted)

    starts = entries["value"][chosen].astype(np.uint64)
    sizes = entries["size"][chosen].astype(np.uint64)
    if file.headers.machine == elf_file.EM_ARM:
        starts &= ~np.uint64(1)  # The lowest bit marks Thumb code.
    limits = np.array([(s.address + s.size) % 2**64 for s in file.sections] or [0], np.uint64)
    limits = limits[np.minimum(sections[chosen], len(limits) - 1)]
    if section is not None and section < len(file.sections):
        base = np.uint64(file.sections[section].address)
        limits -= base
        starts -= np.uint64(0) if file.is_relocatable else base
    ends = _ends(starts, sizes, limits)
    kept = ends > starts
    chosen, starts, sizes = chosen[kept], starts[kept], sizes[kept]
    source_files = np.flatnonzero(kinds == _FILE)

    def describe(numbers: NDArray[np.intp]) -> list[Symbol]:
        rows = entries[chosen[numbers]]
        are_local = rows["info"] >> 4 == _LOCAL
        files = np.where(are_local, np.searchsorted(source_files, chosen[numbers]), 0)
        sources = {0: b""} | {
            n: string_at(names, int(entries["name"][source_files[n - 1]]))
            for n in {*files.tolist()} - {0}
        }
        return list(
            map(
                Symbol,
                [
                    (name := string_at(names, at)).partition(b"@")[0] or name
                    for at in rows["name"].tolist()
                ],
                starts[numbers].tolist(),
                are_local.tolist(),
                map(sources.__getitem__, files.tolist()),
                (sizes[numbers] > 0).tolist(),
            )
        )

    return SymbolTable(starts, ends[kept], describe, starts[sizes == 0])


def _ends(starts: Addresses, sizes: Addresses, limits: Addresses) -> Addresses:
    """Returns where each symbol ends.

    One without a size runs to the next, unless it only labels a place in a sized one.
    """
    ends = starts + sizes
    if (is_unsized := sizes == 0).any():
        order = np.argsort(starts, kind="stable")
        after = np.searchsorted(starts[order], starts[is_unsized], "right")
        next_starts = np.append(starts[order], np.uint64(2**64 - 1))[after]
        is_inside = np.maximum.accumulate(ends[order])[after - 1] > starts[is_unsized]
        ends[is_unsized] = np.where(
            is_inside, starts[is_unsized], np.minimum(next_starts, limits[is_unsized])
        )
    return ends
