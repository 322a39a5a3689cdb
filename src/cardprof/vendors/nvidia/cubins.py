"""Cubins, the ELF files of NVIDIA's machine code, and the search for those of a recording."""

import os
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cardprof.common.errors import DamagedFile
from cardprof.results.trace.records import CHECKSUM_PREFIX
from cardprof.symbols.dwarf.messages import Chain
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile, string_at
from cardprof.symbols.model import CodeLoad
from cardprof.symbols.search.candidates import Places
from cardprof.vendors.nvidia.cubin_lines import LineTable

EM_CUDA = 190
NO_LINES = (
    "its cubin has no lines; compile with -lineinfo, or put the same code from `nvcc -cubin "
    "-lineinfo` in a folder and run `cardprof resolve RESULT --search-dir DIR`. For CuPy's and "
    "NVRTC's kernels, record with --jit-lines"
)
NOT_RECORDED = (
    "not recorded: its cubin found no room in the recording; put it in a folder (`cuobjdump -xelf "
    "all` extracts it) and run `cardprof resolve RESULT --search-dir DIR`"
)
_FUNCTION = 2
_FIRST_NEW_ABI = 8


def checksum(content: bytes) -> str:
    """Returns what the shim writes in place of a cubin that finds no room."""
    return f"{CHECKSUM_PREFIX}{len(content)}:{zlib.crc32(content):08x}"


class Cubin:
    def __init__(self, file: ElfFile) -> None:
        if file.headers.machine != EM_CUDA or not file.headers.wide or file.headers.order != "<":
            raise DamagedFile("it is not a cubin")
        self.file = file

    @cached_property
    def architecture(self) -> str:
        header = self.file.read(0, 64)
        return f"sm_{header[49 if header[8] >= _FIRST_NEW_ABI else 48]}"

    @cached_property
    def functions(self) -> dict[bytes, "CubinFunction"]:
        entries, names = self.file.symbols(elf_file.SHT_SYMTAB)
        found = {}
        for number, (at, info, _, section, start, size) in enumerate(entries.tolist()):
            if info & 15 == _FUNCTION and 0 < section < len(self.file.sections):
                name = string_at(names, at)
                found[name] = CubinFunction(self, name, number, section, start, size)
        return found

    @cached_property
    def lines(self) -> LineTable:
        return LineTable(self.file)


class CubinFunction(NamedTuple):
    """One function. A kernel has its own section, which may also hold functions that it calls."""

    cubin: Cubin
    name: bytes
    symbol: int
    section: int
    start: int
    size: int

    @property
    def code(self) -> bytes:
        file = self.cubin.file
        return file.data(file.sections[self.section])[self.start : self.start + self.size]

    def chains(self, offsets: list[int]) -> list[Chain]:
        rows = self.cubin.lines.rows.get(self.section, [])
        starts = [start for start, _ in rows]
        places = (bisect_right(starts, self.start + offset) for offset in offsets)
        return [rows[n - 1][1] if n else () for n in places]


class Cubins:
    """Finds cubins in a result and its search directories.

    A file in a search directory counts only if it has the very code that ran.
    """

    def __init__(self, places: Places) -> None:
        self._places = places
        self._recorded: dict[str, Cubin | None] = {}

    def function(self, load: CodeLoad) -> CubinFunction | None:
        """Returns the function that ran, from a cubin with lines if there is one."""
        if load.object_identity not in self._recorded:
            self._recorded[load.object_identity] = self._find(load.object_identity)
        cubin = self._recorded[load.object_identity]
        if not (cubin and (recorded := cubin.functions.get(load.name))):
            return None
        twins = (c.functions.get(load.name) for c in self._given if c.file.has_dwarf)
        if cubin.file.has_dwarf:
            return recorded
        return next((twin for twin in twins if twin and twin.code == recorded.code), recorded)

    def _find(self, identity: str) -> Cubin | None:
        if identity.startswith(CHECKSUM_PREFIX):
            alike = (c for c in self._given if identity.startswith(f"crc32:{c.file.size}:"))
            return next(
                (c for c in alike if checksum(c.file.read(0, c.file.size)) == identity), None
            )
        return Cubin(ElfFile(self._places.result_files.path(identity))) if identity else None

    @cached_property
    def _given(self) -> list[Cubin]:
        return list(self._in_directories())

    def _in_directories(self) -> Iterator[Cubin]:
        indexes = (*self._places.indexes("dynamic"), *self._places.indexes("runtime"))
        for path in dict.fromkeys(path for index in indexes for path in index.sizes):
            with suppress(DamagedFile, OSError):
                if (cubin := Cubin(ElfFile(Path(os.fsdecode(path))))).functions:
                    yield cubin
