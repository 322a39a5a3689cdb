"""Finds the source lines and inlined frames of a module's locations."""

import os
import re
import struct
from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from cardprof.common.elf_identity import PT_DYNAMIC
from cardprof.common.errors import DamagedFile
from cardprof.common.text import text
from cardprof.symbols.code import pocl
from cardprof.symbols.dwarf.messages import Chain, Files, Question, Reply, Request
from cardprof.symbols.dwarf.reader_process import ReaderProcess
from cardprof.symbols.dwarf.unit_ranges import are_outside_all_units
from cardprof.symbols.elf import elf_file, relocation
from cardprof.symbols.elf.binary import Binary
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.symbol_table import Addresses
from cardprof.symbols.jit import code_store, jitdump
from cardprof.symbols.model import (
    GPU_CODE,
    NO_SPLIT_UNIT,
    CodeLoad,
    Kind,
    Module,
    Rank,
    SourceFrame,
)
from cardprof.symbols.search import holders
from cardprof.symbols.search.firmware import Firmware
from cardprof.symbols.search.holders import Need
from cardprof.symbols.search.search import Search

_WITH_FILES = (Kind.FILE, Kind.JIT, Kind.LINUX, Kind.LINUX_MODULE)
_SYMBOL_TABLES = (elf_file.SHT_SYMTAB, elf_file.SHT_DYNSYM)
_FEW_SYMBOL_BYTES = 256 << 10
# How a line table's header says that its files have a folder's number and then an MD5.
_MD5_COLUMNS = re.compile(rb"\x02[\x05\x0b\x0f]\x05\x1e")


class LineFinder:
    """Reads lines out of what a search finds. `problems` says, by module name, why it could not."""

    def __init__(self, search: Search) -> None:
        self.problems: dict[str, str] = {}
        self.ranks: dict[bytes, Rank] = {}  # By module key, where a `.dwo` file is missing.
        self._search = search
        self._missing: list[bytes] = []
        self._reader = ReaderProcess()
        # The latest object, its linked form, and where that has each section.
        self._linked: tuple[ElfFile, ElfFile, list[int]] | None = None

    def chains(
        self, module: Module, offsets: Addresses, meant: Mapping[int, str] | None = None
    ) -> list[Chain]:
        """Returns the frames at each offset, innermost first.

        `meant` has, for offsets in folded code, the name of the function that ran.
        """
        if module.kind == Kind.PYTHON:
            return [(SourceFrame("", text(module.path), line),) for line in offsets.tolist()]
        chains: list[Chain] = [()] * len(offsets)
        has_dwarf, self._missing = False, []
        try:
            for positions, holder in holders.parts(module, offsets, self._search, Need.LINES):
                if (found := self._in_holder(holder, offsets[positions], meant or {})) is not None:
                    has_dwarf = True
                    for position, chain in zip(positions.tolist(), found, strict=True):
                        chains[position] = chain
            if not has_dwarf and module.kind in _WITH_FILES:
                self.problems[module.name] = "no file with its DWARF was found"
            elif self._missing:
                self.ranks[module.key] = Rank.MINI_DEBUG_INFO
                self.problems[module.name] = _lack_of(self._missing)
        except (DamagedFile, OSError) as error:
            self.problems[module.name] = f"its DWARF is damaged: {error}"
        return chains

    def close(self) -> None:
        self._reader.close()

    def _in_holder(
        self, holder: holders.Holder, offsets: Addresses, meant: Mapping[int, str]
    ) -> list[Chain] | None:
        """Returns the frames at each offset, or None if the holder has no DWARF."""
        match holder:
            case holders.OnDevice(load):
                chains, problem = self._search.device_code.chains(load, offsets.tolist())
                if problem:
                    self.problems[GPU_CODE] = problem
                return chains
            case holders.Announcement(load):
                return announced(code_store.whole(load, self._search.places.result_files), offsets)
            case holders.Program(binary) if binary.found.dwarf or binary.go_table:
                by_address = {binary.address(offset): name for offset, name in meant.items()}
                return self.in_program(binary, binary.addresses(offsets), by_address)
            case holders.LinuxImage(file, base):
                return self.read(file, offsets + np.uint64(base))
            case holders.Section(file, number, start) if file.has_dwarf:
                if not self._linked or self._linked[0] is not file:
                    self._linked = file, *relocation.linked(file)
                _, linked, bases = self._linked
                return self.read(linked, offsets - np.uint64(start) + np.uint64(bases[number]))
            case Firmware(elf_file=ElfFile(has_dwarf=True) as file):
                return self.read(file, holder.link_addresses(offsets))
        return None

    def in_program(
        self, binary: Binary, addresses: Addresses, meant: dict[int, str]
    ) -> list[Chain]:
        """Returns the frames from Go's table where it has them, and from DWARF for the rest."""
        chains: list[Chain] = [()] * len(addresses)
        if binary.go_table:
            chains = list(map(binary.go_table.chain, addresses.tolist()))
        if binary.found.dwarf and (rest := [n for n, chain in enumerate(chains) if not chain]):
            found = self.read(binary.found.dwarf, addresses[rest], binary.path, meant)
            for n, chain in zip(rest, found, strict=True):
                chains[n] = chain
        return chains

    def read(
        self,
        file: ElfFile,
        addresses: Addresses,
        ran_as: bytes = b"",
        meant: dict[int, str] | None = None,
    ) -> list[Chain]:
        """Returns the frames at each of the file's link addresses. Raises DamagedFile."""
        if file.content is None and are_outside_all_units(file, addresses):
            return [()] * len(addresses)
        reply = self.ask(Question.CHAINS, file, addresses.tolist(), ran_as, meant)
        chains, self._missing = reply.chains, reply.missing
        if not all(chains) and (twins := pocl.twins(file, addresses, chains)):
            borrowed = self.ask(Question.CHAINS, file, list(twins.values())).chains
            for n, chain in zip(twins, borrowed, strict=True):
                chains[n] = chain
        return chains

    def checksums(self, file: ElfFile, address: int) -> dict[str, bytes]:
        """Returns the MD5s of the source files around an address. Only clang writes them."""
        with suppress(DamagedFile):
            if _MD5_COLUMNS.search(file.data(file.section(b".debug_line"))):
                return self.ask(Question.CHECKSUMS, file, [address]).checksums[0]
        return {}

    def ask(
        self,
        question: Question,
        file: ElfFile,
        addresses: list[int],
        ran_as: bytes = b"",
        meant: dict[int, str] | None = None,
    ) -> Reply:
        """Returns what the file's DWARF says of some link addresses. Raises DamagedFile or OSError.

        `ran_as` is the path that the program had when it ran. Its split units may be beside that.
        """
        shared = os.fsencode(shared_debug_file(file, self._search) or b"")
        files = Files(os.fsencode(file.path), shared)
        if file.section(b".debug_addr"):  # Every skeleton needs it.
            places = [path for path in (files.path, ran_as) if path]
            files.folders = list(map(os.path.dirname, places))
            files.split_files = [
                *self._search.places.split_files,
                *(path + b".dwp" for path in places),
            ]
        load_address = file.loaded[0].address if file.loaded else 0
        request = Request(
            question, files, addresses, load_address, _headers_to_hide(file), meant or {}
        )
        return self._reader.ask(file, request)


