"""Gives each distinct location of a module its function, or the reason why it has none."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cardprof.common.errors import DamagedFile
from cardprof.common.text import text
from cardprof.symbols.elf.binary import Binary
from cardprof.symbols.elf.symbol_table import Addresses, Symbol
from cardprof.symbols.model import (
    CUT_STACK,
    DYNAMIC,
    Attempt,
    Explanation,
    Function,
    Kind,
    Module,
    Rank,
    Way,
)
from cardprof.symbols.naming import reasons
from cardprof.symbols.naming.demangle import demangle, kernel_name
from cardprof.symbols.naming.elf_symbols import in_elf_files
from cardprof.symbols.naming.linux import LinuxSymbols
from cardprof.symbols.naming.source_names import Callers, SourceName, SourceNames
from cardprof.symbols.search import holders
from cardprof.symbols.search.firmware import Firmware
from cardprof.symbols.search.holders import Need
from cardprof.symbols.search.search import DAMAGED, Found, Search

# Language virtual machines use the other ways, for code that is the application itself.
_KERNEL_WAYS = (Way.ITT, Way.IJIT, Way.GDB, Way.LAUNCH, Way.GPU)
_HIDDEN = "[hidden address]"


def only_function(module: Module) -> Function | None:
    """Returns a module's function if it has just one, as a JIT's thousands of modules do."""
    if module.kind == Kind.CUT:
        return Function(CUT_STACK, CUT_STACK)
    if module.kind == Kind.COMMAND:
        return Function(text(module.path), module.name, module.where, module.is_kernel)
    if module.kind == Kind.PYTHON:
        return Function(module.function, module.name, module.where)
    if (load := module.load) and load.name and holders.of_load(load):
        return _announced(load.name, load.way in _KERNEL_WAYS)
    return None


@lru_cache(1 << 14)  # A JIT compiles one function many times.
def _announced(name: bytes, is_kernel: bool) -> Function:
    return Function(kernel_name(name), DYNAMIC, is_kernel=is_kernel)


class Namer:
    """Names the locations of one module after another, and collects why some have no name."""

    def __init__(self, search: Search) -> None:
        self.explanations: dict[Explanation, int] = {}
        self.rejected: dict[tuple[str, Attempt], None] = {}  # Also for modules that got names.
        self.ranks: dict[bytes, Rank] = {}  # Of the files, by module key.
        self._search = search
        self._latest: tuple[Module, Binary] | None = None
        self._linux = LinuxSymbols(search)
        self._source_names = SourceNames(search)

    def close(self) -> None:
        """Ends the process that reads DWARF, if any name needed it."""
        self._source_names.close()

    def representatives(self, module: Module, offsets: Addresses) -> NDArray[np.intp]:
        """Returns, for each offset, the position of one in its function. Only those need naming."""
        if module.kind == Kind.FILE:
            with suppress(DamagedFile, OSError):  # `functions` says why.
                binary = self._binary(module)
                return binary.representatives(binary.addresses(offsets))
        return np.arange(len(offsets))

    def _binary(self, module: Module) -> Binary:
        """Returns the module's binary. Only the latest is kept, since its tables are large."""
        if not self._latest or self._latest[0] is not module:
            self._latest = module, holders.program(module, self._search, Need.SYMBOLS).binary
        return self._latest[1]

    def functions(
        self,
        module: Module,
        offsets: Addresses,
        is_only_caller: NDArray[np.bool_] | bool = False,
        callers: Callers | None = None,
    ) -> list[Function]:
        """Returns the function at each offset. An unnamed one has the number of its explanation.

        `is_only_caller` marks the offsets that occur before return addresses and have no samples.
        Without `callers`, code that several functions share is named after all of them.
        """
        if function := only_function(module):
            return [function] * len(offsets)
        try:
            match module.kind:
                case Kind.FILE:
                    return self._in_file(
                        module, offsets, np.broadcast_to(is_only_caller, len(offsets)), callers
                    )
                case Kind.MARK:
                    return [self._mark(module)] * len(offsets)
                case Kind.JIT:
                    return self._in_load(module, offsets)
                case Kind.LINUX | Kind.LINUX_MODULE:
                    return self._in_linux(module, offsets)
        except (DamagedFile, OSError) as error:
            found = Found(
                [], [Attempt(text(module.path) or module.name, f"{DAMAGED}: {error}", True)]
            )
            return self._unnamed(module.name, offsets.tolist(), reasons.for_file(module, found))
        return self._at_addresses(module, offsets)

    def _mark(self, module: Module) -> Function:
        if not module.why:
            return Function(module.name, module.name)
        return Function(module.name, module.name, explanation=self._number_of(module.why))

    def _number_of(self, why: Explanation) -> int:
        return self.explanations.setdefault(why, len(self.explanations))

    def _in_file(
        self,
        module: Module,
        offsets: Addresses,
        is_only_caller: NDArray[np.bool_],
        callers: Callers | None,
    ) -> list[Function]:
        binary = self._binary(module)
        self._remember_rejections(module, found := binary.found)
        self.ranks[module.key] = binary.rank
        addresses = binary.addresses(offsets)
        symbols = binary.symbols(addresses)
        starts, returns = offsets.tolist(), []
        for n in [n for n, symbol in enumerate(symbols) if not symbol]:
            if entry := binary.frame_entry(int(addresses[n])):
                starts[n] = max(starts[n] - (int(addresses[n]) - entry.start), 0)
            elif is_only_caller[n]:
                returns.append(n)
        for n, symbol in zip(returns, binary.entered_by_return(addresses[returns]), strict=True):
            symbols[n] = symbol
        # A kernel's wrappers are one function to its author, whatever their symbols.
        better = (
            {} if module.is_dynamic else self._source_names.of(module, binary, symbols, callers)
        )
        return self._merge(
            module,
            symbols,
            starts,
            lambda: reasons.for_file(
                module, found, bool(binary.spans), binary.is_located(addresses)
            ),
            better,
        )

    def _in_linux(self, module: Module, offsets: Addresses) -> list[Function]:
        symbols, found = self._linux.symbols(module, offsets)
        self._remember_rejections(module, found)
        if module.kind == Kind.LINUX and not module.anchor_address:  # It has no known start.
            number = self._number_of(reasons.for_file(module, found))
            return [Function(_HIDDEN, module.name, explanation=number)] * len(offsets)
        return self._merge(
            module, symbols, offsets.tolist(), lambda: reasons.for_file(module, found)
        )

    def _in_load(self, module: Module, offsets: Addresses) -> list[Function]:
        symbols = in_elf_files(module, offsets, self._search)
        return self._merge(
            module, symbols, offsets.tolist(), lambda: reasons.for_object(module, [])
        )

    def _at_addresses(self, module: Module, addresses: Addresses) -> list[Function]:
        """Returns the functions of code without a file, which only firmware images can name."""
        starts = np.array(sorted(module.range_starts), np.uint64)
        shown = (
            starts[np.searchsorted(starts, addresses, "right") - 1] if len(starts) else addresses
        )
        functions = self._unnamed(module.name, shown.tolist(), reasons.for_address(module))
        for inside, firmware in holders.parts(module, addresses, self._search, Need.SYMBOLS):
            if isinstance(firmware, Firmware):
                image = Module(Kind.FILE, path=firmware.name.encode())
                offsets = (addresses[inside] - np.uint64(firmware.image.start)).tolist()
                named = self._merge(
                    image, firmware.symbols(addresses[inside]), offsets, firmware.explanation
                )
                for n, function in zip(inside.tolist(), named, strict=True):
                    functions[n] = function
        return functions

    def _merge(
        self,
        module: Module,
        symbols: list[Symbol | None],
        offsets: list[int],
        explain: Callable[[], Explanation],
        better: Mapping[Symbol, SourceName] | None = None,
    ) -> list[Function]:
        """Returns each symbol's function, or an unnamed one at the offset where there is none."""
        named = _named(module, set(filter(None, symbols)), better or {})
        if all(symbols):
            return list(map(named.__getitem__, symbols))  # type: ignore[arg-type]
        missing = [offset for symbol, offset in zip(symbols, offsets, strict=True) if not symbol]
        unnamed = iter(self._unnamed(module.name, missing, explain()) if missing else ())
        return [named[symbol] if symbol else next(unnamed) for symbol in symbols]

    def _unnamed(self, module: str, offsets: list[int], why: Explanation) -> list[Function]:
        number = self._number_of(why)
        made = {
            at: Function(f"{module}+{at:#x}", module, explanation=number) for at in set(offsets)
        }
        return [made[offset] for offset in offsets]

    def _remember_rejections(self, module: Module, found: Found) -> None:
        self.rejected.update({(module.name, a): None for a in found.attempts if a.rejected})


def _named(
    module: Module, symbols: set[Symbol], better: Mapping[Symbol, SourceName]
) -> dict[Symbol, Function]:
    """Returns each symbol's function. Two of one name are told apart by their file or address."""
    is_dynamic = module.is_dynamic or module.load is not None
    is_kernel = module.is_dynamic or (module.load is not None and module.load.way in _KERNEL_WAYS)
    spell, module_name = kernel_name if is_dynamic else demangle, module.name
    namesakes = defaultdict(list)
    for symbol in symbols:
        namesakes[better.get(symbol) or (spell(symbol.name), "")].append(symbol)
    named = {}
    for (name, remark), group in namesakes.items():
        function = Function(name, module_name, remark, is_kernel)
        # A kernel's variants are one kernel to its author, and so are a function's PLT stubs.
        are_one = len(group) == 1 or is_dynamic or name.endswith("@plt")
        sources = [symbol.source for symbol in group]
        for symbol in group:
            by_file = symbol.source and sources.count(symbol.source) == 1
            where = text(symbol.source) if by_file else f"{symbol.start:#x}"
            named[symbol] = function if are_one else replace(function, where=where)
    return named
