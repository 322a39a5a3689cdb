"""Lists what a search directory holds.

A file's *mark* says what it is: its build id, NO_BUILD_ID, JITDUMP, or nothing for other files.
"""

import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from cardprof.common.atomic import write_atomically
from cardprof.common.elf_identity import ElfHeaders
from cardprof.common.errors import DamagedFile

NO_BUILD_ID, JITDUMP = "elf", "jitdump"  # What a file is, if it has no build id to say.
_JITDUMP_MAGICS = (b"DTiJ", b"JiTD")


_Remembered = dict[bytes, tuple[int, int, int, str]]  # By path: inode, size, change time, mark.


class DirectoryIndex:
    """A folder's files by name and by mark. Only those changed since the last walk are opened."""

    def __init__(self, folder: str, cache_folder: Path) -> None:
        self.by_name: dict[bytes, list[bytes]] = defaultdict(list)
        self.by_mark: dict[str, list[bytes]] = defaultdict(list)  # Build id, or one of the above.
        self.sizes: dict[bytes, int] = {}  # Of the ELF files without a build id.
        self.unreadable: dict[bytes, str] = {}  # Files and folders, with the reason.
        saved_index = cache_folder / hashlib.sha256(os.fsencode(folder)).hexdigest()
        before: _Remembered = {}
        with suppress(OSError, msgspec.DecodeError):
            before = msgspec.msgpack.decode(saved_index.read_bytes(), type=_Remembered)
        now: _Remembered = {}
        for path, name, found in self._walk(os.fsencode(folder)):
            version = (found.st_ino, found.st_size, found.st_ctime_ns)
            self.by_name[name].append(path)
            try:
                old = before.get(path)
                now[path] = old if old and old[:3] == version else (*version, _mark(path))
            except OSError as error:
                self._note_unreadable(path, error)
                continue
            if mark := now[path][3]:
                self.by_mark[mark].append(path)
            if mark == NO_BUILD_ID:
                self.sizes[path] = found.st_size
        if now != before:
            with suppress(OSError):
                write_atomically(saved_index, msgspec.msgpack.encode(now))

    def _note_unreadable(self, path: bytes, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):  # What is gone holds nothing.
            self.unreadable[path] = error.strerror or str(error)

    def _walk(self, top: bytes) -> Iterator[tuple[bytes, bytes, os.stat_result]]:
        """Yields the path, name and state of each regular file. Links are followed."""
        # A sysroot's absolute links can lead into this machine's own /proc and /sys.
        excluded_devices = {
            os.stat(path).st_dev for path in ("/proc", "/sys", "/dev") if os.path.ismount(path)
        }
        if os.path.isfile(top):  # `record --send` adds single files.
            yield top, os.path.basename(top), os.stat(top)
            return
        visited = set()
        folders = [top]
        while folders:
            try:
                found = os.stat(folder := folders.pop())
                if (found.st_dev, found.st_ino) in visited or found.st_dev in excluded_devices:
                    continue
                visited.add((found.st_dev, found.st_ino))
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                self._note_unreadable(folder, error)
                continue
            below = []
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat()
                    if stat.S_ISDIR(found.st_mode):
                        below.append(entry.path)
                    elif stat.S_ISREG(found.st_mode) and found.st_dev not in excluded_devices:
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
