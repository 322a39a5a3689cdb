"""Names the functions of which a symbol alone says too little: folded ones, and OpenMP regions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cardprof.common.errors import DamagedFile
from cardprof.symbols.dwarf.lines import LineFinder
from cardprof.symbols.dwarf.messages import Question, Reply
from cardprof.symbols.elf import references
from cardprof.symbols.elf.binary import Binary
from cardprof.symbols.elf.symbol_table import Symbol
from cardprof.symbols.model import Kind, Module
from cardprof.symbols.naming import folded, spellings
from cardprof.symbols.naming.demangle import region_of
from cardprof.symbols.search import holders
from cardprof.symbols.search.search import Search

Location = tuple[Module, int]
# Given the positions of some offsets that are being named, it returns the locations from which the
# function at each was called. None stands for a stack that has no caller.
Callers = Callable[[list[int]], list[set[Location | None]]]

_DEEPEST_NESTING = 8


class SourceName(NamedTuple):
    name: str
    where: str = ""


class SourceNames:
    """Finds those names. It reads DWARF only for them, and must then be closed."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._finder = LineFinder(search)

    def close(self) -> None:
        self._finder.close()

    def of(
        self, module: Module, binary: Binary, symbols: list[Symbol | None], callers: Callers | None
    ) -> dict[Symbol, SourceName]:
        """Returns a name for each of the symbols that needs a better one than its own."""
        distinct = set(filter(None, symbols))
        names = self._regions(binary, distinct)
        shared = _folded_among(binary, distinct)
        called_from: dict[Symbol, set[Location | None]] = defaultdict(set)
        if shared and callers:
            positions = {
                n: symbol for n, symbol in enumerate(symbols) if symbol and symbol in shared
            }
            for symbol, places in zip(positions.values(), callers(list(positions)), strict=True):
                called_from[symbol] |= {
                    place for place in places if not _is_in(place, module, binary, symbol)
                }
        callees = self._callees(set().union(*called_from.values()), module, binary)
        for symbol, functions in shared.items():
            ran = folded.meant(functions, (callees.get(place, []) for place in called_from[symbol]))
            others = [name for name in functions if name not in ran]
            names[symbol] = SourceName(spellings.of_folded(ran), spellings.same_code_as(others))
        return names

    def _callees(
        self, places: set[Location | None], module: Module, binary: Binary
    ) -> dict[Location | None, list[bytes]]:
        """Returns what the source calls at each of those places where DWARF says so."""
        offsets_in = defaultdict(list)
        for caller, offset in filter(None, places):
            if caller.kind == Kind.FILE:
                offsets_in[caller].append(offset)
        callees: dict[Location | None, list[bytes]] = {}
        for caller, offsets in offsets_in.items():
            home = binary
            if caller is not module:
                home = holders.program(caller, self._search, holders.Need.SYMBOLS).binary
            if not home.found.dwarf:
                continue
            addresses = home.addresses(np.array(offsets, np.uint64))
            symbols = home.symbols(addresses)
            # A folded caller may have been any of its functions, and each calls its own.
            unsure = _folded_among(home, filter(None, symbols))
            reply = self._ask(Question.CALLEES, home, (addresses + np.uint64(1)).tolist())
            for offset, symbol, names in zip(offsets, symbols, reply.callees, strict=False):
                if symbol not in unsure:
                    callees[caller, offset] = names
        return callees

    def _regions(self, binary: Binary, symbols: set[Symbol]) -> dict[Symbol, SourceName]:
        regions = {symbol: region for symbol in symbols if (region := region_of(symbol.name))}
        lines = self._ask(Question.FIRST_LINES, binary, [s.start for s in regions]).first_lines
        names = {}
        for n, (symbol, region) in enumerate(regions.items()):
            whole = region._replace(parent=region.parent or self._parent(binary, symbol))
            # A region's cold part begins at some other line.
            line = lines[n] if lines and b".cold" not in region.suffix else 0
            names[symbol] = SourceName(whole.name(line))
        return names

    def _parent(self, binary: Binary, region: Symbol) -> bytes:
        """Returns the function that hands a region to the OpenMP runtime, if just one does."""
        starts = {region.start}
        parents: set[bytes] = set()
        for _ in range(_DEEPEST_NESTING):
            if not (starts and (code := binary.found.code)):
                break
            uses = [at for start in starts for at in references.nearby(code, start)]
            inlined = self._ask(Question.FUNCTIONS, binary, uses).functions or [[]] * len(uses)
            starts = set()
            for user, names in zip(binary.symbols(np.array(uses, np.uint64)), inlined, strict=True):
                if user and region_of(name := next(filter(None, names), user.name)):
                    starts.add(user.start)
                elif user:
                    parents.add(name)
        return parents.pop() if len(parents) == 1 else b""

    def _ask(self, question: Question, binary: Binary, addresses: list[int]) -> Reply:
        """Returns an empty reply if there is no DWARF. Tables with lines report any damage."""
        if addresses and binary.found.dwarf:
            with suppress(DamagedFile, OSError):
                return self._finder.ask(question, binary.found.dwarf, addresses, binary.path)
        return Reply()


def _folded_among(binary: Binary, symbols: Iterable[Symbol]) -> Mapping[Symbol, list[str]]:
    """Returns the symbols whose code is that of several functions, with their names."""
    if not (with_aliases := {symbol for symbol in symbols if symbol.aliases}):
        return {}
    linker_folds = any(map(folded.linker_can_fold, binary.found.files))
    found = {symbol: folded.functions_at(symbol, linker_folds) for symbol in with_aliases}
    return {symbol: names for symbol, names in found.items() if len(names) > 1}


def _is_in(place: Location | None, module: Module, binary: Binary, symbol: Symbol) -> bool:
    """Returns whether a call is a recursive one, which says nothing new."""
    if not place or place[0] is not module:
        return False
    return symbol.start <= binary.address(place[1]) < symbol.end
