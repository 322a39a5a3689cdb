"""Recognises a file's code after the program has copied it into other memory.

Databases and node do that to get large pages. Linux then reports memory without a file, so the
agent compares that memory with the file. A page that differs in any byte is not the file's.

The copy is usually at the same address. But V8 wants its built-in functions near its compiled code
too, and copies them there once it can no longer map them from the file.
"""

import itertools
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from cardprof.agent.processes.process import Process
from cardprof.common.elf_identity import PT_LOAD, ElfHeaders
from cardprof.common.errors import DamagedFile
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Mapping

_PAGE = mmap.PAGESIZE
_BLOCK_BYTES = 1 << 20
_MOST_RUNS = 256
_LEAST_FAR_COPY_BYTES = 1 << 20  # A JIT's own pieces of memory are mostly smaller.
# A JIT may get the addresses of an unloaded library, and then map them thousands of times.
_MOST_FAILURES = 8
# Linux reports the new memory before the program has filled it.
_WAITS_FOR_COPY_S = (0.002, 0.01, 0.04, 0.15)


def origin_of(process: Process, memory: Mapping) -> Mapped | None:
    """Returns the mapping of a file whose code this new memory may hold.

    That is the latest one that it overlaps, or else the one whose code the process has moved.
    """
    if process.failed_comparisons >= _MOST_FAILURES:
        return None
    start, end = memory.start, memory.start + memory.size
    files = (f for f in reversed(process.code_files) if f.start < end and start < f.start + f.size)
    if covered := next(map(Mapped, files), None):
        process.moved_from = process.moved_from or covered
        return covered
    return process.moved_from if memory.size >= _LEAST_FAR_COPY_BYTES else None


def beside_files(process: Process, time_ns: int) -> Iterator[tuple[Mapping, Mapped]]:
    """Yields the executable memory of a running process that lies next to a file, with that file.

    The move may be long past, but the rest of the file is still mapped around the code.
    """
    mappings = list(process.mappings(time_ns))
    for n, (memory, is_code) in enumerate(mappings):
        if is_code and memory.mapping.kind == Mapping.MEMORY:
            before, after = reversed(mappings[max(n - 3, 0) : n]), mappings[n + 1 : n + 4]
            nearest = (next((m for m, _ in side if _is_file(m)), None) for side in (before, after))
            origins = {file.inode: file for file in nearest if file}
            if moved := origin_of(process, memory.mapping):
                origins.setdefault(moved.inode, moved)
            for origin in origins.values():
                if _touch(origin.mapping, memory.mapping):
                    process.moved_from = process.moved_from or origin
                yield memory.mapping, origin


def copies(process: Process, memory: Mapping, origin: Mapping, file: int) -> list[Mapping]:
    """Returns a mapping of the file for each run of pages in `memory` that equal its code."""
    found = []
    with (
        suppress(OSError, OverflowError, DamagedFile),
        open(f"/proc/{process.living_thread()}/mem", "rb", buffering=0) as opened,
    ):
        places = _places_of_code(memory, origin, file) or _far_copy(memory, opened.fileno(), file)
        for addresses, bias in places:
            for run in _equal_runs(opened.fileno(), file, addresses, bias)[:_MOST_RUNS]:
                copy = Mapping(kind=origin.kind, path=origin.path, identity=origin.identity)
                copy.time_ns, copy.pid = memory.time_ns, memory.pid
                copy.start, copy.size, copy.file_offset = run.start, len(run), run.start - bias
                found.append(copy)
    if not found:
        process.failed_comparisons += 1
    return found


def _touch(one: Mapping, other: Mapping) -> bool:
    return one.start + one.size == other.start or other.start + other.size == one.start


def _is_file(mapped: Mapped) -> bool:
    return mapped.mapping.kind == Mapping.FILE and mapped.inode != 0


def _places_of_code(memory: Mapping, origin: Mapping, file: int) -> set[tuple[range, int]]:
    """Returns the pages of `memory` where the file's code belongs, and their address minus offset.

    Two segments may share the page at which `origin` starts, so there can be several answers.
    """
    loaded = [segment for segment in ElfHeaders.of(file).segments() if segment.type == PT_LOAD]
    places = set()
    for known, code in itertools.product(loaded, (s for s in loaded if s.executable)):
        if known.offset & -_PAGE <= origin.file_offset < known.offset + known.file_size:
            load_address = origin.start - origin.file_offset - (known.address - known.offset)
            start = max(load_address + code.address & -_PAGE, memory.start)
            end = min(load_address + code.address + code.file_size, memory.start + memory.size)
            if start < end:
                places.add((range(start, end), load_address + code.address - code.offset))
    return places


def _far_copy(memory: Mapping, held: int, file: int) -> set[tuple[range, int]]:
    """Does as `_places_of_code` for large memory that starts with a page of the file's code."""
    if memory.size < _LEAST_FAR_COPY_BYTES or not any(page := os.pread(held, _PAGE, memory.start)):
        return set()
    for code in (s for s in ElfHeaders.of(file).segments() if s.type == PT_LOAD and s.executable):
        end = code.offset + code.file_size
        for offset in range(code.offset & -_PAGE, end, _PAGE):
            if os.pread(file, _PAGE, offset) == page:
                size = min(memory.size, end - offset)
                return {(range(memory.start, memory.start + size), memory.start - offset)}
    return set()


def _equal_runs(memory: int, file: int, addresses: range, bias: int) -> list[range]:
    """Returns the runs of pages that hold the same bytes in the memory as in the file."""
    runs: list[range] = []
    waits_s = iter(_WAITS_FOR_COPY_S)
    for block in addresses[::_BLOCK_BYTES]:
        size = min(_BLOCK_BYTES, addresses.stop - block)
        wanted, held = os.pread(file, size, block - bias), os.pread(memory, size, block)
        while held != wanted and _is_unfinished(held) and (wait_s := next(waits_s, 0)):
            time.sleep(wait_s)
            held = os.pread(memory, size, block)
        for at in range(0, min(len(wanted), len(held)), _PAGE):
            if held[at : at + _PAGE] == wanted[at : at + _PAGE]:
                start = runs.pop().start if runs and runs[-1].stop == block + at else block + at
                runs.append(range(start, block + at + _PAGE))
    return runs


def _is_unfinished(block: bytes) -> bool:
    """Returns whether either end of a block still has the zeros of new memory."""
    return not (any(block[:64]) and any(block[-_PAGE:]))
