"""Gives a symbol the name that its author wrote."""

import re
from typing import NamedTuple

import pydemumble

from cardprof.common.text import text
from cardprof.symbols.naming import spellings

_MAX_MANGLED_BYTES = 4096  # The demangler recurses, and its output can grow exponentially.
# A vector variant, PoCL's work-group wrapper, and the inner function of Intel's runtime.
_KERNEL_WRAPPERS = (
    re.compile(rb"_ZGV[a-zA-Z][NM]\d+[a-zA-Z0-9]*_(.+)", re.S),
    re.compile(rb"_pocl_kernel_(.+?)(?:_workgroup(?:_fast)?)?", re.S),
    re.compile(rb"__(.+)_separated_args", re.S),
)
# gfortran's procedure in a module or a submodule.
_GFORTRAN = re.compile(rb"__([a-z][a-z0-9_.]*)_MOD_([a-z_].*)", re.S)
# flang's scopes are the module, its submodules and the host procedures, each after a capital.
_FLANG = re.compile(rb"_Q((?:[MSF][a-z0-9_]*)*P[a-z0-9_]+)(\..*)?", re.S)
# An OpenMP region from GCC, flang and clang. Before version 17, clang leaves out the function.
_OUTLINED = re.compile(
    rb"(.*?)(?:\._omp_fn|\.\.omp_par|\.omp_task_entry\.|\.omp_outlined|_debug__(?=\.omp_outlined))+"
    rb"(?:\.?_debug__|\.(?![a-z\d_]))?(?:\.(\d{1,9}))?(\..+)?",
    re.S,
)


class Region(NamedTuple):
    """An OpenMP region, which a compiler has made into a function of its own."""

    parent: bytes  # The symbol of the function that it was written in. Empty if it is unknown.
    number: int
    suffix: bytes  # If it is a clone.

    def name(self, line: int = 0) -> str:
        parent = demangle(self.parent) or "[unknown]"
        return spellings.of_region(parent, self.number, line) + text(self.suffix)


def region_of(symbol: bytes) -> Region | None:
    """Returns the OpenMP region that a symbol stands for, if it stands for one."""
    if b"omp_" not in symbol or not (match := _OUTLINED.fullmatch(symbol)):
        return None
    return Region(match[1], int(match[2] or 0), match[3] or b"")


def demangle(symbol: bytes) -> str:
    """Returns the name in the source, for a symbol of C++, Rust, Fortran or OpenMP."""
    if (region := region_of(symbol)) and region.parent:
        return region.name()
    name, at, suffix = symbol.partition(b"@")
    if name.startswith((b"_Z", b"_R")) and name.isascii() and len(name) <= _MAX_MANGLED_BYTES:
        return (pydemumble.demangle(name.decode()) or name.decode()) + text(at + suffix)
    if match := _GFORTRAN.fullmatch(name):
        return text(match[1].replace(b".", b"::") + b"::" + match[2] + at + suffix)
    if match := _FLANG.fullmatch(name):
        scopes = filter(None, re.split(rb"[MSFP]", match[1]))
        return text(b"::".join(scopes) + (match[2] or b"") + at + suffix)
    return text(symbol)


def is_same_function(shown: str, in_dwarf: bytes) -> bool:
    """Returns whether a name from DWARF, which may lack its scope, is that of a function."""
    name = demangle(in_dwarf)
    endings = (f"::{name}", f" {name}")
    return any(each == name or each.endswith(endings) for each in spellings.names_of(shown))


def kernel_name(symbol: bytes) -> str:
    """Returns the name of code that was made at run time, without its runtime's wrapping."""
    for wrapper in _KERNEL_WRAPPERS if symbol.startswith(b"_") else ():
        if match := wrapper.fullmatch(symbol):
            symbol = match[1]
    # SYCL names a kernel after a C++ type.
    return demangle(symbol).removeprefix("typeinfo name for ")
