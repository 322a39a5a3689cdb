"""Finds the jitdumps, perf maps and objects that a `dynamic` search directory holds."""

import filecmp
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from cardprof.common.errors import DamagedFile
from cardprof.proto.raw_pb2 import Announcement
from cardprof.symbols.elf.elf_file import SHF_EXECUTE, ElfFile
from cardprof.symbols.jit import jitdump
from cardprof.symbols.search import directory_index
from cardprof.symbols.search.candidates import Places

_PERF_MAP = re.compile(rb"perf-(\d{1,9})\.map", re.I)
_DUMP_PID = re.compile(rb"jit-(\d{1,9})\.dump", re.I)


class SavedFile(Struct, frozen=True):
    """A file of announcements that the user saved, and gave after the recording."""

    path: bytes
    way: int
    pid: int  # 0 for an object, which serves whichever process has unannounced code at its place.
    size: int
    changed_ns: int

    @property
    def name(self) -> bytes:
        return os.path.basename(self.path)

    def is_same_as(self, other: "SavedFile") -> bool:
        return self.name == other.name and filecmp.cmp(self.path, other.path)

    def supersedes(self, other: "SavedFile") -> bool:
        """Returns whether it says all that `other` does. A dump or a map only grows."""
        if self.way == Announcement.GDB:
            return self.is_same_as(other)
        return (self.name, self.pid) == (other.name, other.pid) and self.size >= other.size


def saved_files(places: Places) -> list[SavedFile]:
    """Returns those in the search directories, and the result's copies of earlier ones."""
    given = given_files(places)
    return given + [
        copy for copy in kept_files(places) if not any(file.supersedes(copy) for file in given)
    ]


def given_files(places: Places) -> list[SavedFile]:
    """Returns those in the search directories."""
    return _in_directories(places.indexes("dynamic"))


def kept_files(places: Places) -> list[SavedFile]:
    """Returns the result's copies of those that earlier searches found."""
    if (folder := kept_folder(places)) and os.path.isdir(folder):
        return _in_directories([places.index_of(str(folder))])
    return []


def kept_folder(places: Places) -> Path | None:
    """Returns where the result has its copies. A link, which may aim anywhere, does not count."""
    if not places.found or os.path.islink(folder := places.found.absolute() / "announced"):
        return None
    return folder


def _in_directories(indexes: Iterable[directory_index.DirectoryIndex]) -> list[SavedFile]:
    found = []
    for index in indexes:
        for path, way, pid in _announcing(index):
            with suppress(OSError):
                state = os.stat(path)
                found.append(SavedFile(path, way, pid, state.st_size, state.st_mtime_ns))
    return list(dict.fromkeys(found))


def _announcing(index: directory_index.DirectoryIndex) -> Iterator[tuple[bytes, int, int]]:
    """Yields the path, way and pid of each file that announces code."""
    for name, paths in index.by_name.items():
        if match := _PERF_MAP.fullmatch(name):
            yield from ((path, Announcement.PERF_MAP, int(match[1])) for path in paths)
    for path in index.by_mark.get(directory_index.JITDUMP, ()):
        with suppress(OSError), open(path, "rb") as file:
            named = _DUMP_PID.fullmatch(os.path.basename(path))
            pid = int(named[1]) if named else jitdump.pid_in_header(file.read(jitdump.HEADER_BYTES))
            if pid:
                yield path, Announcement.JITDUMP, pid
    for path in index.sizes:
        with suppress(OSError, DamagedFile):
            image = ElfFile(Path(os.fsdecode(path)))
            if image.is_relocatable and any(
                s.address and s.flags & SHF_EXECUTE for s in image.sections
            ):
                yield path, Announcement.GDB, 0
