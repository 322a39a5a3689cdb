"""Tells whether an index still has every file as it was built.

A finished index is sealed with the checksums of its files. They are compared when the index is
first opened in a place. After that, the files are known by their inodes and times of change.
"""

import os
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from cardprof.common.atomic import write_atomically
from cardprof.common.private import FILE_MODE, FOLDER_MODE

DERIVED = "derived"
_CHECKSUMS, _CHECKED = "checksums", "checked"
_MADE_LATER = (DERIVED, _CHECKSUMS, _CHECKED, "names", "lines")


class Checksums:
    """Appends to an index's files and keeps their checksums, so that sealing need not read them."""

    def __init__(self) -> None:
        self._known: dict[Path, int | None] = {}

    def append(self, path: Path, data: bytes | bytearray | memoryview) -> None:
        """All that the file holds must come through here, or else call `forget`."""
        with path.open("ab") as file:
            file.write(data)
        if (before := self._known.get(path, 0)) is not None:
            self._known[path] = zlib.crc32(data, before)

    def forget(self, path: Path) -> None:
        self._known[path] = None

    def of(self, path: Path) -> int | None:
        return _checksum(path) if (known := self._known.get(path)) is None else known


def seal(folder: Path, checksums: Checksums) -> None:
    """Records the checksums of a finished index, and makes its files private."""
    for parent, _, names in os.walk(folder):
        os.chmod(parent, FOLDER_MODE)
        for name in names:
            os.chmod(os.path.join(parent, name), FILE_MODE)
    write_atomically(folder / _CHECKSUMS, _listed(folder, checksums))
    mark_checked(folder)


def is_whole(folder: Path) -> bool:
    """Returns whether the files are those that were sealed. It reads all of them."""
    return (folder / _CHECKSUMS).read_bytes() == _listed(folder, Checksums())


def mark_checked(folder: Path) -> None:
    with suppress(OSError):  # A read-only result only has to be checked again.
        write_atomically(folder / _CHECKED, _fingerprint(folder))


def was_checked(folder: Path) -> bool:
    """Returns whether these very files have been checked, which spares a reader another check."""
    with suppress(OSError):
        return (folder / _CHECKED).read_bytes() == _fingerprint(folder)
    return False


def is_portable(name: str) -> bool:
    """Returns whether this file of an index is of use in a copy of it."""
    return name.partition("/")[0] not in (DERIVED, _CHECKED)


def _files(folder: Path) -> list[str]:
    """Returns the relative paths of the sealed files. Hidden ones are drafts."""
    files = []
    for parent, folders, names in os.walk(folder):
        prefix = os.path.relpath(parent, folder) + "/"
        if prefix == "./":
            folders[:] = [name for name in folders if name not in _MADE_LATER]
            names = [name for name in names if name not in _MADE_LATER]
        files += [prefix + name for name in names if not name.startswith(".")]
    return sorted(files)


def _listed(folder: Path, checksums: Checksums) -> bytes:
    files = _files(folder)
    return msgspec.msgpack.encode(
        {os.fsencode(name): checksums.of(folder / name) for name in files}
    )


def _checksum(path: Path) -> int | None:
    if not path.is_file():  # Reading a pipe or a device might never end.
        return None
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 18):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _fingerprint(folder: Path) -> bytes:
    """Returns each file's inode, size and time of change, which no copy can be made to have."""
    states = (os.stat(os.path.join(folder, name)) for name in _files(folder))
    return msgspec.msgpack.encode([(s.st_ino, s.st_size, s.st_ctime_ns) for s in states])
