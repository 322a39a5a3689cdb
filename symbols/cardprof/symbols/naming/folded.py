"""Tells which functions share the code at one address, and which of them a call meant.

A linker *folds* functions whose code is identical (`--icf`), and so do compilers. Their symbols
then look just like the *aliases* of a single function, such as `malloc` and `__libc_malloc`.
"""

from collections.abc import Iterable

from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.symbol_table import Symbol
from cardprof.symbols.naming.demangle import demangle, is_same_function

_MANGLED = (b"_Z", b"_R")
_FOLDING_LINKERS = (b"LLD", b"mold", b"Wild")


def linker_can_fold(file: ElfFile) -> bool:
    """Returns whether the file says that a linker other than GNU's ld made it."""
    comment = file.data(file.section(b".comment"))
    is_gold = bool(file.section(b".note.gnu.gold-version"))
    return is_gold or any(linker in comment for linker in _FOLDING_LINKERS)


def functions_at(symbol: Symbol, linker_folds: bool) -> list[str]:
    """Returns the names of the distinct functions that have this symbol's code.

    The symbol's aliases come with the plainest first, so that one stands for its variants.
    """
    kept = [symbol]
    for alias in symbol.aliases:
        # A compiler folds the functions of C++ and Rust, and the static ones of C.
        are_static = all(s.is_local and not s.name.startswith(b"_") for s in (symbol, alias))
        are_mangled = symbol.name.startswith(_MANGLED) and alias.name.startswith(_MANGLED)
        may_be_folded = linker_folds or are_static or are_mangled
        if may_be_folded and not any(_is_variant(alias.name, other.name) for other in kept):
            kept.append(alias)
    return list(dict.fromkeys(demangle(each.name) for each in kept))


def meant(names: list[str], callees: Iterable[list[bytes]]) -> list[str]:
    """Returns those of the folded functions that ran, or all if any call leaves that open.

    `callees` has, for each place that the code was called from, what the source calls there.
    """
    called: set[str] = set()
    for at_one_place in callees:
        fitting = {n for n in names for callee in at_one_place if is_same_function(n, callee)}
        if not fitting:
            return names
        called |= fitting
    return [name for name in names if name in called] or names


def _is_variant(alias: bytes, name: bytes) -> bool:
    """Returns whether libraries and compilers commonly give a function of `name` this alias."""
    if alias.startswith(name + b".") or alias == name + b"64":
        return True
    is_internal = alias.startswith(b"_") and not alias.startswith(_MANGLED)
    return is_internal and alias.removesuffix(b"64").endswith(b"_" + name.lstrip(b"_"))
