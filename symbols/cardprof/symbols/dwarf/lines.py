"""Source lines and inlined frames of a module's locations."""

import os
import re
import struct
import subprocess
import sys
import tempfile
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from cardprof.common.elf_identity import PT_DYNAMIC
from cardprof.common.errors import DamagedFile
from cardprof.common.text import text
from cardprof.symbols.code import pocl
from cardprof.symbols.dwarf.messages import Chain, Reply, Request
from cardprof.symbols.dwarf.unit_ranges import are_outside_all_units
from cardprof.symbols.elf import elf_file, relocation
from cardprof.symbols.elf.binary import Binary
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.symbol_table import Addresses
from cardprof.symbols.jit import code_store, jitdump
from cardprof.symbols.model import GPU_CODE, CodeLoad, Kind, Module, SourceFrame, Way
from cardprof.symbols.naming import linux
from cardprof.symbols.naming.firmware import Firmware
from cardprof.symbols.nvidia import cubins
from cardprof.symbols.search.search import Search

_BASE_TIMEOUT_S = 60
_BYTES_A_SECOND = 1 << 20
_SYMBOL_TABLES, _FEW_SYMBOL_BYTES = (elf_file.SHT_SYMTAB, elf_file.SHT_DYNSYM), 256 << 10
# How a line table's header says that its files have a folder's number and then an MD5.
_MD5_COLUMNS = re.compile(rb"\x02[\x05\x0b\x0f]\x05\x1e")


class LineFinder:
    """`problems` says, by module name, why lines are missing."""

    def __init__(self, search: Search) -> None:
        self.problems: dict[str, str] = {}
        self._search = search
        self._reader: subprocess.Popen[bytes] | None = None
        self._copy: tuple[ElfFile, IO[bytes]] | None = None

    def chains(self, module: Module, offsets: Addresses) -> list[Chain]:
        try:
            if module.load and module.load.way == Way.CUDA:
                return self._in_cubin(module.load, offsets)
            if module.load and not module.load.object_identity:
                return announced(
                    code_store.whole(module.load, self._search.places.own_files), offsets
                )
            if place := self._place(module, offsets):
                return self.read(*place)
            if module.kind in (Kind.FILE, Kind.JIT, Kind.LINUX, Kind.LINUX_MODULE):
                self.problems[module.name] = "no file with its DWARF was found"
        except (DamagedFile, OSError) as error:
            self.problems[module.name] = f"its DWARF is damaged: {error}"
        return [()] * len(offsets)

    def _in_cubin(self, load: CodeLoad, offsets: Addresses) -> list[Chain]:
        function = self._search.cubins.function(load)
        if not (function and function.cubin.file.has_dwarf):
            self.problems[GPU_CODE] = cubins.NO_LINES if function else cubins.NOT_RECORDED
        return function.chains(offsets.tolist()) if function else [()] * len(offsets)

    def close(self) -> None:
        self._drop_copy()
        if self._reader:
            self._reader.kill()
            self._reader.communicate()
            self._reader = None

    def _place(self, module: Module, offsets: Addresses) -> tuple[ElfFile, Addresses] | None:
        """The file with the DWARF, and the offsets as its addresses."""
        places = self._search.places
        if module.load:
            file = ElfFile(places.own_files.path(module.load.object_identity))
            if not file.has_dwarf:
                return None
            file, bases = relocation.linked(file)
            return file, offsets + np.uint64(bases[module.load.section])
        if module.kind not in (Kind.FILE, Kind.LINUX, Kind.LINUX_MODULE):
            for firmware in (Firmware(image, places) for image in places.settings.firmware):
                if firmware.elf_file and firmware.elf_file.has_dwarf and firmware.holds(offsets):
                    return firmware.elf_file, firmware.link_addresses(offsets)
            return None
        found = self._search.find(module, with_dwarf=True)
        if not (debug := next((file for file in found.files if file.has_dwarf), None)):
            return None
        if module.kind == Kind.FILE:
            return debug, Binary(module, found).addresses(offsets)
        if module.kind == Kind.LINUX:
            base = linux.link_base(module, debug) if module.anchor_address else None
            return None if base is None else (debug, offsets + np.uint64(base))
        addresses = np.zeros(len(offsets), np.uint64)
        file, bases = relocation.linked(debug)
        for section, start in linux.module_layout(debug):
            inside = offsets - np.uint64(start) < debug.sections[section].size
            addresses[inside] = offsets[inside] - np.uint64(start) + np.uint64(bases[section])
        return file, addresses

    def read(self, file: ElfFile, addresses: Addresses) -> list[Chain]:
        """Raises DamagedFile."""
        if file.content is None and are_outside_all_units(file, addresses):
            return [()] * len(addresses)
        chains = list(self._request(file, addresses.tolist()))
        if not all(chains) and (twins := pocl.twins(file, addresses, chains)):
            borrowed = self._request(file, list(twins.values()))
            for n, chain in zip(twins, borrowed, strict=True):
                chains[n] = chain
        return chains

    def checksums(self, file: ElfFile, address: int) -> dict[str, bytes]:
        """The MD5s of the source files around an address. clang writes them, and gcc does not."""
        with suppress(DamagedFile):
            if _MD5_COLUMNS.search(file.data(file.section(b".debug_line"))):
                return dict(self._request(file, [address], wants_checksums=True))
        return {}

    def _request(self, file: ElfFile, addresses: list[int], wants_checksums: bool = False) -> Any:
        load_address = file.loaded[0].address if file.loaded else 0
        shared = os.fsencode(shared_debug_file(file, self._search) or b"")
        request = Request(os.fsencode(file.path), addresses, load_address, shared, wants_checksums)
        request.hidden = _symbol_headers(file)
        if file.content is not None:
            # The reader keeps its table for as long as the path stays the same.
            if not self._copy or self._copy[0] is not file:
                self._drop_copy()
                self._copy = file, tempfile.NamedTemporaryFile()  # noqa: SIM115
                Path(self._copy[1].name).write_bytes(file.content)
            request.path = os.fsencode(self._copy[1].name)
        timeout_s = _BASE_TIMEOUT_S + file.size / _BYTES_A_SECOND + len(addresses) / 100
        return self._ask(request, int(timeout_s))

    def _drop_copy(self) -> None:
        if self._copy:
            self._copy[1].close()
            self._copy = None

    def _ask(self, request: Request, timeout_s: int) -> Reply:
        """Damaged DWARF can crash or hang its reader, so that runs in a process of its own."""
        if not self._reader:
            command = [sys.executable, "-P", "-m", "cardprof.symbols.dwarf.reader"]
            pipe = subprocess.PIPE
            self._reader = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
            )
        assert self._reader.stdin and self._reader.stdout
        self._reader.stdin.write(msgspec.json.encode((timeout_s, request)) + b"\n")
        self._reader.stdin.flush()
        if not (line := self._reader.stdout.readline()):
            self.close()
            raise DamagedFile("reading it crashed or took too long")
        reply: Reply = msgspec.json.decode(line, type=Reply)
        if isinstance(reply, str):
            raise DamagedFile(reply)
        return reply


