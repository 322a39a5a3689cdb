"""Finds the CPython in a process from outside, without any help from the process."""

import ctypes
import os
import re

from cardprof.agent.jit.elf_symbol import EXPORTS, symbol_span
from cardprof.agent.processes.process import Process
from cardprof.common.elf_identity import PT_LOAD, ElfHeaders
from cardprof.common.errors import DamagedFile
from cardprof.common.perf_abi import DELETED
from cardprof.common.text import text
from cardprof.proto.raw_pb2 import Mapping

KNOWN_VERSIONS = range(9, 15)
UNKNOWN = "cardprof knows the frames of 64-bit CPython 3.9 to 3.14, built with the GIL"
_FILE_NAME = re.compile(rb"(?:lib)?(?:python|pypy)[23](?:\.(\d+))?[-a-z]*(\.so[.\d]*)?")
_EVALUATOR = b"_PyEval_EvalFrameDefault"
_SYMBOLS = (b"_PyRuntime", b"PyCode_Type", _EVALUATOR)


class Interpreter(ctypes.Structure):
    """The `struct python_interpreter` of agent/shims/python/frames.h."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            *("version", "runtime", "code_type", "evaluator_start", "evaluator_size"),
            "runtime_size",
        )
    )


def file_name(mapping: Mapping) -> str:
    """Returns the name of the mapped file if it is that of a Python interpreter, or else ""."""
    name = mapping.path.removesuffix(DELETED).rpartition(b"/")[2]
    return text(name) if mapping.kind == Mapping.FILE and _FILE_NAME.fullmatch(name) else ""


def find(process: Process) -> Interpreter | str | None:
    """Returns the process's interpreter, or why it cannot be read, or None if it has none.

    `python_open` may still refuse it, and the reason is then `UNKNOWN`.
    """
    problem = None
    for mapping in process.code_files:
        if name := file_name(mapping):
            try:
                file = process.open(mapping.path)
                try:
                    if found := _in_file(file, mapping, name):
                        return found
                finally:
                    os.close(file)
                problem = UNKNOWN
            except (OSError, OverflowError, DamagedFile):
                problem = f"{name} has been deleted or cannot be read"
    return problem


def evaluator_in(file: int) -> range | None:
    """Returns the offsets of the function that runs Python's code, if the file exports it."""
    headers = ElfHeaders.of(file)
    span = symbol_span(file, headers, _EVALUATOR, EXPORTS) if headers.wide else None
    if span and (offset := _offset_of(span.start, headers)) is not None:
        return range(offset, offset + span.stop - span.start)
    return None


def _offset_of(address: int, headers: ElfHeaders) -> int | None:
    for segment in headers.segments():
        if segment.type == PT_LOAD and 0 <= address - segment.address < segment.file_size:
            return segment.offset + address - segment.address
    return None


def _in_file(file: int, mapping: Mapping, name: str) -> Interpreter | None:
    headers = ElfHeaders.of(file)
    code = next((s for s in headers.segments() if s.type == PT_LOAD and s.executable), None)
    spans = [symbol_span(file, headers, symbol) for symbol in _SYMBOLS] if headers.wide else []
    found = [span for span in spans if span is not None]
    if not code or len(found) < len(_SYMBOLS):
        return None
    if (version := _minor_version(file, headers, name)) not in KNOWN_VERSIONS:
        return None
    bias = mapping.start - mapping.file_offset + code.offset - code.address
    addresses = (bias + span.start for span in found)
    runtime_size, _, evaluator_size = (span.stop - span.start for span in found)
    return Interpreter(version, *addresses, evaluator_size, runtime_size)


def _minor_version(file: int, headers: ElfHeaders, name: str) -> int:
    """Returns the version that the file exports, or before 3.11 the one in its name."""
    span = symbol_span(file, headers, b"Py_Version")
    if span and (offset := _offset_of(span.start, headers)) is not None:
        return int.from_bytes(os.pread(file, 4, offset), "little") >> 16 & 0xFF
    named = re.search(r"3\.(\d+)", name)
    return int(named[1]) if named else 0
