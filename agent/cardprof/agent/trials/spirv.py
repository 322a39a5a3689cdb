"""Reads a kernel's parameters from its SPIR-V, for which runtimes do not tell them."""

import struct
from collections.abc import Iterator
from contextlib import suppress

from cardprof.common.text import text
from cardprof.proto.trials_pb2 import Parameter

_MAGIC, _HEADER_WORDS = b"\x03\x02\x23\x07", 5
_NAME, _ENTRY_POINT, _INTEGER, _FLOAT, _VECTOR, _POINTER = 5, 15, 21, 22, 23, 32
_FUNCTION, _PARAMETER = 54, 55
_SPACES = {0: Parameter.BUFFER, 4: Parameter.LOCAL, 5: Parameter.BUFFER}  # By storage class.
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}  # SPIR-V does not say which have signs.
_FLOATS = {16: "half", 32: "float", 64: "double"}


def parameters(module: bytes, kernel: str) -> list[Parameter]:
    """Returns the kernel's parameters. They have names only if the module does."""
    names: dict[int, str] = {}
    types: dict[int, Parameter] = {}
    found: dict[int, list[tuple[int, int]]] = {}  # By function: each parameter's id and type.
    entry = function = 0
    for operation, words, data in _instructions(module):
        with suppress(IndexError, KeyError):  # Any other type stays unknown.
            if operation == _NAME:
                names[words[0]] = _string(data[4:])
            elif operation == _ENTRY_POINT and _string(data[8:]) == kernel:
                entry = words[1]
            elif operation in (_INTEGER, _FLOAT):
                name = (_INTEGERS if operation == _INTEGER else _FLOATS)[words[1]]
                types[words[0]] = Parameter(type=name, space=Parameter.VALUE)
            elif operation == _VECTOR:
                name = f"{types[words[1]].type}{words[2]}"
                types[words[0]] = Parameter(type=name, space=Parameter.VALUE)
            elif operation == _POINTER:
                name = types.get(words[2], Parameter()).type
                types[words[0]] = Parameter(type=name, space=_SPACES[words[1]])
            elif operation == _FUNCTION:
                function = words[1]
            elif operation == _PARAMETER:
                found.setdefault(function, []).append((words[1], words[0]))
    kinds = [(id, types.get(kind, Parameter())) for id, kind in found.get(entry, ())]
    return [
        Parameter(name=names.get(id, ""), type=each.type, space=each.space) for id, each in kinds
    ]


def _instructions(module: bytes) -> Iterator[tuple[int, tuple[int, ...], bytes]]:
    """Yields each operation with its operands, as words and as bytes."""
    at = 4 * _HEADER_WORDS
    while module.startswith(_MAGIC) and at + 4 <= len(module):
        operation, count = struct.unpack_from("<2H", module, at)
        if not count or at + 4 * count > len(module):
            return
        data = module[at + 4 : at + 4 * count]
        yield operation, struct.unpack(f"<{count - 1}I", data), data
        at += 4 * count


def _string(data: bytes) -> str:
    return text(data.partition(b"\0")[0])