def _lack_of(split_files: list[bytes]) -> str:
    others = f" and {len(split_files) - 1} more" if len(split_files) > 1 else ""
    return f"{NO_SPLIT_UNIT} {text(split_files[0])}{others}"


def shared_debug_file(file: ElfFile, search: Search) -> Path | None:
    """Returns the file into which dwz moved the DWARF that `file` has in common with others."""
    if not (link := file.shared_debug_link):
        return None
    path = os.path.join(os.fsencode(file.path.parent), link[0])
    return next((found.path for found in search.find(Module(Kind.FILE, path, link[1])).files), None)


def _headers_to_hide(file: ElfFile) -> list[int]:
    """Returns the offsets of the type fields of the headers that lead to large symbol tables.

    symbolic converts the symbols too, which is most of its work in a file with little DWARF.
    """
    tables = {n: s for n, s in enumerate(file.sections) if s.type in _SYMBOL_TABLES}
    dwarf = file.section(b".debug_info")
    least = max(dwarf.size if dwarf else 0, _FEW_SYMBOL_BYTES)
    if not file.headers.wide or sum(table.size for table in tables.values()) < least:
        return []
    segments_at, sections_at = struct.unpack(file.headers.order + "QQ", file.read(32, 16))
    dynamic = (n for n, segment in enumerate(file.segments) if segment.type == PT_DYNAMIC)
    return [sections_at + 64 * n + 4 for n in tables] + [segments_at + 56 * n for n in dynamic]


def announced(load: CodeLoad, offsets: Addresses) -> list[Chain]:
    """Returns the line at each offset, from the table that came with the load's announcement."""
    lines = load.lines or jitdump.lines_of(load)
    starts = [row[0] for row in lines]
    rows = (lines[n - 1] if (n := bisect_right(starts, at)) else None for at in offsets.tolist())
    return [(SourceFrame("", text(row[1]), row[2]),) if row and row[2] else () for row in rows]
