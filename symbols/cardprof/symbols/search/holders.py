"""Decides what holds a module's code, and where in it each offset is.

Names, lines and listings all start from that answer, which is called a *holder*.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cardprof.common.errors import DamagedFile
from cardprof.symbols.elf import elf_file, linux_image
from cardprof.symbols.elf.binary import Binary
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.symbol_table import Addresses
from cardprof.symbols.model import CodeLoad, Kind, Module, Way
from cardprof.symbols.search.firmware import Firmware
from cardprof.symbols.search.search import Found, Search


class Need(enum.Enum):
    """What is to be read. One build can have a different file for each."""

    SYMBOLS = enum.auto()
    LINES = enum.auto()
    CODE = enum.auto()


@dataclass
class Program:
    """A program or a shared library, with whichever of its files were found."""

    binary: Binary


@dataclass
class LinuxImage:
    """An offset plus `base` is an address in the file."""

    file: ElfFile
    base: int


@dataclass
class Section:
    """A section of a JIT's object or of a Linux module, which begins at the offset `start`."""

    file: ElfFile
    number: int
    start: int = 0


@dataclass
class Announcement:
    """Code whose name, and any bytes and lines, came with its announcement."""

    load: CodeLoad


@dataclass
class OnDevice:
    """A GPU's function, which only its vendor can read."""

    load: CodeLoad


# None stands for offsets that nothing holds.
Holder = Program | LinuxImage | Section | Announcement | OnDevice | Firmware | None
Part = tuple[NDArray[np.intp], Holder]  # Some positions among the offsets, and their holder.


def of_load(load: CodeLoad) -> Announcement | OnDevice | None:
    """Returns the load's holder, or None if that is a section of an object."""
    if load.way == Way.GPU:
        return OnDevice(load)
    return None if load.object_identity else Announcement(load)


def parts(module: Module, offsets: Addresses, search: Search, need: Need) -> list[Part]:
    """Returns the offsets' holders. Each offset is in one part. Raises DamagedFile or OSError."""
    is_left, found = np.ones(len(offsets), bool), []
    for is_inside, holder in _holders(module, offsets, search, need):
        if len(positions := np.flatnonzero(is_left & is_inside)):
            found.append((positions, holder))
            is_left[positions] = False
    return [*found, (np.flatnonzero(is_left), None)] if is_left.any() else found


def program(module: Module, search: Search, need: Need) -> Program:
    """Returns the one holder of a module of the kind FILE."""
    return Program(Binary(module, files_of(module, search, need)))


def files_of(module: Module, search: Search, need: Need) -> Found:
    """Returns the files of a program, of Linux or of a Linux module, and what else was tried."""
    return search.find(module, with_dwarf=need == Need.LINES)


def has_lines_from_user(module: Module, offsets: Addresses, search: Search) -> bool:
    """Returns whether a search directory or a firmware image has lines for these offsets."""
    places = search.places
    for _, holder in parts(module, offsets, search, Need.LINES):
        match holder:
            case Program(Binary(found=Found(dwarf=ElfFile() as file))):
                may_be_split = bool(file.section(b".debug_addr") and places.split_files)
                return may_be_split or places.is_in_a_search_directory(file.path)
            case Program(binary) if binary.go_table and binary.found.code:
                return places.is_in_a_search_directory(binary.found.code.path)
            case LinuxImage(file) | Section(file):
                return places.is_in_a_search_directory(file.path)
            case Firmware(elf_file=ElfFile(has_dwarf=True)):
                return True
            case OnDevice(load):
                # A device's binaries have no build id, so only the vendor can tell which fits.
                indexes = (*places.indexes("dynamic"), *places.indexes("runtime"))
                return any(index.sizes for index in indexes) and not _has_recorded_dwarf(
                    load, search
                )
    return False


def _has_recorded_dwarf(load: CodeLoad, search: Search) -> bool:
    try:
        return search.recorded_object(load.object_identity).has_dwarf
    except (DamagedFile, OSError):
        return False


def _holders(
    module: Module, offsets: Addresses, search: Search, need: Need
) -> Iterator[tuple[NDArray[np.bool_] | bool, Holder]]:
    """Yields each holder with the offsets that it has. Of two that have one, the first wins."""
    if load := module.load:
        holder = of_load(load)
        yield True, holder or Section(search.recorded_object(load.object_identity), load.section)
    elif module.kind == Kind.FILE:
        yield True, program(module, search, need)
    elif module.kind == Kind.LINUX:
        found = files_of(module, search, need) if module.anchor_address else Found()
        bases = (linux_image.link_base(module, file) for file in found.files)
        base = next((base for base in bases if base is not None), None)
        if base is not None and (file := _best(found, need)):
            yield True, LinuxImage(file, base)
    elif module.kind == Kind.LINUX_MODULE:
        if file := _best(files_of(module, search, need), need):
            for number, start in linux_image.module_layout(file):
                is_inside = offsets - np.uint64(start) < file.sections[number].size
                yield is_inside, Section(file, number, start)
    elif module.kind != Kind.CUT:
        yield from ((firmware.holds(offsets), firmware) for firmware in search.firmware)


def _best(found: Found, need: Need) -> ElfFile | None:
    if need == Need.CODE:
        return found.code
    if need == Need.LINES:
        return found.dwarf
    return max(found.files, key=_symbol_bytes, default=None)


def _symbol_bytes(file: ElfFile) -> int:
    return sum(section.size for section in file.sections if section.type == elf_file.SHT_SYMTAB)
