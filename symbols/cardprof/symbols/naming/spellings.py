"""How functions' names are put together, and which other names each one answers to.

A *clone* is a copy or a part of a function that a compiler made, such as `f.constprop.0`, `f.cold`
or `f.llvm.123`. It keeps its own row, and answers to the name in the source.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from cardprof.symbols.model import Function

OR = " or "
SAME_CODE = "same code as "
_CLONE_KINDS = (
    # GCC's.
    "constprop|isra|part|cold|lto_priv|localalias|simdclone|clone|_loopfn|_omp_cpyfn|"
    # LLVM's, and Go's for a function in assembly.
    "llvm|__uniq|__part|specialized|memprof|cfi|eh|resume|destroy|cleanup|abi0|abiinternal|"
    # Both compilers' versions of a function for several CPUs.
    r"default|resolver|ifunc|arch_[\w-]+|(?:avx|sse|ssse|fma|bmi|popcnt|_M)\w*"
)
# A bare number marks a nested function, or one of two static functions that LTO brought together.
# The demangler puts the whole suffix of a C++ or Rust symbol in parentheses.
_CLONE_SUFFIX = re.compile(rf"(?:\.(?:{_CLONE_KINDS}|\d+))+$| \(\.[\w.-]+\)$")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_REGION = re.compile(r"(.*) \(OpenMP region (\d+)(?:, line \d+)?\)(.*)", re.S)
_REGION_LINE = re.compile(r"(\(OpenMP region \d+), line \d+")
_IN_FORTRAN_MODULE = re.compile(r"([a-z]\w*)::([a-z]\w*)")
_UP_TO_PARAMETERS = re.compile(r"(?:\(anonymous namespace\)|operator\(\)|\.\(\*[^)]*\)|[^(])+")


def of_folded(names: Iterable[str]) -> str:
    """Returns the name of code that several functions share."""
    return OR.join(sorted(names))


def same_code_as(others: list[str]) -> str:
    """Returns the `where` of a folded function that ran, given those that did not."""
    if not others:
        return ""
    more = f" and {len(others) - 1} more" if len(others) > 1 else ""
    return f"{SAME_CODE}{min(others)}{more}"


def is_singled_out(function: Function) -> bool:
    """Returns whether it is the one that ran of several functions that share their code."""
    return function.where.startswith(SAME_CODE) and OR not in function.name


def of_region(function: str, number: int, line: int = 0) -> str:
    """Returns the name of an OpenMP region in a function. A line of 0 is unknown."""
    return f"{function} (OpenMP region {number}{f', line {line}' if line else ''})"


def without_region_line(name: str) -> str:
    """Returns the name without an OpenMP region's line, which any edit above it changes."""
    return _REGION_LINE.sub(r"\1", name)


@lru_cache(1 << 16)
def names_of(function: str) -> tuple[str, ...]:
    """Returns all names that a function answers to in a filter, with the one shown first.

    Those are each of the functions that were folded into it, the function that it is a clone or an
    OpenMP region of, these without C++'s parameters, and the symbols of Fortran and OpenMP.
    """
    names = [function]
    for name in function.split(OR):
        names += [name, without_region_line(name)]
        symbol_suffix = ""
        if region := _REGION.fullmatch(name):
            name, symbol_suffix = region[1], f"._omp_fn.{region[2]}"
        source_name = _CLONE_SUFFIX.sub("", name)
        plain = [name, source_name, _RUST_HASH.sub("", source_name)]
        if start := _UP_TO_PARAMETERS.match(source_name):
            plain.append(start[0])
        if in_module := _IN_FORTRAN_MODULE.fullmatch(source_name):
            plain += [in_module.expand(r"__\1_MOD_\2"), in_module.expand(r"_QM\1P\2")]
        names += plain + [each + symbol_suffix for each in plain]
    return tuple(dict.fromkeys(filter(None, names))) or (function,)
