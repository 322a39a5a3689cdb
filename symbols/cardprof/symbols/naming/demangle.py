"""Gives a symbol the name that its author wrote."""

import re

import pydemumble

from cardprof.common.text import text

_MAX_MANGLED_BYTES = 4096  # The demangler recurses, and its output can grow exponentially.
# A vector variant, PoCL's work-group wrapper, and the inner function of Intel's runtime.
_KERNEL_WRAPPERS = (
    re.compile(rb"_ZGV[a-zA-Z][NM]\d+[a-zA-Z0-9]*_(.+)", re.S),
    re.compile(rb"_pocl_kernel_(.+?)(?:_workgroup(?:_fast)?)?", re.S),
    re.compile(rb"__(.+)_separated_args", re.S),
)


def demangle(symbol: bytes) -> str:
    name, at, suffix = symbol.partition(b"@")
    if name.startswith((b"_Z", b"_R")) and name.isascii() and len(name) <= _MAX_MANGLED_BYTES:
        return (pydemumble.demangle(name.decode()) or name.decode()) + text(at + suffix)
    return text(symbol)


def kernel_name(symbol: bytes) -> str:
    """Returns the name of code that was made at run time, without its runtime's wrapping."""
    for wrapper in _KERNEL_WRAPPERS if symbol.startswith(b"_") else ():
        if match := wrapper.fullmatch(symbol):
            symbol = match[1]
    # SYCL names a kernel after a C++ type.
    return demangle(symbol).removeprefix("typeinfo name for ")
