"""Says how a buffer's content differs from what it should be."""

import ctypes
import math
import statistics
import struct
from ctypes import byref, c_double, c_uint64

from cardprof.common.native import native_path
from cardprof.common.trials.value_types import ValueType

BYTES = ValueType("uchar")  # For a buffer of an unknown type.
_TOLERANCES = {"half": 1e-2, "float": 1e-4, "double": 1e-9}
_SAMPLED = 1001

_differences = ctypes.CDLL(native_path("libcardprof_compare.so")).cardprof_differences
_differences.restype = c_uint64


def difference(
    name: str, got: bytearray, wanted: bytearray, kind: ValueType, tolerance: float | None
) -> str:
    """Returns a phrase about the elements that differ, which is empty if none does.

    A float may be off by the tolerance times the sum of its own size and a typical element's. The
    second part is for values near zero, which have the rounding errors of their larger terms.
    """
    count, first = len(wanted) // kind.element_bytes, c_uint64()
    if tolerance is None:
        tolerance = _TOLERANCES.get(kind.element, 0)
    layout = c_uint64(count), kind.element_bytes, kind.lanes, kind.stride, kind.is_float
    bounds = c_double(tolerance), c_double(_typical(wanted, kind) if kind.is_float else 0)
    both = [byref(ctypes.c_char.from_buffer(content)) for content in (got, wanted)]
    if not (differing := _differences(*both, *layout, *bounds, byref(first))):
        return ""
    values = [_element(content, kind, first.value) for content in (got, wanted)]
    is_now, should_be = (f"{value:.9g}" if kind.is_float else str(value) for value in values)
    return (
        f"{differing:,} of the {count // kind.stride * kind.lanes:,} values in {name} "
        f"{'differs' if differing == 1 else 'differ'}, and {name}[{first.value}] is {is_now} "
        f"instead of {should_be}"
    )


def _element(content: bytearray, kind: ValueType, place: int) -> float:
    value: float = struct.unpack_from("<" + kind.code, content, place * kind.element_bytes)[0]
    return value


def _typical(content: bytearray, kind: ValueType) -> float:
    """Returns the median size of the elements that are not zero. A mean would follow a sentinel."""
    count = len(content) // kind.element_bytes
    places = range(0, count, count // _SAMPLED | 1)
    sizes = [abs(_element(content, kind, place)) for place in places]
    return statistics.median([size for size in sizes if size and math.isfinite(size)] or [0.0])
