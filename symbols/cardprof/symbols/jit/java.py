"""Reads the records that the JVMTI agent writes to the code log.

agent/shims/java/events.c defines them.
"""

import re
import struct
from collections.abc import Iterator

from cardprof.common.errors import DamagedFile
from cardprof.symbols.jit.events import Event, Loaded, Unloaded
from cardprof.symbols.model import CodeLoad, Way

KINDS = _LOAD, _UNLOAD = 16, 17
_FIELDS = struct.Struct("<QII4I")
_LINE_ROW = struct.Struct("<II")
_LONGEST_DELAY_NS = 1_000_000_000
_PAGE_BITS = 12

_TYPE = re.compile(rb"(\[{0,255})(?:L([^;]*);|(.))", re.DOTALL)
_PRIMITIVES = {
    b"B": b"byte",
    b"C": b"char",
    b"D": b"double",
    b"F": b"float",
    b"I": b"int",
    b"J": b"long",
    b"S": b"short",
    b"V": b"void",
    b"Z": b"boolean",
}
# A signature has slashes between packages, and a dot before the suffix of a hidden class.
_AS_IN_SOURCE = bytes.maketrans(b"/.", b"./")


class JavaCode:
    """Turns the records of one JVM into loads and unloads.

    A JVM runs a method as soon as it is compiled, and tells agents later, from another thread. So a
    load counts from up to a second before its record, but not from before its memory was freed.
    """

    def __init__(self) -> None:
        self._first_ns = 0
        self._sizes: dict[int, int] = {}  # Of the code that is loaded, by its address.
        self._freed_ns: dict[int, int] = {}  # When code was last unloaded, by page.

    def record(self, kind: int, body: bytes, time_ns: int) -> Iterator[Event]:
        self._first_ns = self._first_ns or time_ns
        if kind == _UNLOAD:
            (start,) = struct.unpack("<Q", body)
            if size := self._sizes.pop(start, 0):
                self._freed_ns.update(dict.fromkeys(_pages(start, size), time_ns))
                yield Unloaded(time_ns, start, size)
            return
        start, load = _parse_load(body)
        if start not in self._sizes:  # Otherwise other code was there until an unknown time.
            freed_ns = max(self._freed_ns.get(page, 0) for page in _pages(start, load.size))
            time_ns = max(time_ns - _LONGEST_DELAY_NS, self._first_ns, freed_ns)
        self._sizes[start] = load.size
        yield Loaded(time_ns, start, load)


def _pages(start: int, size: int) -> range:
    return range(start >> _PAGE_BITS, ((start + size - 1) >> _PAGE_BITS) + 1)


def _parse_load(body: bytes) -> tuple[int, CodeLoad]:
    start, size, line_count, *text_sizes = _FIELDS.unpack_from(body)
    parts, at = [], _FIELDS.size
    for part_size in (line_count * _LINE_ROW.size, *text_sizes, size):
        parts.append(body[at : at + part_size])
        at += part_size
    if not size or at != len(body):
        raise DamagedFile("the sizes in a record of Java code do not add up")
    rows, class_signature, name, signature, file_name, code = parts
    # A class file names its source without a folder, which by convention is its package.
    path = class_signature[1 : class_signature.rfind(b"/") + 1] + file_name
    lines, offset = [], 0
    for end, line in sorted(_LINE_ROW.iter_unpack(rows)):
        lines.append((offset, path, line))
        offset = end
    if lines:
        lines.append((offset, b"", 0))
    if signature:
        name = _method_name(class_signature, name, signature)
    return start, CodeLoad(Way.JVMTI, size, name, code, lines)


def _method_name(class_signature: bytes, name: bytes, signature: bytes) -> bytes:
    """Returns a name as the JVM's own perf map spells it: `int java.lang.String.indexOf(int)`."""
    parameters, _, returned = signature[1:].partition(b")")
    return b"%s %s.%s(%s)" % (_types(returned), _types(class_signature), name, _types(parameters))


def _types(signatures: bytes) -> bytes:
    return b", ".join(
        (_PRIMITIVES.get(letter) or class_name.translate(_AS_IN_SOURCE)) + b"[]" * len(dimensions)
        for dimensions, class_name, letter in _TYPE.findall(signatures)
    )