def shared_debug_file(file: ElfFile, search: Search) -> Path | None:
    """Where dwz has put the DWARF that several files have in common."""
    if not (link := file.shared_debug_link):
        return None
    path = os.path.join(os.fsencode(file.path.parent), link[0])
    return next((found.path for found in search.find(Module(Kind.FILE, path, link[1])).files), None)


def _symbol_headers(file: ElfFile) -> list[int]:
    """symbolic converts the symbols too, which is most of its work in a file with little DWARF."""
    tables = {n: s for n, s in enumerate(file.sections) if s.type in _SYMBOL_TABLES}
    dwarf = file.section(b".debug_info")
    least = max(dwarf.size if dwarf else 0, _FEW_SYMBOL_BYTES)
    if not file.headers.wide or sum(table.size for table in tables.values()) < least:
        return []
    segments_at, sections_at = struct.unpack(file.headers.order + "QQ", file.read(32, 16))
    dynamic = (n for n, segment in enumerate(file.segments) if segment.type == PT_DYNAMIC)
    return [sections_at + 64 * n + 4 for n in tables] + [segments_at + 56 * n for n in dynamic]


def announced(load: CodeLoad, offsets: Addresses) -> list[Chain]:
    lines = load.lines or jitdump.lines_of(load)
    starts = [row[0] for row in lines]
    rows = (lines[n - 1] if (n := bisect_right(starts, at)) else None for at in offsets.tolist())
    return [(SourceFrame("", text(row[1]), row[2]),) if row and row[2] else () for row in rows]
