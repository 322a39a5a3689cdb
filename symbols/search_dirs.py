"""Search directories, and an index of what each one holds."""

import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from cardprof.common.atomic import write_atomically
from cardprof.common.elf_identity import ElfHeaders
from cardprof.common.errors import CardprofError, DamagedFile

DirKind = Literal["firmware", "runtime", "dynamic", "source"]
KINDS: tuple[DirKind, ...] = get_args(DirKind)

NO_BUILD_ID, JITDUMP = "elf", "jitdump"  # What a file is, if it has no build id to say.
_JITDUMP_MAGICS = (b"DTiJ", b"JiTD")


class SearchDir(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    path: str
    kind: DirKind | None = None  # None serves all.
    prefix: str = ""  # For source: the folder that it stands for in debug information.

    @classmethod
    def parse(cls, argument: str) -> "SearchDir":
        """From `[KIND=]DIR` or `source=PREFIX=DIR`. The folder must exist."""
        prefix, equals, rest = argument.partition("=")
        kind = next((k for k in KINDS if equals and k == prefix.strip().lower()), None)
        folder = os.path.expanduser(rest.strip() if kind else argument)
        if equals and not kind and "/" not in prefix and not os.path.exists(folder):
            raise CardprofError(
                f"{prefix!r} is no kind of search directory; use {', '.join(KINDS)}"
            )
        stands_for = ""
        if kind == "source" and "=" in folder and not os.path.exists(folder):
            stands_for, folder = (os.path.expanduser(p.strip()) for p in folder.split("=", 1))
        return cls(os.path.abspath(folder) if folder else "", kind, stands_for).checked()

    def checked(self) -> "SearchDir":
        try:
            (self.path + self.prefix).encode()
            os.scandir(self.path).close()
        except UnicodeError:
            raise CardprofError(f"the search directory {self.path!r} needs a UTF-8 name") from None
        except FileNotFoundError:
            raise CardprofError(f"the search directory {self.path} does not exist") from None
        except OSError as error:
            raise CardprofError(f"cannot search {self.path}: {error.strerror}") from None
        return self

    def serves(self, kind: DirKind) -> bool:
        return self.kind in (None, kind)

    def __str__(self) -> str:
        return "=".join(filter(None, (self.kind, self.prefix, self.path)))


class FirmwareImage(Struct, frozen=True, forbid_unknown_fields=True):
    """Code that no mapping describes: an ELF file or `nm` listing, and where it runs."""

    file: str  # A path, or the name of a file in a firmware directory.
    start: int
    end: int
    link_address: int | None = None  # The address in the file that `start` corresponds to.


class SearchSettings(Struct, frozen=True):
    """All that a user can say about where names come from. A result remembers it."""

    dirs: tuple[SearchDir, ...] = ()
    firmware: tuple[FirmwareImage, ...] = ()
    debuginfod: tuple[str, ...] = ()

    def then(self, later: "SearchSettings") -> "SearchSettings":
        return SearchSettings(
            tuple(dict.fromkeys(self.dirs + later.dirs)),
            tuple(dict.fromkeys(self.firmware + later.firmware)),
            tuple(dict.fromkeys(self.debuginfod + later.debuginfod)),
        )


_Remembered = dict[bytes, tuple[int, int, int, str]]  # By path: inode, size, change time, mark.


class DirectoryIndex:
    """Walks a folder once. Only files that changed since the last time are opened."""

    def __init__(self, folder: str, memory_folder: Path) -> None:
        self.by_name: dict[bytes, list[bytes]] = defaultdict(list)
        self.by_mark: dict[str, list[bytes]] = defaultdict(list)  # Build id, or one of the above.
        self.sizes: dict[bytes, int] = {}  # Of the ELF files without a build id.
        self.unreadable = 0
        memory = memory_folder / hashlib.sha256(os.fsencode(folder)).hexdigest()
        before: _Remembered = {}
        with suppress(OSError, msgspec.DecodeError):
            before = msgspec.msgpack.decode(memory.read_bytes(), type=_Remembered)
        now: _Remembered = {}
        for path, name, found in self._walk(os.fsencode(folder)):
            version = (found.st_ino, found.st_size, found.st_ctime_ns)
            self.by_name[name].append(path)
            try:
                old = before.get(path)
                now[path] = old if old and old[:3] == version else (*version, _mark(path))
            except OSError:
                self.unreadable += 1
                continue
            if mark := now[path][3]:
                self.by_mark[mark].append(path)
            if mark == NO_BUILD_ID:
                self.sizes[path] = found.st_size
        if now != before:
            with suppress(OSError):
                write_atomically(memory, msgspec.msgpack.encode(now))

    def _walk(self, top: bytes) -> Iterator[tuple[bytes, bytes, os.stat_result]]:
        # A sysroot's absolute links can lead into this machine's own /proc and /sys.
        closed = {
            os.stat(path).st_dev for path in ("/proc", "/sys", "/dev") if os.path.ismount(path)
        }
        visited = set()
        folders = [top]
        while folders:
            try:
                found = os.stat(folder := folders.pop())
                if (found.st_dev, found.st_ino) in visited or found.st_dev in closed:
                    continue
                visited.add((found.st_dev, found.st_ino))
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError:
                self.unreadable += 1
                continue
            below = []
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat()
                    if stat.S_ISDIR(found.st_mode):
                        below.append(entry.path)
                    elif stat.S_ISREG(found.st_mode) and found.st_dev not in closed:
                        yield entry.path, entry.name, found
            folders += reversed(below)


def _mark(path: bytes) -> str:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if os.pread(descriptor, 4, 0) in _JITDUMP_MAGICS:
            return JITDUMP
        return ElfHeaders.of(descriptor).build_id() or NO_BUILD_ID
    except DamagedFile:
        return ""
    finally:
        os.close(descriptor)
