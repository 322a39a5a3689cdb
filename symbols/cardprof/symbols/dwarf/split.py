"""Finds the split unit of a skeleton, in a `.dwo` file or in a `.dwp` package of them.

A file is accepted by the unit's id, and never by its name alone.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from cardprof.symbols.dwarf.units import Sections, Unit
from cardprof.symbols.elf.elf_file import EM_OLD_INTELGT, ElfFile

_NAMES = ("info", "abbrev", "str", "line_str", "str_offsets", "addr", "ranges", "rnglists")
# The columns of a package's index. Only DWARF 5 has the last, and its number meant macros before.
_COLUMNS = {1: "info", 3: "abbrev", 6: "str_offsets", 8: "rnglists"}


def sections_of(file: ElfFile, suffix: str = "") -> Sections:
    """Returns a file's DWARF. GCC gives each type of a `.dwo` a section, and those are joined."""
    contents = dict.fromkeys(_NAMES, b"")
    for name, section in zip(file.section_names, file.sections, strict=True):
        for key in _NAMES:
            if name == f".debug_{key}{suffix}".encode():
                contents[key] += file.data(section)
    order: Literal["little", "big"] = "little" if file.headers.order == "<" else "big"
    lowest_address = 0 if file.headers.machine == EM_OLD_INTELGT else 1
    return Sections(order, **contents, shared=None, lowest_address=lowest_address)


def file_name(skeleton: Unit) -> bytes:
    return os.path.basename(skeleton.top.string("dwo_name"))


def split_unit(skeleton: Unit, folders: list[bytes], given: list[bytes]) -> Unit | None:
    """Returns the skeleton's unit, or None if no file has it.

    It tries the `given` packages and files of the right name, then the place where the compiler
    wrote it, and then the `folders`.
    """
    written, name = skeleton.top.string("dwo_name"), file_name(skeleton)
    paths = [path for path in given if path.endswith((b".dwp", b"/" + name))]
    paths.append(os.path.join(skeleton.top.string("comp_dir"), written))
    paths += [os.path.join(folder, each) for folder in folders for each in (written, name)]
    for path in filter(os.path.isfile, paths):
        with suppress(Exception):  # A damaged file must not hide a sound one.
            for unit in _candidates(path, skeleton.split_id):
                if unit.split_id == skeleton.split_id:
                    unit.skeleton = skeleton
                    return unit
    return None


def _candidates(path: bytes, split_id: int) -> Iterator[Unit]:
    sections, index = _opened(path)
    if not index:
        yield from sections.units
    elif split_id in index:
        parts = {name: getattr(sections, name)[part] for name, part in index[split_id].items()}
        yield from replace(sections, **parts).units


@lru_cache(8)
def _opened(path: bytes) -> tuple[Sections, dict[int, dict[str, slice]]]:
    """Returns a file's sections and, for a package, each unit's parts of them by its id."""
    file = ElfFile(Path(os.fsdecode(path)))
    data, order = file.data(file.section(b".debug_cu_index")), file.headers.order
    index = {}
    if data:
        columns, units, slots = struct.unpack_from(order + "4x3I", data)
        ids = struct.unpack_from(f"{order}{slots}Q", data, 16)
        rows = struct.unpack_from(f"{order}{slots}I", data, 16 + 8 * slots)
        # A row of the columns' meanings, the rows of offsets, and then the rows of sizes.
        cells = struct.unpack_from(f"{order}{columns * (2 * units + 1)}I", data, 16 + 12 * slots)
        for split_id, row in zip(ids, rows, strict=True):
            starts, sizes = (cells[n * columns : (n + 1) * columns] for n in (row, row + units))
            index[split_id] = {
                _COLUMNS[kind]: slice(start, start + size)
                for kind, start, size in zip(cells, starts, sizes, strict=False)
                if row and kind in _COLUMNS
            }
    return sections_of(file, ".dwo"), index
