"""Symbol listings: kallsyms, System.map and the output of `nm`, with or without sizes."""

import re
from collections import defaultdict
from functools import cached_property

import numpy as np

from cardprof.symbols.symbol_table import Symbol, SymbolTable, is_label

MAX_LISTING_BYTES = 256 << 20
_LINE = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*(?:0x)?([0-9a-f]{1,16})[ \t]+(?:(?:0x)?([0-9a-f]{2,16})[ \t]+)?"
    rb"([a-z?])[ \t]+(\S.*)",
    re.I | re.M,
)
_IN_MODULE = re.compile(rb"(\S+)\s+\[(\S+)\]")
_CODE = b"tTwWi"


class Listing:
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
        """The lowest and highest address of a function."""
        starts = [int(row[0], 16) for row in self._rows if row[2] in _CODE] or [0]
        return min(starts), max(starts)

    def table(self, end: int, module: bytes = b"") -> SymbolTable:
        """A symbol without a size runs to the next of any kind, and the last one to `end`."""
        rows = [row for row in self._by_module.get(module, ()) if not is_label(row[3])]
        starts = np.array([int(row[0], 16) for row in rows], np.uint64)
        sizes = np.array([int(row[1], 16) if row[1] else 0 for row in rows], np.uint64)
        bounds = np.append(np.sort(starts), np.uint64(min(max(end, 0), 2**64 - 1)))
        following = bounds[np.searchsorted(bounds[:-1], starts, "right")]
        ends = np.where(sizes > 0, starts + sizes, following)
        code = np.flatnonzero(np.array([row[2] in _CODE for row in rows], bool) & (ends > starts))

        def describe(n: int) -> Symbol:
            address, _, kind, name = rows[code[n]]
            return Symbol(name.rstrip(), int(address, 16), is_local=kind.islower())

        return SymbolTable(starts[code], ends[code], describe)
