"""Reads symbol listings: kallsyms, System.map and the output of `nm`, with or without sizes."""

import re
from collections import defaultdict
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cardprof.symbols.elf.symbol_table import Addresses, Symbol, SymbolTable, is_label

MAX_LISTING_BYTES = 256 << 20
_LINE = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*(?:0x)?([0-9a-f]{1,16})[ \t]+(?:(?:0x)?([0-9a-f]{2,16})[ \t]+)?"
    rb"([a-z?])[ \t]+(\S.*)",
    re.I | re.M,
)
_IN_MODULE = re.compile(rb"(\S+)\s+\[(\S+)\]")
_CODE = b"tTwWi"


class Listing:
    """The symbols in a text file, one a line. Lines of any other shape are ignored."""

    def __init__(self, content: bytes) -> None:
        self._rows: list[tuple[bytes, ...]] = _LINE.findall(content.replace(b"\r", b"\n"))

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def _by_module(self) -> dict[bytes, list[tuple[bytes, ...]]]:
        groups = defaultdict(list)
        for row in self._rows:
            if b"[" in row[3] and (match := _IN_MODULE.fullmatch(row[3].rstrip())):
                groups[match[2]].append((*row[:3], match[1]))
            else:
                groups[b""].append(row)
        return groups

    def address_of(self, name: bytes) -> int | None:
        rows = (row for row in self._rows if row[3].startswith(name) and row[3].rstrip() == name)
        return next((int(row[0], 16) for row in rows), None)

    def code_span(self) -> tuple[int, int]:
        """Returns the lowest and highest address of a function."""
        starts = [int(row[0], 16) for row in self._rows if row[2] in _CODE] or [0]
        return min(starts), max(starts)

    def table(self, end: int, module: bytes = b"") -> SymbolTable:
        """Returns the functions of one Linux module, or those that are in none.

        A symbol without a size runs to the next of any kind, and the last one to `end`.
        """
        rows = [row for row in self._by_module.get(module, ()) if not is_label(row[3])]
        starts = np.array([int(row[0], 16) for row in rows], np.uint64)
        sizes = np.array([int(row[1], 16) if row[1] else 0 for row in rows], np.uint64)
        bounds = np.append(np.sort(starts), np.uint64(min(max(end, 0), 2**64 - 1)))
        next_starts = bounds[np.searchsorted(bounds[:-1], starts, "right")]
        ends = np.where(sizes > 0, starts + sizes, next_starts)
        code = np.flatnonzero(np.array([row[2] in _CODE for row in rows], bool) & (ends > starts))

        def describe(numbers: NDArray[np.intp]) -> list[Symbol]:
            return [
                Symbol(name.rstrip(), int(address, 16), is_local=kind.islower())
                for address, _, kind, name in map(rows.__getitem__, code[numbers].tolist())
            ]

        return SymbolTable(starts[code], ends[code], describe)


class Kallsyms:
    """Linux's own listing. It has fixed columns, so its 100,000 lines need not each be parsed."""

    def __init__(self, content: bytes) -> None:
        self._content, self._width = content, content.find(b" ", 0, 17)
        data = np.frombuffer(content, np.uint8)
        starts = np.append(0, np.flatnonzero(data == ord("\n")) + 1)
        starts = starts[starts + self._width + 4 < len(data)]
        first, second = data[starts + self._width + 3], data[starts + self._width + 4]
        starts = starts[(first != ord("$")) & ((first != ord(".")) | (second != ord("L")))]
        self._keys = np.empty(0, "S1")
        if self._width > 0:
            windows = np.lib.stride_tricks.sliding_window_view(data, self._width)
            self._keys = windows[starts].view(f"S{self._width}").ravel()
        order = np.argsort(self._keys, kind="stable")
        self._keys, self._starts = self._keys[order], starts[order]

    def before(self, addresses: Addresses) -> Listing:
        """Returns the nearest symbols at or below these addresses, and those that end them."""
        wanted = np.array([b"%0*x" % (self._width, address) for address in addresses.tolist()], "S")
        after = np.searchsorted(self._keys, wanted, "right")
        after = np.unique(after[after > 0])
        first_aliases = np.searchsorted(self._keys, self._keys[after - 1])
        spans = zip(first_aliases.tolist(), after.tolist(), strict=True)
        rows = sorted({row for first, end in spans for row in range(first, end + 1)})
        starts = self._starts[[row for row in rows if row < len(self._starts)]].tolist()
        return Listing(
            b"".join(self._content[at : self._content.find(b"\n", at) + 1] for at in starts)
        )
